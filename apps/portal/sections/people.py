from typing import Any

from django.conf import settings
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from apps.accounts.models import name_for_reading
from apps.console.forms.base import KeyForm
from apps.console.views.accounts.profile import about_new_key
from apps.portal.base import EditableAdmin, TenantAdmin
from apps.portal.forms.people import (
    GroupForm,
    InvitationForm,
    KeyCostCenterForm,
    MemberForm,
    ServiceAccountForm,
    SignInPolicyForm,
    TenantSsoGroupsForm,
)
from apps.portal.sections.accounts import end_sessions
from apps.tenancy import invitations, keys, members
from apps.tenancy.actors import Actor
from apps.tenancy.levels import Level
from apps.tenancy.models import (
    ApiKey,
    Group,
    Invitation,
    Membership,
    ServiceAccount,
    SignInPolicy,
    TenantSsoGroups,
)
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action


@admin.register(Membership)
class MemberAdmin(EditableAdmin):
    level = Level.BOTH
    purpose = "The people in this workspace. Adding one gives you an invitation link to pass on."
    row_form = MemberForm
    needs = Action.MANAGE_MEMBERS
    removal = "Remove"
    form_template = "admin/member.html"
    list_display = ("user", "role_shown", "cost_center", "second_factor", "sso_group", "last_active")
    facts = ("created_at", "last_active_at", "sso_group")
    list_filter = ("role",)
    search_fields = ("user__email",)
    ordering = ("user__email",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Membership]:
        return Membership.of_people().order_by("user__email")

    @admin.display(ordering="user__last_active_at")
    def last_active(self, member: Membership) -> Any:
        return member.last_active_at

    @admin.display(description="role", ordering="role")
    def role_shown(self, member: Membership) -> str:
        suspended = ", suspended until they choose to stay" if member.is_suspended else ""
        return f"{member.get_role_display()}{suspended}"

    def second_factor(self, member: Membership) -> str:
        return "yes" if member.user.mfa_since else "no"

    def routes(self) -> list[tuple[str, str, Any]]:
        return [*super().routes(), ("<object_id>/sign-out/", "sign_out", require_POST(self.sign_out))]

    def sign_out(self, request: HttpRequest, object_id: str) -> HttpResponse:
        member = self.row(request, object_id)
        end_sessions(request, member.user, back=self.url("change", member.id))
        return redirect(self.url("changelist"))

    def add(self, request: HttpRequest) -> HttpResponse:
        actor_of(request).require(self.needs)
        return redirect("admin:tenancy_invitation_add")

    def saved(self, request: HttpRequest, result: Any) -> HttpResponse:
        response = super().saved(request, result)
        has_left_the_admin = result == actor_of(request).membership and not Actor(result).can(Action.AUDIT)
        return redirect("console:home") if has_left_the_admin else response

    def remove(self, actor: Actor, row: Membership) -> None:
        members.remove_member(actor, row)


@admin.register(Group)
class GroupAdmin(EditableAdmin):
    purpose = "Named sets of members and service accounts. Grants, rules and budgets can name one."
    row_form = GroupForm
    needs = Action.MANAGE_MEMBERS
    list_display = ("name", "description", "size")
    search_fields = ("name",)

    def size(self, group: Group) -> int:
        return len(group.principals)


@admin.register(Invitation)
class InvitationAdmin(EditableAdmin):
    level = Level.BOTH
    purpose = "Invitations that nobody has accepted yet. Each link works once, for 14 days."
    row_form = InvitationForm
    needs = Action.MANAGE_MEMBERS
    removal = "Withdraw"
    list_display = ("email", "role", "expires_at")
    search_fields = ("email",)
    ordering = ("-id",)

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = self.row(request, object_id)
        facts = [("Role", row.role), ("Invited by", row.invited_by), ("Expires", row.expires_at)]
        delete_url = self.has_add_permission(request) and self.url("delete", row.id)
        return self.page(
            request, "admin/facts.html", str(row), facts=facts, delete_url=delete_url, removal=self.removal
        )

    def saved(self, request: HttpRequest, result: Any) -> HttpResponse:
        context = {"link": result.url, "is_mailed": settings.SOIT_MAIL is not None}
        return self.page(request, "admin/invited.html", f"Invited {result.invitation}", **context)

    def remove(self, actor: Actor, row: Invitation) -> None:
        invitations.withdraw(actor, row)


@admin.register(ServiceAccount)
class ServiceAccountAdmin(EditableAdmin):
    level = Level.BOTH
    purpose = "Identities for programs. Each has a role and keys of its own, and outlasts whoever set it up."
    row_form = ServiceAccountForm
    needs = Action.MANAGE_MEMBERS
    form_template = "admin/service_account.html"
    list_display = ("name", "role", "cost_center", "description", "last_active")
    list_select_related = ("member__user",)
    search_fields = ("name",)

    def last_active(self, account: ServiceAccount) -> Any:
        return account.member.last_active_at


@admin.register(ApiKey)
class ApiKeyAdmin(EditableAdmin):
    level = Level.BOTH
    purpose = "The keys of every member and service account. Only their hashes are stored."
    row_form = KeyCostCenterForm
    needs = Action.MANAGE_MEMBERS
    form_template = "admin/key.html"
    removal = "Revoke"
    list_display = ("name", "held_by", "cost_center", "state", "last_used_at", "expires_at")
    list_select_related = ("holder__user",)
    search_fields = ("name", "holder__user__email", "=hint")
    facts = ("hint", "created_at", "expires_at", "revoked_at", "last_used_at", "last_used_from")

    @admin.display(description="Holder", ordering="holder__user__email")
    def held_by(self, key: ApiKey) -> str:
        return name_for_reading(str(key.holder))

    def state(self, key: ApiKey) -> str:
        return "live" if key.is_live else "revoked" if key.revoked_at else "expired"

    def add(self, request: HttpRequest) -> HttpResponse:
        actor_of(request).require(self.needs)
        form = KeyForm(actor_of(request), None, request.POST if request.method == "POST" else None)
        form.initial["service_account"] = request.GET.get("service_account")
        if form.submit():
            return self.page(
                request, "admin/new_key.html", f"Created {form.result[0]}", **about_new_key(*form.result)
            )
        return self.page(request, "admin/form.html", "Add API key", form=form, editable=True)

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        key = self.row(request, object_id)
        limits = {"Scopes": key.scopes, "Models": key.allowed_models, "Tools": key.allowed_tools}
        facts = [
            (label, "any" if names is None else ", ".join(names) or "none") for label, names in limits.items()
        ]
        context = {
            "facts": [("Holder", self.held_by(key)), *self.facts_of(key), *facts],
            "delete_url": key.is_live
            and members.may_manage_role(actor_of(request), key.holder.role)
            and self.url("delete", key.id),
            "admitted": keys.admitted_by(key),
            "may_rotate": keys.may_rotate(actor_of(request), key),
        }
        return self.edit(request, key, str(key), original=key, **context)

    def remove(self, actor: Actor, row: ApiKey) -> None:
        keys.revoke_key(actor, row)


@admin.register(SignInPolicy)
class SignInPolicyAdmin(EditableAdmin):
    level = Level.BOTH
    is_one_page = True
    row_form = SignInPolicyForm
    needs = Action.MANAGE_MEMBERS

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        purpose = "Stricter terms apply at once, to your own session too. Laxer ones apply to new sessions."
        if settings.SOIT_OIDC is None:
            purpose += " Single sign-on is off until the operator sets SOIT_OIDC_ISSUER."
        return self.edit(request, actor_of(request).workspace, "Sign-in policy", purpose=purpose)


@admin.register(TenantSsoGroups)
class TenantSsoGroupsAdmin(TenantAdmin):
    level = Level.BOTH
    row_form = TenantSsoGroupsForm

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        tenant = actor_of(request).workspace.tenant
        purpose = (
            f"While there is more than one tenant, the workspaces of {tenant} can map only these groups of "
            "the identity provider to roles. An instance admin sets them."
        )
        return self.edit(request, tenant, "Tenant SSO groups", purpose=purpose)
