"""The sections for workspaces and tenants."""

from typing import Any, ClassVar

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from apps.console import confirmations
from apps.console.forms.base import WorkspaceForm
from apps.portal.base import EditableAdmin, ScopedAdmin
from apps.portal.forms.people import TenantForm
from apps.portal.forms.workspaces import WorkspaceNamesForm, of_archiving
from apps.portal.policy_summary import summary_of
from apps.tenancy import workspace_changes
from apps.tenancy.authentication import WORKSPACE_SESSION_KEY
from apps.tenancy.identity import memberships_of
from apps.tenancy.levels import Level
from apps.tenancy.models import Tenant, Workspace
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action
from apps.tenancy.tenants import workspaces_of


class NeverDeletedAdmin(EditableAdmin):
    """The base for tenants and workspaces, which can be added but never deleted."""

    level = Level.BOTH
    needs = Action.MANAGE_MEMBERS
    search_fields: ClassVar[Any] = ("name",)
    ordering = ("name",)

    def routes(self) -> list[tuple[str, str, Any]]:
        return [route for route in super().routes() if route[1] != "delete"]

    def workspaces(self, request: HttpRequest) -> QuerySet[Workspace]:
        """Returns every workspace for an instance admin, or else the actor's own in this tenant."""
        if (actor := actor_of(request)).is_instance_admin:
            return Workspace.objects.filter(is_management=False)
        if actor.workspace.is_management:
            return workspaces_of(actor.workspace.tenant_id)
        own = [member.workspace_id for member in memberships_of(actor.user_id)]
        return Workspace.objects.filter(id__in=own, tenant_id=actor.workspace.tenant_id, is_management=False)


@admin.register(Workspace)
class WorkspaceAdmin(NeverDeletedAdmin):
    purpose = (
        "Each has its own members, policy and ledger. Open one to rename or archive it. To work in another, "
        "choose it at the top of the menu."
    )
    row_form = WorkspaceForm
    list_display = ("name", "display_name", "tenant", "state", "created_at")
    search_fields = ("name", "display_name")
    facts = ("id", "tenant", "created_at")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Workspace]:
        return self.workspaces(request).order_by("name")

    def state(self, workspace: Workspace) -> str:
        return "Archived" if workspace.is_archived else "In use"

    def routes(self) -> list[tuple[str, str, Any]]:
        return [
            *super().routes(),
            ("<object_id>/archive/", "archive", self.archive),
            ("<object_id>/unarchive/", "unarchive", require_POST(self.unarchive)),
        ]

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row, actor = self.row(request, object_id), actor_of(request)
        form = WorkspaceNamesForm(actor, row, request.POST if request.method == "POST" else None)
        if form.is_bound:
            actor.require(self.needs)
        if confirmations.submit(request, form):
            messages.success(request, f"Saved {form.result.title}.")
            return redirect(self.url("change", row.id))
        editable = workspace_changes.may_change(actor, row)
        for field in form.fields.values():
            field.disabled |= not editable
        former = [("Former names", ", ".join(row.former_names))] if row.former_names else []
        context = {
            "original": row,
            "form": form,
            "editable": editable,
            "facts": [*self.facts_of(row), *former],
            "may_archive": workspace_changes.may_archive(actor, row),
            **(summary_of(row.id, actor.workspace) if actor.workspace.id == row.management_id else {}),
        }
        return self.page(request, "admin/workspace.html", row.title, **context)

    def archive(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row, actor = self.row(request, object_id), actor_of(request)
        workspace_changes.require_to_archive(actor, row)
        back = self.url("change", row.id)
        confirmations.carry_out(
            request,
            of_archiving(row),
            lambda: workspace_changes.change(actor, row, {"archived": True}),
            back=back,
        )
        # Otherwise a browser that has never switched would leave the workspace that it has archived.
        request.session[WORKSPACE_SESSION_KEY] = actor.workspace.id
        messages.success(request, f"Archived {row.title}.")
        return redirect(back)

    def unarchive(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row, actor = self.row(request, object_id), actor_of(request)
        workspace_changes.require_to_archive(actor, row)
        workspace_changes.change(actor, row, {"archived": False})
        messages.success(request, f"{row.title} is in use again.")
        return redirect(self.url("change", row.id))


@admin.register(Tenant)
class TenantListAdmin(NeverDeletedAdmin):
    purpose = "A tenant's policy binds all of its workspaces. Only an instance admin adds one."
    row_form = TenantForm
    list_display = ("name", "created_at")
    facts = ("id", "created_at")
    open = ScopedAdmin.open

    def get_queryset(self, request: HttpRequest) -> QuerySet[Tenant]:
        return Tenant.objects.filter(id__in=self.workspaces(request).values("tenant_id")).order_by("name")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return actor_of(request).is_instance_admin

    def add(self, request: HttpRequest) -> HttpResponse:
        actor_of(request).require_instance_admin()
        return self.edit(request, None, "Add tenant")
