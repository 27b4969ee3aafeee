"""Has a conversation's calls pass the gates one after another, if their rules read `history`.

The admission's own check is what keeps a total exact. This only spares parallel calls from failing it.
"""

import asyncio
from weakref import WeakValueDictionary

from apps.ledger.models import Run

_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class PlaceInLine:
    """A context manager. If `wait` was called in its block, the next call goes on when that ends."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._lock: asyncio.Lock | None = None

    async def wait(self) -> None:
        run = self._run
        lock = _locks.setdefault(run.spending_thread_id or run.root_id or run.id, asyncio.Lock())
        await lock.acquire()
        self._lock = lock

    def __enter__(self) -> "PlaceInLine":
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock is not None:
            self._lock.release()
