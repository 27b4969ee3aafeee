"""The one event loop of a process, the threads that do its database work, and those that compute."""

import asyncio
import contextvars
import math
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar

from django.conf import settings
from django.core.exceptions import SynchronousOnlyOperation

from apps.core.bounded.turns import Turns
from apps.core.data.documents import is_small
from apps.core.data.json_writer import is_one_part
from apps.core.db.statements import database
from apps.core.http import precedence
from apps.core.http.request_context import setting
from apps.core.scope import workspace_id_if_any

P = ParamSpec("P")
T = TypeVar("T")

#: Django raises it for a query on the event loop.
NeedsAThread = SynchronousOnlyOperation


class _Stopping(threading.Event):
    _deadline = math.inf

    def set(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + settings.SOIT_SHUTDOWN_SECONDS)
        super().set()

    @property
    def is_overdue(self) -> bool:
        """Whether work in flight has had its time to finish, and must now be cut."""
        return time.monotonic() >= self._deadline


#: Set once the process has been asked to stop.
stopping = _Stopping()
#: Set once a stopping process should no longer wait for runs: it was their only worker, or time is up.
waits_end = threading.Event()

#: The processor time that the event loop gives to one call's schemas and expressions.
QUICK_SECONDS = 0.002

#: While work is tried on the event loop, the thread's processor time at which its share is used up.
_quick_until = contextvars.ContextVar("quick_until", default=0.0)
_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_database_threads = ThreadPoolExecutor(8, thread_name_prefix="database")
_turns = Turns(in_all=32, for_each=4)
_compute_threads = ThreadPoolExecutor(_turns.in_all, thread_name_prefix="compute")


def adopt(loop: asyncio.AbstractEventLoop) -> None:
    """Makes a server's loop the process's loop."""
    global _loop
    with _lock:
        if _loop not in (None, loop):
            raise RuntimeError("This process already has an event loop.")
        _loop = loop


def current(
    make: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop,
) -> asyncio.AbstractEventLoop:
    """The server's loop where there is one, otherwise one in a thread of its own."""
    global _loop
    with _lock:
        if _loop is None:
            _loop = make()
            threading.Thread(target=_loop.run_forever, name="loop", daemon=True).start()
        return _loop


@contextmanager
def before_serving() -> Iterator[None]:
    """Stops any event loop that the block started, so that the server's loop can be adopted afterwards."""
    global _loop
    try:
        yield
    finally:
        with _lock:
            if _loop is not None:
                _loop.call_soon_threadsafe(_loop.stop)
            _loop = None


def is_responsive(seconds: float = 3) -> bool:
    """Whether the loop, if there is one yet, runs a callback within that time. Ask from another thread."""
    if _loop is None:
        return True
    answered = threading.Event()
    _loop.call_soon_threadsafe(answered.set)
    return answered.wait(seconds)


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Starts `work` on the loop, from any thread, in the caller's scope."""
    return asyncio.run_coroutine_threadsafe(work, current())


def run(work: Coroutine[Any, Any, T]) -> T:
    """Waits for `work` from a request or task thread, holding no database connection meanwhile."""
    release_connection()
    return submit(work).result()


def release_connection() -> None:
    # A SQLite connection belongs to no pool, and costs more to reopen than to keep.
    if (connection := database()).vendor != "sqlite" and not connection.in_atomic_block:
        connection.close()


async def in_database(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs `work` in a database thread, which hands its connection back afterwards."""
    return await in_threads(_database_threads, work, *args, **kwargs)


async def in_threads(
    threads: ThreadPoolExecutor, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> T:
    context, hop = contextvars.copy_context(), partial(work, *args, **kwargs)
    # All callers share these threads, so one that stood back in them would hold up the light request itself.
    context.run(precedence.way_giver.set, lambda: None)
    return await asyncio.get_running_loop().run_in_executor(threads, context.run, _releasing, hop)


def _releasing(work: Callable[[], T]) -> T:
    try:
        precedence.give_way()
        with database().execute_wrapper(precedence.give_way_before_a_query):
            return work()
    finally:
        release_connection()


async def in_turn(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs `work` in a compute thread. It waits only behind other work of the workspace in scope."""
    workspace_id, context = workspace_id_if_any(), contextvars.copy_context()
    turn = _turns.ask(workspace_id)
    try:
        if not turn.done():
            await asyncio.wrap_future(turn)
        job = _compute_threads.submit(context.run, _releasing, partial(work, *args, **kwargs))
    except BaseException:
        if not turn.cancel():
            _turns.give_back(workspace_id)
        raise
    # The thread stays busy even if the caller is canceled.
    job.add_done_callback(lambda _: _turns.give_back(workspace_id))
    return await asyncio.wrap_future(job)


async def from_snapshots(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs quick, read-only work on the event loop. If it needs the database, it starts again in a thread."""
    with suppress(NeedsAThread):
        return on_the_loop(work, *args, **kwargs)
    return await in_database(work, *args, **kwargs)


async def compute(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `from_snapshots`, for work that a tenant can make slow: it starts again in a compute thread."""
    with suppress(NeedsAThread):
        return on_the_loop(work, *args, **kwargs)
    return await in_turn(work, *args, **kwargs)


async def compute_on(value: Any, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `compute`, but goes straight to a thread if `value` is large."""
    return await (compute if is_small(value) else in_turn)(work, *args, **kwargs)


def on_the_loop(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs `work` at once. Raises `NeedsAThread` if it is not quick."""
    with setting(_quick_until, time.thread_time() + QUICK_SECONDS):
        return work(*args, **kwargs)


def quick_deadline() -> float:
    """For work that is being tried on the event loop, the `time.thread_time` to leave it by. Otherwise 0."""
    return _quick_until.get()


def is_in_a_transaction() -> bool:
    return not _quick_until.get() and database().in_atomic_block


def require_a_thread() -> None:
    """Under `from_snapshots` or `compute`, restarts the work in a thread. Call it before anything slow."""
    if _quick_until.get():
        raise NeedsAThread


def require_time_left() -> None:
    """Like `require_a_thread`, but only once the work has had its share of the event loop."""
    if 0 < _quick_until.get() < time.thread_time():
        raise NeedsAThread


async def offload_if_large(value: Any, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs `work`, which must not query, in a compute thread if `value` is large.

    For a small value a hop costs more.
    """
    return work(*args, **kwargs) if is_small(value) else await in_turn(work, *args, **kwargs)


async def offload_unless(is_quick: bool, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `offload_if_large`, for a caller that knows the size of the work."""
    return work(*args, **kwargs) if is_quick else await in_turn(work, *args, **kwargs)


async def offload_if_huge(value: Any, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `offload_if_large`, for work that does little more than write the value as JSON."""
    return work(*args, **kwargs) if is_one_part(value) else await in_turn(work, *args, **kwargs)
