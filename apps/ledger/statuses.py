"""The statuses of runs and steps, and the legal moves between them."""

from datetime import datetime

from django.db import models
from django.utils import timezone


class Status(models.TextChoices):
    QUEUED = "queued"
    PREPARING = "preparing"
    RUNNING = "running"
    RETRYING = "retrying"
    PAUSED = "paused"
    WAITING_INPUT = "waiting_input"
    WAITING_APPROVAL = "waiting_approval"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"
    EXPIRED = "expired"
    SKIPPED = "skipped"


WAITING_FOR_A_PERSON = frozenset({Status.PAUSED, Status.WAITING_INPUT, Status.WAITING_APPROVAL})
#: Statuses that can be imposed on a run from outside. CUT_SHORT are final; HALTS adds pausing.
CUT_SHORT = frozenset({Status.CANCELED, Status.EXPIRED})
HALTS = CUT_SHORT | {Status.PAUSED}
FAILURES = frozenset({Status.FAILED, Status.EXPIRED})
_STOPPED = CUT_SHORT | {Status.FAILED}
ENDED = _STOPPED | {Status.SUCCEEDED, Status.SKIPPED}

#: The legal moves of runs and steps. A final status has none.
MOVES: dict[str, frozenset[Status]] = {
    Status.QUEUED: ENDED | WAITING_FOR_A_PERSON | {Status.PREPARING, Status.RUNNING},
    Status.PREPARING: _STOPPED | {Status.RUNNING},
    Status.RUNNING: _STOPPED | WAITING_FOR_A_PERSON | {Status.SUCCEEDED, Status.RETRYING},
    Status.RETRYING: _STOPPED | WAITING_FOR_A_PERSON | {Status.RUNNING},
    **dict.fromkeys(
        WAITING_FOR_A_PERSON,
        _STOPPED | WAITING_FOR_A_PERSON | {Status.QUEUED, Status.RUNNING, Status.RETRYING, Status.SUCCEEDED},
    ),
}


class Halted(Exception):
    """The run is to be paused, or was canceled, or is past its deadline. It admits no further call."""

    def __init__(self, status: str) -> None:
        self.status = Status(status)


def halt_of(asked: str, deadline: datetime | None) -> str:
    """Returns the status that a run must go to, given its `halt` and its deadline, or "" if none."""
    is_overdue = deadline is not None and deadline <= timezone.now()
    return Status.EXPIRED if is_overdue and asked not in CUT_SHORT else asked


class IllegalMove(RuntimeError):
    pass


def check_move(old: str, new: str) -> None:
    if new not in MOVES.get(old, ()):
        raise IllegalMove(f"{old} -> {new}")
