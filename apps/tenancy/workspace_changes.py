"""Changes a workspace itself: its display name, its name, and whether it is archived."""

from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.utils import timezone
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.drf.serializers import Name, Strict, validated
from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.core.scope import in_workspace
from apps.tenancy import workspaces
from apps.tenancy.actors import Actor
from apps.tenancy.changes import policy_changed
from apps.tenancy.definitions import Change
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action, Role

MOST_NAMES = 20

#: Higher apps register functions here. Each is called in the transaction, with the workspace in scope.
on_archived: list[Callable[[Actor], None]] = []
on_unarchived: list[Callable[[], None]] = []


class WorkspaceChange(Strict):
    display_name = workspaces.DisplayName(required=False)
    name = Name(required=False, help_text="Its former names go on working, and stay its own.")
    archived = serializers.BooleanField(
        required=False, help_text="Archiving cancels its open runs, and deletes nothing."
    )


def may_change(actor: Actor, workspace: Workspace) -> bool:
    return _is_within_reach(actor, workspace) and actor.can(Action.MANAGE_MEMBERS)


def may_archive(actor: Actor, workspace: Workspace) -> bool:
    """Whether the actor may archive it, or bring it back. Its own keys may not: they could not undo that."""
    as_its_owner = actor.role == Role.OWNER and actor.api_key is None and not workspace.is_archived_by_tenant
    return may_change(actor, workspace) and (as_its_owner or actor.workspace.is_management)


def require_to_archive(actor: Actor, workspace: Workspace) -> None:
    if not may_archive(actor, workspace):
        message = (
            "Only its owner, signed in to it, or an admin of its tenant may archive it or bring it back."
        )
        if workspace.is_archived_by_tenant:
            message = "Its tenant archived it, so only an admin of the tenant may bring it back."
        raise SoitError(Code.FORBIDDEN, message)


def lock(workspace: Workspace) -> None:
    """Locks all of the tenant's workspaces, since their names must differ, and its policy may name them."""
    workspace.tenant.management.lock_governed()


@transaction.atomic
def change(actor: Actor, workspace: Workspace, data: Any) -> tuple[Workspace, Change]:
    """Changes what `data` gives. The actor is a member of the workspace, or an admin of its tenant."""
    actor.require(Action.MANAGE_MEMBERS)
    if not _is_within_reach(actor, workspace):
        raise not_found("workspace", workspace.id)
    values = validated(WorkspaceChange, data)
    lock(workspace)
    row = Workspace.objects.select_related("tenant").get(id=workspace.id)
    present = {"display_name": row.display_name, "name": row.name, "archived": row.is_archived}
    changed = {name: value for name, value in values.items() if value != present[name]}
    with in_workspace(row.id):
        if "name" in changed:
            _rename(actor, row, changed["name"])
        if "display_name" in changed:
            row.display_name = changed["display_name"]
            row.save(update_fields=["display_name"])
            before = {"display_name": present["display_name"]}
            audit.record(
                actor, "workspace.updated", row, {"display_name": row.display_name, "before": before}
            )
        if "archived" in changed:
            _set_archived(actor, row, archived=changed["archived"])
    return row, Change.UPDATED if changed else Change.UNCHANGED


def _is_within_reach(actor: Actor, workspace: Workspace) -> bool:
    return not workspace.is_management and actor.workspace.id in (workspace.id, workspace.management_id)


def _rename(actor: Actor, row: Workspace, name: str) -> None:
    workspaces.require_free_to_name(actor, row.tenant, "rename")
    workspaces.require_unused(row.tenant, name, but_for=row)
    before, names = row.name, {name: timezone.now().isoformat(), **row.names}
    if len(names) > MOST_NAMES:
        message = f"It has had {MOST_NAMES} names, which is the most. Go back to one of those."
        raise Invalid({"name": message})
    row.name, row.name_history = name, names
    row.save(update_fields=["name", "name_history"])
    audit.record(actor, "workspace.renamed", row, {"from": before, "to": name})
    # The tenant's offers match names, and its budgets show them.
    management = row.tenant.management
    management.raise_revision()
    policy_changed(actor, management)


def _set_archived(actor: Actor, row: Workspace, *, archived: bool) -> None:
    require_to_archive(actor, row)
    row.archived_at = timezone.now() if archived else None
    row.is_archived_by_tenant = archived and actor.workspace.is_management
    row.save(update_fields=["archived_at", "is_archived_by_tenant"])
    audit.record(actor, "workspace.archived" if archived else "workspace.unarchived", row)
    # So a call that has passed the gates, and is not yet admitted, must pass them again.
    row.raise_revision()
    if archived:
        for stop in on_archived:
            stop(actor)
    else:
        for resume in on_unarchived:
            resume()
