"""Temporary refusals, from a hold or a limit, which a queued run waits out."""

import math
from datetime import timedelta
from typing import Any

from django.utils import timezone

from apps.core.errors import Code, SoitError
from apps.ledger.decisions import Gate
from apps.ledger.journal.journal import Suspended
from apps.ledger.statuses import Status
from apps.ledger.waiting import WaitingOn

LONGEST_WAIT_SECONDS = 300


class Deferral(SoitError):
    """A temporary refusal. A direct call gets it as an error, and a queued run waits instead."""

    def __init__(self, code: Code, message: str, cause: dict[str, Any], seconds: float | None = None) -> None:
        """`seconds` is the time until a retry. With none, the run waits for a person to lift a hold."""
        advice = {} if seconds is None else {"retry_after": max(1, math.ceil(seconds))}
        super().__init__(code, message, {**cause, **advice})
        self._seconds = seconds

    def wait(self, gate: Gate, revision: int | None) -> Suspended:
        if self._seconds is None:
            hold: WaitingOn = {
                "kind": "hold",
                "id": self.details["hold_id"],
                "reason": "hold",
                "message": self.message,
            }
            return Suspended(Status.PAUSED, hold)
        # Cap the wait, since an owner may raise a daily limit long before it resets at midnight.
        seconds = min(self._seconds, LONGEST_WAIT_SECONDS)
        waiting_on: WaitingOn = {
            "kind": "gate",
            "reason": gate,
            "message": self.message,
            "revision": revision,
        }
        if "limit" in self.details:
            waiting_on["limit"] = self.details["limit"]
        return Suspended(Status.RUNNING, waiting_on, timezone.now() + timedelta(seconds=seconds))
