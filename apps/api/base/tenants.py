"""The base view of the routes under /tenants/{name} that only the tenant's admins may use."""

from apps.api.base.viewsets import ScopedView
from apps.tenancy.actors import Actor
from apps.tenancy.levels import Level
from apps.tenancy.models import Tenant
from apps.tenancy.tenants import tenant_actor


# A docstring here would become the description of each route in the OpenAPI document.
class TenantView(ScopedView):
    level = Level.TENANT

    def find_actor(self) -> Actor:
        return tenant_actor(super().find_actor(), self.kwargs["name"])

    @property
    def tenant(self) -> Tenant:
        return self.actor.workspace.tenant
