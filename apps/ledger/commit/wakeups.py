"""Asks a worker to look for due runs. If the message is lost, the clock sends another.

A wake-up names no run, and a worker that gets one takes every run that it has room for. So one wake-up
serves any number of runs, and none is sent while enough are waiting in the broker.
"""

import logging
import threading
import time
from functools import cache
from typing import Any

from celery import current_app

logger = logging.getLogger(__name__)

TASK_NAME = "soit.advance_run"
#: The most wake-ups that one process leaves waiting in the broker.
MOST_WAITING = 10
#: After a wake-up is sent, those that are asked for within this time are sent as one.
GATHER_SECONDS = 0.02


def wake() -> None:
    """Has a wake-up sent. It never blocks, so a hung broker delays no request or commit."""
    _wanted().set()


def count_waiting() -> int:
    """Returns how many wake-ups are in the broker."""
    # Celery's type stubs mistake this pool of connections for one of producers.
    connections: Any = current_app.pool
    with connections.acquire(block=True) as connection:
        connection.ensure_connection(max_retries=0)
        declared = connection.default_channel.queue_declare(current_app.conf.task_default_queue)
    return int(declared.message_count)


@cache
def _wanted() -> threading.Event:
    wanted = threading.Event()
    threading.Thread(target=_send_when, args=[wanted], name="waker", daemon=True).start()
    return wanted


def _send_when(wanted: threading.Event) -> None:
    is_down, allowance = False, 0
    while wanted.wait():
        wanted.clear()
        try:
            # Counting takes a round trip, so count again only when the last count's allowance is used up.
            allowance = allowance or max(MOST_WAITING - count_waiting(), 0)
            if allowance:
                allowance -= 1
                current_app.send_task(TASK_NAME, ignore_result=True, retry=False)
            is_down = False
        except Exception as error:
            if not is_down:
                logger.warning("No worker can be woken, so the clock will keep trying: %r", error)
            is_down = True
        time.sleep(GATHER_SECONDS)
