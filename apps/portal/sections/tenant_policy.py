"""Where a workspace sees what its tenant binds it to, and where a tenant's admins go to change that."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.shortcuts import redirect

from apps.core.scope import in_workspace
from apps.llm.models import Model, Offer, Provider
from apps.policy.models import TenantPolicy
from apps.portal.base import ScopedAdmin
from apps.portal.policy_summary import summary_of
from apps.tenancy import tenant_workspaces
from apps.tenancy.actors import Actor
from apps.tenancy.authentication import WORKSPACE_SESSION_KEY
from apps.tenancy.models import Membership
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Role
from apps.tenancy.tenant_access import TENANT_ACCESS
from apps.tenancy.tenants import tenant_actor


@admin.register(TenantPolicy)
class TenantPolicyAdmin(ScopedAdmin):
    def routes(self) -> list[tuple[str, str, Any]]:
        return [("", "changelist", self.changelist_view), ("access/", "access", self.set_access)]

    def set_access(self, request: HttpRequest) -> Any:
        if request.method == "POST":
            TENANT_ACCESS.replace(actor_of(request), {"service_accounts": "allow" in request.POST})
        return redirect(self.url("changelist"))

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        actor = actor_of(request)
        workspace = actor.workspace
        with in_workspace(workspace.management_id):
            people = list(Membership.of_people().filter(is_suspended=False).order_by("user__email"))
        is_among_them = any(one.user_id == actor.user_id for one in people)
        if request.method == "POST":
            _enter(actor, joins=not is_among_them)
            request.session[WORKSPACE_SESSION_KEY] = workspace.management_id
            return redirect("admin:index")
        return self.page(
            request,
            "admin/tenant_policy.html",
            "Tenant policy",
            admins=[one for one in people if one.role in (Role.OWNER, Role.ADMIN)],
            is_among_them=is_among_them,
            **summary_of(workspace.management_id, workspace),
            models=Model.objects.filter(offer=Offer.OPEN).order_by("name"),
            providers=Provider.objects.filter(offer=Offer.OPEN).order_by("name"),
        )


def _enter(actor: Actor, *, joins: bool) -> None:
    """An instance admin who is not among the tenant's admins becomes one, which its audit then shows."""
    in_the_tenant = tenant_actor(actor, actor.workspace.tenant_id)
    if joins:
        with in_workspace(in_the_tenant.workspace.id):
            tenant_workspaces.add_admin(in_the_tenant, {"email": actor.email, "role": Role.OWNER})
