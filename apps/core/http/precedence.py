"""Has busy callers stand back while a light request is being worked on.

A request is *light* if its caller has no other open. It needs the interpreter some tens of times, and beside
a busy thread it would have to wait each time. Standing back is bounded, so light requests starve nobody.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

#: Others stand back for at most this long at a time.
LONGEST_SECONDS = 0.02
#: A light request counts as being worked on for at most this long.
WORK_SECONDS = 0.1
#: It also counts for the start of a wait, since an upstream that is near answers within this long.
SHORT_WAIT_SECONDS = 0.003
#: After standing back for some time, nobody has to for this share of that time.
_SHARE_AFTERWARDS = 0.5

#: By caller: until when its light request is being worked on. Only the event loop replaces it.
_working_until: dict[str, float] = {}
_free_until = 0.0
_changed, _changed_for_threads = asyncio.Event(), threading.Condition()
#: What `give_way` does for the present request.
way_giver: ContextVar[Callable[[], None]] = ContextVar("way_giver", default=lambda: None)


def give_way() -> None:
    """Pauses a busy caller's thread for other callers' light requests. Call it between pieces of work."""
    way_giver.get()()


def giving_way(items: Iterable[T]) -> Iterator[T]:
    for item in items:
        give_way()
        yield item


def give_way_before_a_query(execute: Callable[..., Any], *query: Any) -> Any:
    """For Django's `execute_wrapper`."""
    give_way()
    return execute(*query)


def note_work(caller: str, seconds: float) -> None:
    """Says that the caller's light request is worked on for the next `seconds`. Call it on the event loop."""
    global _working_until
    now = time.monotonic()
    others = {name: until for name, until in _working_until.items() if until > now and name != caller}
    _working_until = {**others, caller: now + seconds} if seconds else others
    _changed.set()
    with _changed_for_threads:
        _changed_for_threads.notify_all()


def must_stand_back(caller: str) -> bool:
    return time.monotonic() >= _free_until and _seconds_to_wait(caller, time.monotonic()) > 0


async def stand_back(caller: str) -> None:
    began = time.monotonic()
    while began >= _free_until and (seconds := _seconds_to_wait(caller, began)) > 0:
        _changed.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(_changed.wait(), seconds)
    _note_waited_since(began)


class Threads:
    """A busy caller's threads. The free time after standing back is for one of them.

    If it were for all, the event loop would wait behind each whenever it asked for the interpreter.
    """

    def __init__(self, caller: str) -> None:
        self._caller, self._queue, self._free_thread = caller, threading.Lock(), 0

    @property
    def must_stand_back(self) -> bool:
        if self._free_thread == threading.get_ident():
            return must_stand_back(self._caller)
        return _seconds_to_wait(self._caller, time.monotonic()) > 0

    def stand_back(self) -> None:
        with self._queue:
            began = max(time.monotonic(), _free_until)
            with _changed_for_threads:
                while (seconds := _seconds_to_wait(self._caller, began)) > 0:
                    _changed_for_threads.wait(seconds)
            self._free_thread = threading.get_ident()
            _note_waited_since(began)


def _seconds_to_wait(caller: str, began: float) -> float:
    latest = max((until for name, until in _working_until.items() if name != caller), default=0)
    return min(latest, began + LONGEST_SECONDS) - time.monotonic()


def _note_waited_since(began: float) -> None:
    global _free_until
    now = time.monotonic()
    _free_until = max(_free_until, now + (now - began) * _SHARE_AFTERWARDS)
