from apps.tenancy.models.directory import (
    DirectoryAccount,
    DirectoryGroup,
    DirectoryMember,
    DirectoryUser,
    ScimToken,
    name_key_of,
)
from apps.tenancy.models.members import (
    ApiKey,
    Group,
    Invitation,
    Membership,
    ServiceAccount,
    cost_center_field,
)
from apps.tenancy.models.workspaces import (
    TENANT_PREFIX,
    Named,
    Scoped,
    SignInPolicy,
    Tenant,
    TenantSsoGroups,
    Workspace,
    management_id_of,
)

__all__ = [
    "TENANT_PREFIX",
    "ApiKey",
    "DirectoryAccount",
    "DirectoryGroup",
    "DirectoryMember",
    "DirectoryUser",
    "Group",
    "Invitation",
    "Membership",
    "Named",
    "ScimToken",
    "Scoped",
    "ServiceAccount",
    "SignInPolicy",
    "Tenant",
    "TenantSsoGroups",
    "Workspace",
    "cost_center_field",
    "management_id_of",
    "name_key_of",
]
