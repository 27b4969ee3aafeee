"""Whether a route or a page serves ordinary workspaces, a tenant's management workspace, or both."""

from enum import Enum

from apps.core.errors import Code, SoitError
from apps.tenancy.models import Workspace


class Level(Enum):
    WORKSPACE = "workspace"
    TENANT = "tenant"
    BOTH = "both"

    def serves(self, workspace: Workspace) -> bool:
        return self is Level.BOTH or (self is Level.TENANT) == workspace.is_management

    def require(self, workspace: Workspace) -> None:
        if not self.serves(workspace):
            raise not_here(workspace)


def not_here(workspace: Workspace) -> SoitError:
    if workspace.is_management:
        message = f"{workspace} only manages its tenant, and nothing runs there. Use one of its workspaces."
    else:
        message = "This is for the tenant's admins. They open it under Admin > Tenant policy."
    return SoitError(Code.FORBIDDEN, message)
