"""A run as its holder sees it: what it was asked, and what its steps have already recorded."""

from dataclasses import dataclass, field
from typing import Any

from apps.core.errors import Code, SoitError
from apps.core.leases import Lease
from apps.ledger.content import Contents
from apps.ledger.models import Run, Step
from apps.ledger.statuses import Status


@dataclass(frozen=True)
class Outcome:
    """How a step ended, in the form in which it is stored."""

    result: Any = None
    error: SoitError | None = None
    #: A gate stopped it, as opposed to the far side failing.
    refused: bool = False


class Suspended(Exception):
    """The run can go no further for now. It gives up its worker, and later runs again from the top."""

    def __init__(self, status: Status, waiting_on: dict[str, Any] | None) -> None:
        self.status = status
        #: None when nothing is awaited, and the run is only handed to another worker.
        self.waiting_on = waiting_on


@dataclass
class Journal:
    run: Run
    lease: Lease
    input: Any = None
    #: What the executor needs beyond its version and input, fixed when the run was created.
    pinned: Any = None
    steps: dict[str, Step] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    #: This holder has let a request go.
    has_sent: bool = False

    def recorded(self, key: str, request_hash: str) -> Step | None:
        step = self.steps.get(key)
        if step is not None and step.request_hash != request_hash:
            raise SoitError(
                Code.JOURNAL_MISMATCH,
                f"Step {key} is not the call that was recorded under that key, so the run cannot go on "
                "safely. "
                "Start a new run.",
            )
        return step


def outcome_of(step: Step, contents: Contents) -> Outcome:
    output = contents.value(step.run_id, step.output_digest)
    if step.status == Status.SUCCEEDED:
        return Outcome(output)
    return Outcome(error=SoitError.from_json(output), refused=bool(step.refused_at))


def load_steps(journal: Journal) -> None:
    steps = Step.objects.filter(run=journal.run).select_related("tool_call")
    journal.steps = {step.key: step for step in steps}


def load_content(journal: Journal) -> None:
    run = journal.run
    contents = Contents([run])
    journal.input = contents.value(run.id, run.input_digest)
    journal.pinned = contents.value(run.id, run.pinned_digest) if run.pinned_digest else None
    journal.outcomes = {
        key: outcome_of(step, contents) for key, step in journal.steps.items() if step.has_ended
    }
