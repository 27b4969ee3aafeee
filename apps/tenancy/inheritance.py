"""Reads what a workspace inherits: the rows of its tenant's management workspace."""

from typing import TypeVar

from apps.core.scope import current_workspace_id, in_workspace, unscoped
from apps.tenancy.models import Named, Scoped, Workspace

S = TypeVar("S", bound=Scoped)
N = TypeVar("N", bound=Named)


def inherited(model: type[S], workspace: Workspace) -> list[S]:
    """The tenant's rows, marked as inherited. The management workspace itself inherits none."""
    if workspace.is_management:
        return []
    with in_workspace(workspace.management_id):
        rows = sorted((row for row in model.objects.all() if row.binds(workspace)), key=str)
    for row in rows:
        row.is_inherited = True
    return rows


def named_in_governed(workspace: Workspace, model: type[N]) -> list[N]:
    """What its policy can name: its own definitions, or for a tenant, one for each ref in any workspace."""
    with unscoped():
        rows = model.present().filter(workspace__in=workspace.governed()).order_by("name")
        return list({row.ref: row for row in rows}.values())


def workspace_in_scope() -> Workspace:
    """For code that has no actor, such as a serializer's field."""
    return Workspace.objects.get(id=current_workspace_id())
