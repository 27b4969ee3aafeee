"""A clock that is set in the past. Only the process that makes the sample history has one."""

import multiprocessing
import os
import threading
from datetime import UTC, datetime, timedelta, tzinfo

from django.utils import timezone
from ulid import ULID

from apps.core import ids


class PastClock:
    """It ticks as usual, can skip forwards, and never passes the present."""

    def __init__(self, behind: timedelta) -> None:
        self._behind, self._last_id, self._lock = behind, 0, threading.Lock()

    def now(self, tz: tzinfo | None = UTC) -> datetime:
        return datetime.now(tz) - self._behind

    def skip(self, seconds: float) -> None:
        with self._lock:
            self._behind = max(self._behind - timedelta(seconds=max(seconds, 0)), timedelta(0))

    def skip_to(self, time: datetime) -> None:
        self.skip((time - self.now()).total_seconds())

    def new_ulid(self) -> ULID:
        fresh = int(self.now().timestamp() * 1000) << 80 | int.from_bytes(os.urandom(9))
        with self._lock:
            self._last_id = max(fresh, self._last_id + 1)
            return ULID.from_int(self._last_id)

    def take_over(self) -> None:
        """Gives every new row of this process its time and its id, until the process ends."""
        if multiprocessing.parent_process() is None:
            raise RuntimeError("A process that may serve keeps the real time.")
        # Fields hold `timezone.now` itself as their default, so change where that reads the time.
        vars(timezone)["datetime"] = type("datetime", (datetime,), {"now": staticmethod(self.now)})
        vars(ids)["_new_ulid"] = self.new_ulid
