"""The `workspaces` section of a tenant's manifest. It manages workspaces and their service accounts."""

from collections.abc import Iterator
from typing import Any

from rest_framework import serializers

from apps.core.data.canonical import differ
from apps.core.drf.serializers import Definition, Distinct, Name, validated
from apps.core.errors import Invalid, join_place
from apps.core.scope import in_workspace
from apps.tenancy import tenant_workspaces, workspace_changes
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change
from apps.tenancy.models import Membership, ServiceAccount, Workspace, named_among
from apps.tenancy.roles import Role
from apps.tenancy.service_accounts import SERVICE_ACCOUNTS, ServiceAccountSerializer
from apps.tenancy.tenants import workspaces_of
from apps.tenancy.workspaces import DisplayName

WORKSPACES = "workspaces"


class WorkspaceEntry(Definition):
    name = Name()
    renamed_from = Name(required=False, help_text="The workspace with this name is renamed to `name`.")
    display_name = DisplayName(required=False, help_text="If left out, it stays as it is.")
    archived = serializers.BooleanField(required=False, help_text="If left out, it stays as it is.")
    owners = Distinct(child=serializers.EmailField(), default=list, help_text="Used only when it is added.")
    service_accounts = serializers.ListField(child=ServiceAccountSerializer(), default=list, max_length=100)


def save(actor: Actor, item: Any) -> Iterator[tuple[str, str, Change]]:
    """Yields the kind and the name of each thing in the entry, and what became of it."""
    entry = validated(WorkspaceEntry, item)
    workspace, change = _add_or_change(actor, entry)
    yield "workspace", workspace.name, change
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


def _add_or_change(actor: Actor, entry: dict[str, Any]) -> tuple[Workspace, Change]:
    every, changes = list(workspaces_of(actor.workspace.tenant_id)), _given(entry, "display_name", "archived")
    if "renamed_from" in entry and (earlier := named_among(every, entry["renamed_from"])):
        # Once it has had the new name, this entry is done with: it must not undo a later renaming.
        renaming = {} if earlier.answers_to(entry["name"]) else _given(entry, "name")
        return workspace_changes.change(actor, earlier, changes | renaming)
    if present := named_among(every, entry["name"]):
        return workspace_changes.change(actor, present, changes) if changes else (present, Change.UNCHANGED)
    if "renamed_from" in entry:
        raise Invalid(
            {"renamed_from": "The tenant has no such workspace. Correct it, or leave it out to add one."}
        )
    if not entry["owners"]:
        raise Invalid({"owners": "A new workspace needs an owner. List at least one address."})
    added = tenant_workspaces.add_workspace(actor, _given(entry, "name", "display_name", "owners"))
    return workspace_changes.change(actor, added, changes)[0] if entry.get(
        "archived"
    ) else added, Change.CREATED


def _given(entry: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: entry[name] for name in names if name in entry}


def describe(workspace: Workspace) -> dict[str, Any]:
    with in_workspace(workspace.id):
        owners = Membership.of_people().filter(role=Role.OWNER)
        accounts = [SERVICE_ACCOUNTS.describe(row) for row in ServiceAccount.objects.order_by("name")]
        optional = {"display_name": workspace.display_name, "archived": workspace.is_archived}
        return {
            "name": workspace.name,
            **{name: value for name, value in optional.items() if value},
            "owners": sorted(map(str, owners)),
            "service_accounts": accounts,
        }
