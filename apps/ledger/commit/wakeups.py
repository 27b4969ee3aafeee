"""Asks a worker to look at a due run. If the message is lost, the clock sends another."""

import logging
import queue
import threading
from contextlib import suppress
from functools import cache

from celery import current_app

logger = logging.getLogger(__name__)

TASK_NAME = "soit.advance_run"
_BACKLOG = 10_000


def wake(workspace_id: str, run_id: str) -> None:
    """Queues a message for a worker. It never blocks, so a hung broker delays no request or commit."""
    with suppress(queue.Full):
        _outgoing().put_nowait((workspace_id, run_id))


@cache
def _outgoing() -> queue.Queue[tuple[str, str]]:
    messages: queue.Queue[tuple[str, str]] = queue.Queue(_BACKLOG)
    threading.Thread(target=_send_all, args=[messages], name="waker", daemon=True).start()
    return messages


def _send_all(messages: queue.Queue[tuple[str, str]]) -> None:
    is_down = False
    while True:
        message = messages.get()
        try:
            current_app.send_task(TASK_NAME, message, ignore_result=True, retry=False)
            is_down = False
        except Exception as error:
            if not is_down:
                logger.warning("No worker can be woken, so the clock will keep trying: %r", error)
            is_down = True
            with messages.mutex:
                messages.queue.clear()
