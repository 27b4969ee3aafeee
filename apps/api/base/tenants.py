"""The base views of the routes under /tenants/{name}."""

from typing import Any

from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import EditableView
from apps.api.base.viewsets import ScopedView
from apps.core.scope import in_workspace
from apps.tenancy.actors import Actor
from apps.tenancy.levels import Level
from apps.tenancy.models import Tenant
from apps.tenancy.roles import Action
from apps.tenancy.tenants import find_tenant, tenant_actor


# A docstring here would become the description of each route in the OpenAPI document.
class TenantView(ScopedView):
    level = Level.TENANT

    def find_actor(self) -> Actor:
        return tenant_actor(super().find_actor(), self.kwargs["name"])

    @property
    def tenant(self) -> Tenant:
        return self.actor.workspace.tenant


class TenantSettingView(EditableView):
    # Any of the tenant's members may read it, and its admins may replace it.
    level = Level.BOTH
    needs = {"get": Action.READ, "put": Action.GOVERN}

    def describe(self) -> dict[str, Any]:
        """It is called with the management workspace in scope."""
        raise NotImplementedError

    def replace(self, data: Any) -> None:
        raise NotImplementedError

    def find_actor(self) -> Actor:
        actor = super().find_actor()
        return actor if self.request.method in SAFE_METHODS else tenant_actor(actor, self.kwargs["name"])

    def get(self, request: Request, name: str) -> Response:
        with in_workspace(find_tenant(self.actor, name).management_id):
            return Response(self.describe())

    def put(self, request: Request, name: str) -> Response:
        self.replace(request.data)
        return self.get(request, name)
