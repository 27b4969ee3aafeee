"""Tells `policy`, a higher app that records policy revisions, that a workspace's policy has changed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from apps.audit import services as audit
from apps.audit.services import Author
from apps.core.models import Row
from apps.core.scope import in_workspace
from apps.tenancy.models import Tenant, Workspace

listeners: list[Callable[[Author, Workspace], None]] = []

_is_deferred = ContextVar("is_gathering", default=False)


def policy_changed(author: Author, workspace: Workspace) -> None:
    """Notifies the listeners. Call it in the change's transaction, with the workspace locked and in scope."""
    if not _is_deferred.get():
        for listener in listeners:
            listener(author, workspace)


def is_in_one_change() -> bool:
    return _is_deferred.get()


def tenant_policy_changed(
    author: Author, tenant: Tenant, action: str, row: Row, details: dict[str, Any]
) -> None:
    for workspace in tenant.workspaces.filter(is_management=False).order_by("id"):
        with in_workspace(workspace.id):
            audit.record(author, action, row, details)
            workspace.raise_revision()
            policy_changed(author, workspace)


@contextmanager
def as_one_change(author: Author, workspace: Workspace) -> Iterator[None]:
    token = _is_deferred.set(True)
    try:
        yield
    finally:
        _is_deferred.reset(token)
    policy_changed(author, workspace)
