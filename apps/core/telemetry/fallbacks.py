"""Counts and logs each time that a fast path fails, and its work is done the slow way."""

import logging
import time
import traceback
from typing import Literal

from apps.core.telemetry import metrics

logger = logging.getLogger(__name__)

FastPath = Literal["commit_batch", "read_batch", "live_updates"]

WARNING_INTERVAL_SECONDS = 60

# By name, since Django, each database driver and Redis's client all have classes of their own.
_UNAVAILABLE = {"OperationalError", "InterfaceError", "TimeoutError", "ConnectionError"}
_warned_at: dict[tuple[FastPath, type], float] = {}


def note_fallback(path: FastPath, error: Exception, *, is_expected: bool = False) -> None:
    """Counts a fallback, and logs the error's class and where it was raised.

    The error's message is never logged, since a database quotes the values that it refuses. An expected
    error, or one that was warned of in the last minute, is logged only at the debug level.
    """
    kind, now = type(error), time.monotonic()
    is_unavailable = any(base.__name__ in _UNAVAILABLE for base in kind.__mro__)
    cause = "expected" if is_expected else "unavailable" if is_unavailable else "error"
    metrics.FALLBACKS.labels(path, cause).inc()
    level, last = logging.DEBUG, _warned_at.get((path, kind))
    if not is_expected and (last is None or now - last >= WARNING_INTERVAL_SECONDS):
        level, _warned_at[path, kind] = logging.WARNING, now
    if logger.isEnabledFor(level):
        logger.log(level, "The fast path %s fell back after %s at %s", path, kind.__name__, _raised_at(error))


def _raised_at(error: Exception) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    return " > ".join(f"{frame.f_globals.get('__name__')}:{line}" for frame, line in frames)
