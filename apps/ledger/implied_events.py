"""The events of an ordinary turn, which have no rows: its run and its step already say all that they would.

A turn that is sent at once implies the first two, and one that then succeeds at once implies all four.
So does a client's tool call that is permitted at once. `Run.implied_events` counts them.
Any later event is stored as usual.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from apps.ledger.models import Run, RunEvent, Step

_ORDINARY = [
    ("run.running", {}),
    ("step.running", {"attempt": 1}),
    ("step.succeeded", {}),
    ("run.succeeded", {}),
]


class Event(NamedTuple):
    """An event that is yet to be committed."""

    type: str
    data: dict[str, Any]
    step: Step | None


def count_with(run: Run, events: Sequence[Event]) -> int:
    """The run's `implied_events` once these are its next events, or 0 if they must be stored."""
    if run.is_run_by_its_client:
        return (
            len(events) if run._state.adding and [(one.type, one.data) for one in events] == _ORDINARY else 0
        )
    start = run.implied_events
    is_next = run.chain is not None and (run._state.adding or start > 0) and len(events) == 2
    is_ordinary = is_next and [(one.type, one.data) for one in events] == _ORDINARY[start : start + 2]
    # A retry or a fallback has stored events in between.
    is_first_attempt = all(
        one.step is None or (len(one.step.attempts), one.step.target) == (1, run.name) for one in events
    )
    return start + 2 if is_ordinary and is_first_attempt else 0


def of(run: Run, after: int) -> list[RunEvent]:
    """Unsaved rows for the run's implied events whose numbers are above `after`."""
    if after >= run.implied_events:
        return []
    step = run.steps.earliest("id")
    times: list[Any] = [run.created_at, step.created_at, step.ended_at, run.ended_at]
    return [
        RunEvent(
            run=run,
            number=number,
            type=kind,
            data=data,
            step=step if kind.startswith("step") else None,
            created_at=times[number - 1],
        )
        for number, (kind, data) in enumerate(_ORDINARY[: run.implied_events], 1)
        if number > after
    ]
