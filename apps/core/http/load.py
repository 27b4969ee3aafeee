"""Shares a web process among its callers, and sheds the load that it has no room for.

A caller is a workspace, or the network address of someone who is not signed in.

A request needs a turn to start. Its turn ends when it does, or when it begins to wait for an upstream or a
run. So few of one caller's requests compete for the processor and the database at any moment, however many
are open, and another caller's request does not queue behind them.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from django.conf import settings
from django.db import connection

from apps.core.errors import Code, SoitError
from apps.core.http import precedence
from apps.core.http.request_context import setting
from apps.core.limits import MIB
from apps.core.telemetry import metrics

#: Fewer than the pool's database connections, so that one caller's pages leave some for commits.
THREADS_FOR_A_CALLER = 6
#: For a workspace that shares the process. Each thread that it runs makes another's request wait longer.
THREADS_WHILE_SHARING = 3
#: How long a request may wait to start, or for a thread.
MAX_WAIT_SECONDS = 20
RETRY_AFTER_SECONDS = 2

#: How many turns a caller may have at once. A workspace that is alone gets more, so that commits are batched.
TURNS_AMONG_OTHERS, TURNS_ALONE = 1, 64
#: A workspace is alone once no other has sent a request for this long.
_ALONE_AFTER_SECONDS = 60
#: A slow request holds up its caller's next one for no longer than this.
_LONGEST_TURN_SECONDS = 0.1
#: A caller's bodies of over this size are worked on one by one, each for up to so long.
LARGE_BODY_BYTES, _LONGEST_LARGE_SECONDS = MIB, 5
#: Among others, a caller stores such bodies at this rate at most. Every commit waits for the database's log.
_STORED_BYTES_A_SECOND = 4 * MIB
#: The event loop has time to spare if it gets through all that is ready within this long.
_QUICK_ROUND_SECONDS = 0.0001
#: How long a caller waits for that, however busy the loop is.
_LONGEST_DELAY_SECONDS = 0.01
#: Long work on the event loop, such as a stream whose events have all arrived, gives way after this long.
SLICE_SECONDS = 0.0005


@dataclass
class Caller:
    name: str
    is_signed_in: bool = False
    #: Its requests that are open, and the bytes of their bodies.
    requests: int = 0
    body_bytes: int = 0
    turns: int = 0
    #: How many of its requests wait for a turn. They stand in one of two queues, so that a flood of new
    #: requests does not hold up the answers to earlier ones.
    waiting: int = 0
    new_requests: asyncio.Lock = field(default_factory=asyncio.Lock)
    resumed_requests: asyncio.Lock = field(default_factory=asyncio.Lock)
    next_in_line: asyncio.Lock = field(default_factory=asyncio.Lock)
    large_body: asyncio.Lock = field(default_factory=asyncio.Lock)
    turn_ended: asyncio.Event = field(default_factory=asyncio.Event)
    threads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(THREADS_FOR_A_CALLER))
    threads_while_sharing: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(THREADS_WHILE_SHARING)
    )

    def __post_init__(self) -> None:
        self._busy_threads = precedence.Threads(self.name)

    @property
    def must_wait(self) -> bool:
        return self.waiting > 0 or self.turns >= _most_turns(self) or self.must_stand_back

    @property
    def must_stand_back(self) -> bool:
        return self.is_busy and precedence.must_stand_back(self.name)

    @property
    def is_busy(self) -> bool:
        return not (self.is_light or _is_alone(self))

    @property
    def is_light(self) -> bool:
        return self.is_signed_in and self.requests == 1

    def note_work(self, seconds: float = precedence.WORK_SECONDS) -> None:
        if self.is_light:
            precedence.note_work(self.name, seconds)

    def give_way_in_a_thread(self) -> None:
        if self.is_busy and self._busy_threads.must_stand_back and not _holds_others_up():
            self._busy_threads.stand_back()


class _Turn:
    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        caller.turns += 1
        self._expiry = asyncio.get_running_loop().call_later(_LONGEST_TURN_SECONDS, self.close)
        self.has_ended = False
        #: What else is given back when the request ends or waits, even if the turn has expired by then.
        self.held = ExitStack()

    def close(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            self._expiry.cancel()
            self.caller.turns -= 1
            self.caller.turn_ended.set()


_current: ContextVar[_Turn] = ContextVar("turn")
_callers: dict[str, Caller] = {}
_total = Caller("")
#: By caller, when it may next store a large body, by the monotonic clock. It outlasts the caller's requests.
_may_store_at: dict[str, float] = {}
#: Stands for the runs that this process executes as a worker.
_runs = Caller("runs")
_spare_time = asyncio.Lock()
#: The workspace whose request came last, and when one last followed another's.
_latest, _shared_at = "", -math.inf


def overloaded(what: str) -> SoitError:
    metrics.SHED.inc()
    return SoitError(
        Code.SERVICE_UNAVAILABLE,
        f"The server has no room for {what}. Nothing was done. Send fewer at once, and try again shortly.",
        {"retry_after": RETRY_AFTER_SECONDS},
    )


def has_room(*, held: int, wanted: int, free: int) -> bool:
    """A caller may hold as much as it leaves free.

    So the heaviest caller is refused first, none can take more than half, and a newcomer still finds room.
    """
    return held + wanted <= free - wanted


@asynccontextmanager
async def request_of(name: str, *, is_signed_in: bool = False) -> AsyncIterator[None]:
    """Counts a request for as long as it lasts. Waits for its turn, or raises if there is no room."""
    caller = _callers.get(name) or Caller(name)
    if not has_room(held=caller.requests, wanted=1, free=settings.SOIT_MAX_REQUESTS - _total.requests):
        raise overloaded("more of your requests")
    _callers[name] = caller
    caller.requests += 1
    _total.requests += 1
    if is_signed_in:
        caller.is_signed_in = True
        _note_request_of(name)
    caller.note_work()
    try:
        if caller.must_wait:
            try:
                async with asyncio.timeout(MAX_WAIT_SECONDS):
                    await _wait_for_a_turn(caller, caller.new_requests)
            except TimeoutError:
                raise overloaded("more of your requests") from None
        with (
            closing(_Turn(caller)) as turn,
            turn.held,
            setting(_current, turn),
            setting(precedence.way_giver, caller.give_way_in_a_thread),
        ):
            yield
    finally:
        caller.note_work(0)
        caller.requests -= 1
        _total.requests -= 1
        if not caller.requests:
            del _callers[name]


def end_turn() -> None:
    """Says that the present request, if there is one, is about to wait. Call it on the event loop."""
    if (turn := _current.get(None)) is not None:
        turn.close()
        turn.held.close()
        turn.caller.note_work(precedence.SHORT_WAIT_SECONDS)


def note_end_of_wait() -> None:
    """Says that the present request, if there is one, has what it waited for. Call it on the event loop."""
    if (turn := _current.get(None)) is not None:
        turn.caller.note_work()


async def wait_with_a_large_body() -> None:
    """Waits for the caller's earlier large requests, since work on each keeps the interpreter busy."""
    turn = _current.get()
    if not _is_alone(turn.caller):
        turn.close()
        await turn.caller.large_body.acquire()
        turn.held.callback(turn.caller.large_body.release)
        turn.held.callback(
            asyncio.get_running_loop().call_later(_LONGEST_LARGE_SECONDS, turn.held.close).cancel
        )


async def wait_to_store(size: int) -> None:
    """Paces a caller that is about to write so many bytes to the database, if they are many."""
    turn = _current.get(None)
    if turn is not None and size > LARGE_BODY_BYTES and not _is_alone(turn.caller):
        now = time.monotonic()
        for name in [name for name, at in _may_store_at.items() if at < now]:
            del _may_store_at[name]
        start = _may_store_at.get(turn.caller.name, now)
        if start - now > MAX_WAIT_SECONDS:
            raise overloaded("more of your requests' bodies")
        _may_store_at[turn.caller.name] = start + size / _STORED_BYTES_A_SECOND
        await asyncio.sleep(start - now)


@asynccontextmanager
async def another_turn() -> AsyncIterator[None]:
    """For work that follows a wait, since many of a caller's waits may end at the same moment."""
    first = _current.get(None)
    if first is None or not first.has_ended:
        yield
        return
    first.caller.note_work()
    if first.caller.must_wait:
        await _wait_for_a_turn(first.caller, first.caller.resumed_requests)
    with closing(_Turn(first.caller)):
        yield


async def give_way() -> None:
    """Lets others use the event loop. Call it after each `SLICE_SECONDS` of work."""
    turn = _current.get(None)
    if turn is not None and _is_alone(turn.caller):
        await asyncio.sleep(0)
    else:
        await _until_the_loop_has_spare_time(turn.caller if turn else _runs)


class Body:
    """The bytes of a request's body, which count against its caller until the request ends."""

    def __init__(self, caller: Caller) -> None:
        self._caller, self.size = caller, 0

    def grow(self, more: int) -> None:
        free = settings.SOIT_MAX_BODIES_MB * MIB - _total.body_bytes
        if more and not has_room(held=self._caller.body_bytes, wanted=more, free=free):
            raise overloaded("more of your requests' bodies")
        self.add(more)

    def add(self, more: int) -> None:
        self.size += more
        self._caller.body_bytes += more
        _total.body_bytes += more


@contextmanager
def counted_body() -> Iterator[Body]:
    body = Body(_current.get().caller)
    try:
        yield body
    finally:
        body.add(-body.size)


@asynccontextmanager
async def own_thread(*, may_refuse: bool) -> AsyncIterator[None]:
    """Waits until the present caller may use one more thread."""
    caller = _current.get().caller
    async with AsyncExitStack() as held:
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS if may_refuse else None):
                if caller.is_signed_in and not _is_alone(caller):
                    await held.enter_async_context(caller.threads_while_sharing)
                await held.enter_async_context(caller.threads)
        except TimeoutError:
            raise overloaded("more of your requests") from None
        yield


def _holds_others_up() -> bool:
    """Whether this is the event loop's thread, or one that may hold the database's locks."""
    return asyncio._get_running_loop() is not None or connection.in_atomic_block


def _note_request_of(workspace_id: str) -> None:
    global _latest, _shared_at
    if _latest not in ("", workspace_id):
        _shared_at = time.monotonic()
    _latest = workspace_id


def _is_alone(caller: Caller) -> bool:
    return caller.name == _latest and time.monotonic() - _shared_at > _ALONE_AFTER_SECONDS


def _most_turns(caller: Caller) -> int:
    return TURNS_ALONE if _is_alone(caller) else TURNS_AMONG_OTHERS


async def _wait_for_a_turn(caller: Caller, queue: asyncio.Lock) -> None:
    caller.waiting += 1
    try:
        async with queue:
            while caller.turns >= _most_turns(caller):
                caller.turn_ended.clear()
                await caller.turn_ended.wait()
            if not _is_alone(caller):
                await _until_the_loop_has_spare_time(caller)
    finally:
        caller.waiting -= 1


async def _until_the_loop_has_spare_time(caller: Caller) -> None:
    """Callers go one by one, since each would otherwise take the others' waiting for work."""
    async with caller.next_in_line:
        if caller.must_stand_back:
            await precedence.stand_back(caller.name)
        deadline = time.monotonic() + _LONGEST_DELAY_SECONDS
        async with _spare_time:
            while True:
                before = time.thread_time()
                await asyncio.sleep(0)
                if time.thread_time() - before < _QUICK_ROUND_SECONDS or time.monotonic() > deadline:
                    return
