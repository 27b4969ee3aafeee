"""A tenant's SCIM tokens, and the people and groups that its identity provider has sent."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse

from apps.portal.base import EditableAdmin, ScopedAdmin
from apps.portal.forms.provisioning import NewOwnerForm, ScimTokenForm
from apps.tenancy.actors import Actor
from apps.tenancy.directory import groups, links, owners, tokens, users
from apps.tenancy.levels import Level
from apps.tenancy.mappings import NO_ROLE
from apps.tenancy.models import DirectoryGroup, DirectoryUser, ScimToken
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action

_MEMBERS_SHOWN = 200


@admin.register(ScimToken)
class ScimTokenAdmin(EditableAdmin):
    level = Level.TENANT
    purpose = (
        "With one of these, an identity provider such as Entra ID or Okta keeps this tenant's people and "
        "groups up to date, and removes those who leave."
    )
    row_form = ScimTokenForm
    needs = Action.MANAGE_MEMBERS
    removal = "Revoke"
    list_display = ("name", "state", "maker", "last_used_at", "expires_at")
    list_select_related = ("maker",)
    search_fields = ("name",)
    facts = ("hint", "maker", "created_at", "expires_at", "revoked_at", "last_used_at")

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        token = self.row(request, object_id)
        may_revoke = token.state == "live" and self.has_add_permission(request)
        return self.page(
            request,
            self.facts_template,
            str(token),
            facts=[("State", token.state), ("SCIM address", tokens.base_url()), *self.facts_of(token)],
            delete_url=may_revoke and self.url("delete", token.id),
            removal=self.removal,
        )

    def saved(self, request: HttpRequest, result: Any) -> HttpResponse:
        token, secret = result
        return self.page(
            request, "admin/new_scim_token.html", f"Created {token}", secret=secret, url=tokens.base_url()
        )

    def remove(self, actor: Actor, row: ScimToken) -> None:
        tokens.revoke(actor, row)


@admin.register(DirectoryUser)
class DirectoryUserAdmin(EditableAdmin):
    level = Level.TENANT
    purpose = "The people whom the identity provider has sent by SCIM, and the members whom it can find."
    row_form = NewOwnerForm
    needs = Action.MANAGE_MEMBERS
    removal = "Forget"
    list_before_template: Any = "admin/provisioned_people.html"
    list_display = ("user_name", "email", "state", "is_provisioned", "updated_at")
    list_filter = ("is_active", "is_provisioned")
    search_fields = ("user_name", "email", "=external_id")
    ordering = ("name_key",)
    facts = ("email", "external_id", "created_at", "updated_at")

    def routes(self) -> list[tuple[str, str, Any]]:
        return [
            *(route for route in super().routes() if route[1] != "add"),
            ("owner/", "owner", self.name_owner),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        links.list_members(tenant := actor_of(request).workspace.tenant)
        response = super().changelist_view(request)
        if isinstance(response, TemplateResponse) and response.context_data:
            response.context_data["ownerless"] = owners.ownerless(tenant)
        return response

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        entry, tenant = self.row(request, object_id), actor_of(request).workspace.tenant
        state = entry.state if entry.is_provisioned else "a member whom the provider has not sent"
        if not entry.is_active and (others := users.still_active_as(tenant, entry)):
            state += f", but the account with their address is still active as {', '.join(others)}"
        return self.page(
            request,
            "admin/provisioned_person.html",
            str(entry),
            entry=entry,
            facts=[("State", state), ("Name", entry.attributes.get("displayName")), *self.facts_of(entry)],
            groups=DirectoryGroup.objects.filter(places__entry=entry).order_by("name_key"),
            held=users.memberships_of(tenant, [entry])[entry.id],
            to_rotate=[] if entry.is_active else users.credentials_seen_by(tenant, entry),
            delete_url=not entry.is_active
            and self.has_add_permission(request)
            and self.url("delete", entry.id),
            removal=self.removal,
        )

    def name_owner(self, request: HttpRequest) -> HttpResponse:
        actor_of(request).require(self.needs)
        purpose = (
            "For a workspace whose last owner was deactivated. Choose one of its invited admins, or ask an "
            "instance admin to choose someone else. Its audit log records who named the new owner."
        )
        return self.edit(request, None, "Name an owner", purpose=purpose)

    def saved(self, request: HttpRequest, result: Any) -> HttpResponse:
        messages.success(request, f"{result} now owns {result.workspace}.")
        return redirect(self.url("changelist"))

    def remove(self, actor: Actor, row: DirectoryUser) -> None:
        users.forget(actor, row)


@admin.register(DirectoryGroup)
class DirectoryGroupAdmin(ScopedAdmin):
    level = Level.TENANT
    purpose = (
        "The groups that the identity provider has sent by SCIM. Each workspace maps them to its roles and "
        "its own groups, under Sign-in policy."
    )
    list_display = ("display_name", "size", "external_id", "updated_at")
    search_fields = ("display_name", "=external_id")
    ordering = ("name_key",)
    facts = ("external_id", "created_at", "updated_at")

    def get_queryset(self, request: HttpRequest) -> QuerySet[DirectoryGroup]:
        return DirectoryGroup.objects.annotate(size=Count("places")).order_by("name_key")

    @admin.display(description="people", ordering="size")
    def size(self, group: Any) -> int:
        return int(group.size)

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        group = self.row(request, object_id)
        return self.page(
            request,
            "admin/provisioned_group.html",
            str(group),
            group=group,
            facts=[("Also mapped as", ", ".join(group.former_names)), *self.facts_of(group)],
            mappings=groups.mappings_of(actor_of(request).workspace.tenant, [group])[group.id],
            no_role=NO_ROLE,
            people=DirectoryUser.objects.filter(places__group=group).order_by("name_key")[:_MEMBERS_SHOWN],
        )
