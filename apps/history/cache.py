"""Keeps the records of recent conversations in memory. A miss only costs time."""

import threading
import time

from apps.core.limits import MIB
from apps.core.scope import current_workspace_id
from apps.history.records import Record
from apps.history.scopes import Scope

MOST_BYTES, MOST_RECORDS = 128 * MIB, 2000
#: A record has content, and an erasure cannot reach another process's memory. So none is kept for long.
IDLE_SECONDS = 300

_lock = threading.Lock()
#: Each with when it was last used, the least recent first.
_records: dict[tuple[str, Scope], tuple[Record, float]] = {}
_timer: threading.Timer | None = None


def record_of(scope: Scope, *, with_passages: bool) -> Record:
    key = current_workspace_id(), scope
    with _lock:
        record, _ = _records.pop(key, (None, 0))
        if record is None or (with_passages and not record.with_passages):
            record = Record(scope, with_passages=with_passages)
        _records[key] = record, time.monotonic()
        _start_timer()
    return record


def trim() -> None:
    with _lock:
        size, idle_since = (
            sum(record.size for record, _ in _records.values()),
            time.monotonic() - IDLE_SECONDS,
        )
        for key, (record, used_at) in list(_records.items()):
            if used_at > idle_since and size <= MOST_BYTES and len(_records) <= MOST_RECORDS:
                break
            size -= record.size
            del _records[key]


def _start_timer() -> None:
    global _timer
    if _timer is None and _records:
        _timer = threading.Timer(IDLE_SECONDS / 10, _on_timer)
        _timer.daemon = True
        _timer.start()


def _on_timer() -> None:
    global _timer
    trim()
    with _lock:
        _timer = None
        _start_timer()
