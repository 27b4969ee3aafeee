"""In-process copies of a workspace's configuration, each good for one revision."""

from collections.abc import Callable
from typing import TypeVar

from apps.core.loop import require_a_thread
from apps.tenancy.models import Workspace

T = TypeVar("T")


def per_revision(load: Callable[[Workspace], T]) -> Callable[[Workspace], T]:
    """Caches `load` by revision.

    Use it outside transactions only: a rolled-back revision number is reused.
    """
    snapshots: dict[str, tuple[int, T]] = {}

    def snapshot(workspace: Workspace) -> T:
        cached = snapshots.get(workspace.id)
        if cached is None or cached[0] != workspace.revision:
            require_a_thread()
            cached = snapshots[workspace.id] = workspace.revision, load(workspace)
        return cached[1]

    return snapshot
