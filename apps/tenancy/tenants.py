"""A tenant's admins are the members of its management workspace, and its keys are that workspace's keys."""

from django.db.models import QuerySet

from apps.core.errors import Code, SoitError, not_found
from apps.core.ids import is_id
from apps.tenancy import identity
from apps.tenancy.actors import Actor
from apps.tenancy.models import Membership, Tenant, Workspace
from apps.tenancy.roles import Role


def workspaces_of(tenant_id: str) -> QuerySet[Workspace]:
    """Its ordinary workspaces, in the order in which they are locked."""
    return Workspace.objects.filter(tenant_id=tenant_id, is_management=False).order_by("id")


def find_tenant(actor: Actor, name: str) -> Tenant:
    """A tenant that the actor may know of: any for an instance admin, or else one that they belong to."""
    tenant = Tenant.objects.filter(**{"id" if is_id(name) else "name": name}).first()
    if tenant is None or not (actor.is_instance_admin or _belongs_to(actor, tenant)):
        raise not_found("tenant", name)
    return tenant


def tenant_actor(actor: Actor, name: str) -> Actor:
    """The same caller, in the management workspace of the tenant with this name or id."""
    tenant = find_tenant(actor, name)
    if actor.is_instance_admin:
        # Never saved, so that it ends with their being an instance admin.
        owner = Membership(workspace=tenant.management, user=actor.membership.user, role=Role.OWNER)
        return Actor(owner, sign_in_id=actor.sign_in_id)
    if actor.workspace.id == tenant.management_id:
        return actor
    if actor.sign_in_id:
        credential = identity.from_sign_in(actor.sign_in_id, tenant.management_id, is_use=False)
        if credential.actor is not None:
            return credential.require_actor()
    message = f"Only an admin of the tenant {tenant} may do this, signed in or with one of the tenant's keys."
    raise SoitError(Code.FORBIDDEN, message)


def _belongs_to(actor: Actor, tenant: Tenant) -> bool:
    if actor.workspace.tenant_id == tenant.id:
        return True
    memberships = identity.memberships_of(actor.user_id) if actor.sign_in_id else []
    return any(one.workspace.tenant_id == tenant.id for one in memberships)
