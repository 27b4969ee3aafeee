"""One call's past, as the ledger has it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.utils.functional import cached_property

from apps.core.db.locks import lock_names
from apps.core.errors import SoitError
from apps.core.loop import require_a_thread
from apps.history import cache, scopes
from apps.history.calls import AdmittedCall, admitted_in
from apps.history.passages import Passage
from apps.history.provenance import Trace, Tracer
from apps.history.scopes import Span, in_batches
from apps.ledger.models import Step
from apps.policy.past import EarlierCall, Provenance, Question, Unavailable
from apps.tenancy.models import Workspace
from apps.tools.client import names
from apps.tools.client.settings import settings_of

#: How many summaries and notes a value is followed back through.
MAX_DEPTH = 10


@dataclass(frozen=True)
class _Seen:
    """A record as it was after an update, up to the end of a span."""

    span: Span
    #: The ids of the top runs in whose trees nothing more can happen.
    closed: frozenset[str]
    calls: dict[str, AdmittedCall]
    passages: list[Passage] | None


class LedgerPast:
    def __init__(self, question: Question, depth: int = 0) -> None:
        self._question, self._depth = question, depth
        self._seen: list[_Seen] = []
        #: What `calls` first gave its answer from, in the call's own scope.
        self._basis: _Seen | None = None
        self._elsewhere: dict[str, LedgerPast | None] = {}

    def calls(self) -> list[EarlierCall]:
        question = self._question
        own = question.step.id if question.step else ""
        denied = question.backtesting.denied if question.backtesting else ()
        is_sandbox = (question.step.run if question.step else question.run).sandbox
        found = [
            admitted.as_of(seen.span.until)
            for seen in self._look(with_passages=False)
            for step_id, admitted in seen.calls.items()
            if step_id != own and step_id not in denied and (admitted.was_sent or is_sandbox)
        ]
        self._basis = self._basis or self._seen[-1]
        return sorted(found, key=lambda call: call.at)

    def provenance_of(self, value: Any) -> Provenance:
        return self._tracer.provenance_of(value)

    def trace(self, value: Any) -> Trace:
        """For a value that is not a list or an object."""
        return self._tracer.trace(value)

    def lock_if_current(self, is_counted: Callable[[str], bool]) -> bool:
        if (seen := self._basis) is None or seen.span.until is not None:
            return True
        lock_names([f"history of {seen.span.scope.id}"])
        try:
            _, trees = seen.span.scope.trees(seen.closed)
        except Unavailable:
            return False
        known = {*seen.calls, self._question.step.id if self._question.step else ""}
        admitted = (
            one for ids in in_batches(trees) for one in admitted_in(ids).values_list("step_id", "tool")
        )
        return not any(step_id not in known and is_counted(tool) for step_id, tool in admitted)

    @cached_property
    def _tracer(self) -> Tracer:
        passages = [one for seen in self._look(with_passages=True) for one in seen.passages or ()]
        return Tracer(passages, self._is_trusted, self._trace_elsewhere)

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace.objects.get(id=self._question.run.workspace_id)

    def _is_trusted(self, client_tool: str) -> bool:
        return bool(client_tool) and not settings_of(self._workspace, names.usable(client_tool)).untrusted

    def _trace_elsewhere(self, value: Any, step_id: str) -> Trace | None:
        if step_id not in self._elsewhere and self._depth < MAX_DEPTH:
            step = Step.objects.filter(id=step_id).select_related("run").first()
            self._elsewhere[step_id] = LedgerPast(Question(step.run, step), self._depth + 1) if step else None
        if (earlier := self._elsewhere.get(step_id)) is not None:
            with suppress(Unavailable):
                return earlier.trace(value)
        return None

    def _look(self, *, with_passages: bool) -> list[_Seen]:
        require_a_thread()
        if self._seen and (self._seen[0].passages is not None or not with_passages):
            return self._seen
        step, until = self._question.step, self._question.until
        run = step.run if step else self._question.run
        spans = scopes.spans_of(run, until or (scopes.judged_at(step) if step else None))
        self._seen = [self._read(span, with_passages=with_passages) for span in spans]
        return self._seen

    def _read(self, span: Span, *, with_passages: bool) -> _Seen:
        record, backtesting = (
            cache.record_of(span.scope, with_passages=with_passages),
            self._question.backtesting,
        )
        with record.lock:
            if backtesting is None or record.id not in backtesting.read:
                try:
                    record.update()
                except SoitError as error:
                    raise scopes.unreadable(error) from None
                cache.trim()
            if backtesting is not None:
                backtesting.read.add(record.id)
            calls = {step_id: one for step_id, one in record.calls.items() if span.has(one.call.at)}
            passages = [one for one in record.passages if span.has(one.at)] if record.with_passages else None
            return _Seen(span, frozenset(record.closed), calls, passages)
