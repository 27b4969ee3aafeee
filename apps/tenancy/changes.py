"""Tells higher apps that a workspace's policy has changed, or that its tenant's has."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from apps.audit.services import Author
from apps.core.scope import in_workspace
from apps.tenancy.models import Workspace

listeners: list[Callable[[Author, Workspace], None]] = []

_is_deferred = ContextVar("is_gathering", default=False)


def policy_changed(author: Author, workspace: Workspace) -> None:
    """Notifies the listeners, for each workspace that the change affects. Call it in its transaction."""
    if _is_deferred.get():
        return
    for affected in workspace.lock_governed():
        with in_workspace(affected.id):
            for listener in listeners:
                listener(author, affected)


def is_in_one_change() -> bool:
    return _is_deferred.get()


@contextmanager
def as_one_change(author: Author, workspace: Workspace) -> Iterator[None]:
    token = _is_deferred.set(True)
    try:
        yield
    finally:
        _is_deferred.reset(token)
    policy_changed(author, workspace)
