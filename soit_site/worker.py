"""The Celery worker: in a thread of `soit serve`, or as a process of its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery import signals
from celery.worker import state
from uvicorn.loops.auto import auto_loop_factory

from apps.core import loop
from soit_site.celery import app

# A task's thread only waits for the event loop, so threads are cheap.
EMBEDDED_CONCURRENCY = 64

_first_stop = threading.Lock()

_OPTIONS: dict[str, Any] = {
    "pool_cls": "threads",
    "without_gossip": True,
    "without_mingle": True,
    "without_heartbeat": True,
}


@contextmanager
def embedded() -> Iterator[None]:
    # The memory transport acknowledges lazily, so any limit on prefetching would stall it.
    worker = app.WorkController(concurrency=EMBEDDED_CONCURRENCY, prefetch_multiplier=0, **_OPTIONS)
    thread = threading.Thread(target=worker.start, name="worker", daemon=True)
    thread.start()
    try:
        yield
    finally:
        state.should_stop = 0  # type: ignore[assignment]
        # The worker looks at that flag only between messages.
        app.send_task("celery.accumulate", ignore_result=True)
        thread.join()


def run(concurrency: int) -> None:
    """Runs a worker until SIGTERM or SIGINT. Calls in flight then finish, and their runs are requeued."""
    loop.current(auto_loop_factory())
    signals.setup_logging.connect(_keep_our_logging)
    signals.worker_shutting_down.connect(_stop_runs)
    app.Worker(
        concurrency=concurrency, prefetch_multiplier=1, quiet=True, redirect_stdouts=False, **_OPTIONS
    ).start()


def _keep_our_logging(**_: Any) -> None:
    """With a receiver connected, Celery leaves logging as the settings configured it."""


def _stop_runs(**_: Any) -> None:
    # This runs in a signal handler, which a second signal may interrupt while it holds the event's lock.
    if _first_stop.acquire(blocking=False):
        loop.stopping.set()
