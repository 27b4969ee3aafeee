"""The `workspaces` section of a tenant's manifest. It adds workspaces and their service accounts."""

from collections.abc import Iterator
from typing import Any

from rest_framework import serializers

from apps.core.data.canonical import differ
from apps.core.drf.serializers import Definition, Distinct, Name, validated
from apps.core.errors import Invalid, join_place
from apps.core.scope import in_workspace
from apps.tenancy import tenant_workspaces
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change
from apps.tenancy.models import Membership, ServiceAccount, Workspace
from apps.tenancy.roles import Role
from apps.tenancy.service_accounts import SERVICE_ACCOUNTS, ServiceAccountSerializer
from apps.tenancy.tenants import workspaces_of

WORKSPACES = "workspaces"


class WorkspaceEntry(Definition):
    name = Name()
    owners = Distinct(child=serializers.EmailField(), default=list, help_text="Used only when it is added.")
    service_accounts = serializers.ListField(child=ServiceAccountSerializer(), default=list, max_length=100)


def save(actor: Actor, item: Any) -> Iterator[tuple[str, str, Change]]:
    """Yields the kind and the name of each thing in the entry, and what became of it."""
    entry = validated(WorkspaceEntry, item)
    present = workspaces_of(actor.workspace.tenant_id).filter(name=entry["name"]).first()
    if present is None and not entry["owners"]:
        raise Invalid({"owners": "A new workspace needs an owner. List at least one address."})
    workspace = present or tenant_workspaces.add_workspace(
        actor, {"name": entry["name"], "owners": entry["owners"]}
    )
    yield "workspace", workspace.name, Change.UNCHANGED if present else Change.CREATED
    visitor = tenant_workspaces.acting_in(actor, workspace)
    for index, account in enumerate(entry["service_accounts"]):
        try:
            with in_workspace(workspace.id):
                row, change = ServiceAccount.lookup(account["name"]), Change.UNCHANGED
                wanted = SERVICE_ACCOUNTS.describe(ServiceAccount(**account))
                if row is None or differ(SERVICE_ACCOUNTS.describe(row), wanted):
                    _, change = SERVICE_ACCOUNTS.save(visitor, account, row)
        except Invalid as error:
            raise error.under(join_place("service_accounts", index)) from None
        yield SERVICE_ACCOUNTS.kind, f"{workspace}/{account['name']}", change


def describe(workspace: Workspace) -> dict[str, Any]:
    with in_workspace(workspace.id):
        owners = Membership.of_people().filter(role=Role.OWNER)
        accounts = [SERVICE_ACCOUNTS.describe(row) for row in ServiceAccount.objects.order_by("name")]
        return {"name": workspace.name, "owners": sorted(map(str, owners)), "service_accounts": accounts}
