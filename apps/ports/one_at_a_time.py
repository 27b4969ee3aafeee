"""Admits a conversation's calls one after another, if their rules read `history`.

The admission's own check is what keeps a total exact. Queueing only spares a call from failing it repeatedly.
"""

import asyncio
from weakref import WeakValueDictionary

from apps.ledger.models import Run

_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def lock_for(run: Run) -> asyncio.Lock:
    return _locks.setdefault(run.spending_thread_id or run.root_id or run.id, asyncio.Lock())
