"""A run as its lease owner sees it: its input, and what its steps have already recorded."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.utils.functional import cached_property

from apps.core.data.canonical import canonical
from apps.core.db.leases import Lease
from apps.core.db.statements import CompiledQuery
from apps.core.errors import Code, SoitError
from apps.core.loop import from_snapshots, require_a_thread
from apps.ledger.journal import replay_source
from apps.ledger.journal.replay_source import ReplaySource
from apps.ledger.models import Run, Step
from apps.ledger.outcomes import Outcome, outcome_of
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents
from apps.ledger.turns import Turn
from apps.ledger.waiting import WaitingOn


class Suspended(Exception):
    """The run can go no further for now. It gives up its worker, and later runs again from the top."""

    def __init__(self, status: Status, waiting_on: WaitingOn | None, until: datetime | None = None) -> None:
        self.status = status
        #: None when nothing is awaited, and the run is only handed to another worker.
        self.waiting_on = waiting_on
        #: When to run again even if nothing has marked it due.
        self.until = until


@dataclass(eq=False)
class Journal:
    lease: Lease[Run]
    #: A direct call made for a waiting caller: the step's first commit creates the run, and its last ends it.
    has_caller: bool = False
    #: Someone waits for the outcome, so a temporary refusal fails the call instead of parking the run.
    is_awaited: bool = False
    #: No process has had the run before, so it has no steps.
    is_first_lease: bool = False
    input: Any = None
    #: For a direct call on /v1, its place in its conversation.
    turn: Turn | None = None
    #: What the executor needs beyond its version and input, fixed when the run was created.
    pinned: Any = None
    steps: dict[str, Step] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    replay_source: ReplaySource = field(default_factory=ReplaySource)
    #: A request has been sent under this lease.
    has_sent: bool = False
    #: The status that the run must go to, as last seen between commits.
    halt: str = ""
    #: Set once nobody wants the answers of the reads in flight.
    cancel_reads: asyncio.Event = field(default_factory=asyncio.Event)
    #: Set when something that a branch waits for may have come.
    is_due: asyncio.Event = field(default_factory=asyncio.Event)
    #: Takes a step's key. True if the executor has given up on that call, so it is not tried again.
    is_unwanted: Callable[[str], bool] = field(default=lambda _key: False)

    @property
    def run(self) -> Run:
        return self.lease.row

    @cached_property
    def has_new_input(self) -> bool:
        """Whether this run is a retry whose input differs from that of an earlier run in its chain."""
        return any(
            canonical(earlier) != canonical(self.input) for earlier in self.replay_source.inputs.values()
        )

    def open_steps(self, prefix: str = "") -> list[Step]:
        # Copied first, since branches add steps from other threads.
        steps = list(self.steps.values())
        return [
            one for one in steps if one.key.startswith(prefix) and not (one.has_ended or one._state.adding)
        ]

    def recorded(self, key: str, request_hash: str) -> Step | None:
        step = self.steps.get(key)
        if step is not None and step.request_hash != request_hash:
            raise SoitError(
                Code.JOURNAL_MISMATCH,
                f"Step {key} is not the call that was recorded under that key, so the run cannot go on "
                "safely. Start a new run.",
            )
        return step


_STEPS = CompiledQuery(
    lambda run_id: (
        Step.objects.filter(run_id=run_id, is_folded=False).select_related("tool_call").order_by("id")
    ),
    1,
)


def load_steps(journal: Journal) -> None:
    journal.steps = {step.key: step for step in _STEPS.all(journal.run.id)}


def load_content(journal: Journal) -> None:
    run = journal.run
    outputs = [step.output_digest for step in journal.steps.values()]
    _fill(journal, Contents([run], [run.input_digest, run.pinned_digest, *outputs]))


async def load_input(journal: Journal) -> None:
    """Like `load_content`, for a run with no steps. It needs no thread if the input is small."""
    run = journal.run
    await from_snapshots(_fill, journal, await Contents.two_of(run, run.input_digest, run.pinned_digest))


def _fill(journal: Journal, contents: Contents) -> None:
    run = journal.run
    journal.input = contents.value(run.id, run.input_digest)
    journal.pinned = contents.value(run.id, run.pinned_digest) if run.pinned_digest else None
    journal.outcomes = {
        key: outcome_of(step, contents) for key, step in journal.steps.items() if step.has_ended
    }
    journal.replay_source = replay_source.load(run)


def recorded_inputs(journal: Journal, also: Iterable[Step]) -> dict[str, Any]:
    """Returns stored inputs by step key: of open steps, of `also`, and of steps a retry has yet to reach."""
    earlier = (
        journal.replay_source.steps if journal.replay_source.is_retry and not journal.has_new_input else {}
    )
    steps = [
        *(one.step for key, one in earlier.items() if key not in journal.steps),
        *journal.open_steps(),
        *also,
    ]
    if not steps:
        return {}
    require_a_thread()
    runs = {step.run_id: journal.run if step.run_id == journal.run.id else step.run for step in steps}
    contents = Contents(runs.values(), [step.input_digest for step in steps])
    return {step.key: contents.value(step.run_id, step.input_digest) for step in steps if step.input_digest}
