from django.db import models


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
_STOPPED = frozenset({Status.FAILED, Status.CANCELED, Status.EXPIRED})
ENDED = _STOPPED | {Status.SUCCEEDED, Status.SKIPPED}

#: The legal moves of runs and steps. An end has none.
MOVES: dict[str, frozenset[Status]] = {
    Status.QUEUED: ENDED | WAITING_FOR_A_PERSON | {Status.PREPARING, Status.RUNNING},
    Status.PREPARING: _STOPPED | {Status.RUNNING},
    Status.RUNNING: _STOPPED | WAITING_FOR_A_PERSON | {Status.SUCCEEDED, Status.RETRYING},
    Status.RETRYING: _STOPPED | WAITING_FOR_A_PERSON | {Status.RUNNING},
    **dict.fromkeys(WAITING_FOR_A_PERSON, _STOPPED | {Status.RUNNING, Status.RETRYING, Status.SUCCEEDED}),
}


class IllegalMove(RuntimeError):
    pass


def check_move(old: str, new: str) -> None:
    if new not in MOVES.get(old, ()):
        raise IllegalMove(f"{old} -> {new}")
