"""Where a workspace sees what its tenant binds it to, and where a tenant's admins go to change that."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.shortcuts import redirect

from apps.core.scope import in_workspace
from apps.egress.services import tenant_lists
from apps.llm.models import Model, Offer, Provider
from apps.observe.models import Retention
from apps.policy import holds, joined_safety
from apps.policy.detectors import KINDS
from apps.policy.models import Budget, Limit, Rule, TenantPolicy
from apps.policy.safety import INBOUND, OUTBOUND
from apps.portal.base import ScopedAdmin
from apps.tenancy import tenant_workspaces
from apps.tenancy.actors import Actor
from apps.tenancy.authentication import WORKSPACE_SESSION_KEY
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import Membership
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Role
from apps.tenancy.tenants import tenant_actor


@admin.register(TenantPolicy)
class TenantPolicyAdmin(ScopedAdmin):
    is_one_page = True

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
        safety = joined_safety.of_tenant(workspace)
        return self.page(
            request,
            "admin/tenant_policy.html",
            "Tenant policy",
            admins=[one for one in people if one.role in (Role.OWNER, Role.ADMIN)],
            is_among_them=is_among_them,
            holds=holds.of_tenant(workspace),
            tables=[self._table(model, inherited(model, workspace)) for model in (Rule, Budget, Limit)],
            egress=tenant_lists(workspace),
            findings=safety and [(kind, safety[OUTBOUND][kind], safety[INBOUND][kind]) for kind in KINDS],
            safety=safety,
            retention=next(iter(inherited(Retention, workspace)), None),
            models=Model.objects.filter(offer=Offer.OPEN).order_by("name"),
            providers=Provider.objects.filter(offer=Offer.OPEN).order_by("name"),
        )

    def _table(self, model: Any, rows: list[Any]) -> dict[str, Any]:
        """The rows as their own section lists them."""
        section = self.admin_site.get_model_admin(model)
        columns = [name for name in section.list_display if name not in ("name", "spent")]
        return {
            "title": model._meta.verbose_name_plural,
            "columns": columns,
            "rows": [(row.name, [getattr(section, name)(row) for name in columns]) for row in rows],
        }


def _enter(actor: Actor, *, joins: bool) -> None:
    """An instance admin who is not among the tenant's admins becomes one, which its audit then shows."""
    in_the_tenant = tenant_actor(actor, actor.workspace.tenant_id)
    if joins:
        with in_workspace(in_the_tenant.workspace.id):
            tenant_workspaces.add_admin(in_the_tenant, {"email": actor.email, "role": Role.OWNER})
