"""All periodic work. Any number of clocks may run: what a tick does is harmless when done twice."""

import logging
import threading

from django.db import close_old_connections

from apps.core import leases
from apps.ledger.sweeping import wake_stalled_runs

logger = logging.getLogger(__name__)

LONGEST_TICK_SECONDS = 5


def run(stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            wake_stalled_runs()
        except Exception as error:
            logger.error("The clock could not sweep, and will try again: %r", error)
        finally:
            close_old_connections()
        stop.wait(min(LONGEST_TICK_SECONDS, leases.duration().total_seconds() / 3))
