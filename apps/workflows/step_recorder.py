"""Records the steps that make no call. They are buffered, and committed together before the next call."""

from collections.abc import Callable
from functools import partial
from typing import Any

from apps.core.loop import in_database
from apps.ledger.commit.commits import Commit
from apps.ledger.journal.journal import Journal
from apps.ledger.journal.local_steps import begin, draft_step, end
from apps.ledger.journal.replay_source import Recorded
from apps.ledger.models import Origin, Step
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import Status
from apps.workflows.graphs import Node
from apps.workflows.walk import BATCH, Loop, Visit

_IDS_IN_A_QUERY = 500


class Recorder:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._pending: list[Callable[[Commit], None]] = []

    def __len__(self) -> int:
        return len(self._pending)

    async def flush(self) -> None:
        if pending := self._pending:
            self._pending = []
            await in_database(self._commit, pending)

    def note(self, key: str, target: str, read: Any, outcome: Outcome) -> Step:
        """Buffers a step that begins and ends at once."""
        step = self._add(key, target, read, is_skipped=outcome.skipped)

        def write(commit: Commit) -> None:
            if outcome.skipped:
                commit.move(step, Status.SKIPPED)
            else:
                end(commit, step, outcome)
            commit.set(step, ended_at=step.created_at)

        self._pending.append(write)
        return step

    def begin_loop(self, visit: Visit, items: list[Any]) -> Outcome | None:
        """Begins a loop's step. Returns its outcome if the whole loop is reused from the source run."""
        if visit.key in self._journal.steps:
            return None
        if (outcome := self._taken_whole(visit.key, visit.node, items)) is None:
            step = self._add(visit.key, visit.node.target, items)
            self._pending.append(lambda commit: commit.move(step, Status.RUNNING))
        return outcome

    def end_loop(self, loop: Loop, outcome: Outcome) -> None:
        step = self._journal.steps[loop.visit.key]
        self._pending.append(partial(end, step=step, outcome=outcome))
        # A failed loop may still have steps to close.
        self._fold(step, (f"{step.key}/",) if outcome.error is None else ())

    def batch(self, loop: Loop, first: int) -> list[Any] | None:
        key, items = _batch_key(loop, first), loop.items[first : first + BATCH]
        outcome = self._journal.outcomes.get(key) or self._taken_whole(key, loop.visit.node, items)
        return None if outcome is None else list(outcome.result)

    def end_batch(self, loop: Loop, first: int, results: list[Any]) -> None:
        items, visit = loop.items[first : first + BATCH], loop.visit
        step = self.note(_batch_key(loop, first), visit.node.target, items, Outcome(results))
        self._fold(step, tuple(f"{visit.key}/{index}/" for index in range(first, first + BATCH)))

    def _add(self, key: str, target: str, request: Any, *, is_skipped: bool = False) -> Step:
        self._journal.steps[key] = step = draft_step(self._journal, key, target, request)
        self._pending.append(lambda commit: commit.add(step) if is_skipped else begin(commit, step, request))
        return step

    def _taken_whole(self, key: str, node: Node, items: list[Any]) -> Outcome | None:
        replay_source, target = self._journal.replay_source, node.target
        if self._journal.has_new_input or (
            self._journal.run.origin == Origin.LIVE and node.holds_an_approval
        ):
            return None
        recorded: Recorded | None = replay_source.inherited(key, target, items)
        # A source run that itself reused the loop has none of the steps inside it.
        if self._journal.run.origin == Origin.RECORDED and not replay_source.difference(key, target, items):
            recorded = recorded or (
                replay_source.steps[key] if replay_source.steps[key].step.source_id else None
            )
        if recorded is None or recorded.outcome is None:
            return None
        step = self.note(key, target, items, recorded.outcome)
        step.source = recorded.original
        self._pending.append(lambda commit: commit.taint(recorded.original))
        return recorded.outcome

    def _fold(self, step: Step, prefixes: tuple[str, ...]) -> None:
        """Marks the steps under `prefixes` as folded into `step`, so that resuming does not read them."""
        journal = self._journal
        keys = [key for key in list(journal.steps) if key.startswith(prefixes)]
        ids = [journal.steps.pop(key).id for key in keys]
        for key in keys:
            journal.outcomes.pop(key, None)

        def write(commit: Commit) -> None:
            # A run that reuses this step does not see the folded steps that brought untrusted text in.
            commit.set_decisions(step, {"untrusted": True} if journal.run.untrusted else {})
            for first in range(0, len(ids), _IDS_IN_A_QUERY):
                inner = Step.objects.filter(id__in=ids[first : first + _IDS_IN_A_QUERY])
                commit.in_transaction_hooks.append(partial(inner.update, is_folded=True))

        self._pending.append(write)

    def _commit(self, pending: list[Callable[[Commit], None]]) -> None:
        commit = Commit(self._journal.run)
        for write in pending:
            write(commit)
        commit.apply()


def _batch_key(loop: Loop, first: int) -> str:
    return f"{loop.visit.key}/{first}-{first + BATCH - 1}"
