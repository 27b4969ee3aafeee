"""The identity provider's groups that each tenant's workspaces may map.

All tenants share one provider. Without this list, any owner could enrol another tenant's staff.
"""

from typing import Any

from django.db import transaction
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.drf.serializers import Definition, validated
from apps.core.scope import in_workspace
from apps.tenancy import mappings
from apps.tenancy.actors import Actor
from apps.tenancy.directory import lookup
from apps.tenancy.models import Tenant, Workspace


class TenantSsoGroupsSerializer(Definition):
    groups = serializers.ListField(
        child=serializers.CharField(max_length=255),
        max_length=2000,
        default=list,
        help_text="Exactly as the identity provider names them.",
    )


def mappable_groups(workspace_id: str) -> list[str] | None:
    """None if the workspace may map any group, since its tenant is the only one."""
    workspace = Workspace.objects.get(id=workspace_id)
    if (claimable := lookup.claimable_groups(workspace.tenant_id)) is None:
        return None
    # A mapping may outlast its group in the directory, and must not make the policy impossible to save.
    mapped = {one["group"] for one in workspace.sso_mappings}
    return sorted(claimable | lookup.group_names(workspace.management_id) | mapped)


@transaction.atomic
def replace(actor: Actor, tenant: Tenant, data: Any) -> None:
    """Sets the tenant's groups. A group that it may no longer map leaves its workspaces' policies at once."""
    actor.require_instance_admin()
    _store(actor, tenant, _lock(tenant), set(validated(TenantSsoGroupsSerializer, data)["groups"]))


def give_sole_tenant_its_groups(actor: Actor) -> None:
    """Lets the only tenant keep its mappings. Call it in the transaction that adds a second tenant."""
    if len(tenants := Tenant.objects.all()[:2]) == 1:
        workspaces = _lock(tenant := tenants[0])
        mapped = {mapping["group"] for workspace in workspaces for mapping in workspace.sso_mappings}
        _store(actor, tenant, workspaces, mapped | set(tenant.sso_groups))


def _lock(tenant: Tenant) -> list[Workspace]:
    tenant.lock()
    tenant.refresh_from_db()
    return list(tenant.workspaces.order_by("id").select_for_update(no_key=True))


def _store(actor: Actor, tenant: Tenant, workspaces: list[Workspace], groups: set[str]) -> None:
    if groups == (before := set(tenant.sso_groups)):
        return
    tenant.sso_groups = sorted(groups)
    tenant.save(update_fields=["sso_groups"])
    changes = {"added": sorted(groups - before), "removed": sorted(before - groups)}
    for workspace in workspaces:
        with in_workspace(workspace.id):
            audit.record(actor, "tenant_sso_groups.updated", tenant, changes)
            _drop_mappings(actor, workspace, before - groups)


def _drop_mappings(actor: Actor, workspace: Workspace, taken_away: set[str]) -> None:
    """The mapping of a group that the directory has stays, though claims no longer count for it."""
    is_mapped = any(one["group"] in taken_away for one in workspace.sso_mappings)
    if not is_mapped or lookup.claimable_groups(workspace.tenant_id) is None:
        return
    forbidden = taken_away - lookup.group_names(workspace.management_id)
    kept = [one for one in workspace.sso_mappings if one["group"] not in forbidden]
    workspace.sign_in_policy = {**workspace.sign_in_policy, "sso_groups": kept}
    workspace.save(update_fields=["sign_in_policy"])
    mappings.apply_changed_mappings(actor, workspace)
