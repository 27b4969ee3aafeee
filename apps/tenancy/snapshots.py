"""In-process copies of a workspace's configuration, each good for one revision."""

from collections.abc import Callable
from typing import TypeVar

from apps.core.loop import is_in_a_transaction, require_a_thread
from apps.tenancy.models import Workspace

T = TypeVar("T")


def per_revision(load: Callable[[Workspace], T]) -> Callable[[Workspace], T]:
    """Caches `load` by revision.

    What is loaded inside a transaction is never cached. The transaction may roll back, and the next change
    would then reuse its revision number.
    """
    snapshots: dict[str, tuple[int, T]] = {}

    def snapshot(workspace: Workspace) -> T:
        cached = snapshots.get(workspace.id)
        if cached is None or cached[0] != workspace.revision:
            require_a_thread()
            cached = workspace.revision, load(workspace)
            if not is_in_a_transaction():
                snapshots[workspace.id] = cached
        return cached[1]

    return snapshot
