"""A run as one reader may see it, for both the API and the console."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from django.utils.functional import cached_property

from apps.agents.models import KIND as AGENT
from apps.core.data.redaction import redact
from apps.knowledge.search import citations
from apps.ledger.access import readings
from apps.ledger.access.runs import hidden_run, hides_prompts
from apps.ledger.access.withholding import withhold
from apps.ledger.actions import feedback
from apps.ledger.models import Artifact, CostEntry, Run, Step, StepType
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents, measured
from apps.ledger.storage.run_files import Reference
from apps.observe.runs import records, totals
from apps.observe.runs.approvals import ShownApproval, show_approvals
from apps.observe.runs.calls import ShownCall
from apps.observe.runs.contents import Reader
from apps.observe.runs.evidence import Item, evidence_of
from apps.observe.runs.reports import show_reports
from apps.tenancy.actors import Actor
from apps.tools.questions import Asked, asked_in


@dataclass(frozen=True)
class ShownStep:
    step: Step
    costs: list[CostEntry]
    #: The input and output before redaction. Use them to compare steps, and never show them.
    sides: dict[str, Any]
    artifacts: list[Artifact]
    tool_call: ShownCall | None

    @cached_property
    def input(self) -> Any:
        return redact(self.sides["input"])

    @cached_property
    def output(self) -> Any:
        return redact(self.sides["output"])

    @property
    def cost(self) -> str | None:
        return totals.total(self.costs)


@dataclass
class ShownRun:
    record: records.Record
    _reader: Reader
    _actor: Actor

    def __post_init__(self) -> None:
        if not self.content_visible:
            steps = self.record.steps
            sources = [step.source for step in steps if step.source is not None]
            withhold(
                self.run, *steps, *sources, *(step.tool_call for step in steps if hasattr(step, "tool_call"))
            )

    @property
    def run(self) -> Run:
        return self.record.run

    @property
    def content_visible(self) -> bool:
        return self._reader.contents is not None

    @cached_property
    def input(self) -> Any:
        return redact(self._reader.side(self.run, self.run, "input"))

    @cached_property
    def attachments(self) -> list[Reference] | None:
        if not (self.content_visible and self._reader.opens_artifacts) or self.run.erased_at:
            return None
        return self._reader.attachments(self.run)

    @cached_property
    def output(self) -> Any:
        if self.run.status != Status.SUCCEEDED:
            return None
        output = self._reader.side(self.run, self.run, "output")
        # An agent's answer is what its caller came for, so it is passed on as the model wrote it.
        is_an_answer = self.run.mode == AGENT or (isinstance(output, str) and not self.run.is_direct)
        return output if is_an_answer else redact(output)

    @cached_property
    def citations(self) -> list[dict[str, Any]] | None:
        if not (self.content_visible and self._reader.opens_artifacts):
            return None
        return list(redact(citations.gathered(self._actor, self.run, self.record.steps)))

    @cached_property
    def all_costs(self) -> list[CostEntry]:
        """The run's costs and its descendants'.

        For a child hidden from the reader, only amounts are given.
        """
        below = self.record.child_costs
        if below and (is_hidden := hidden_run(self._actor)) is not None:
            hidden = set(
                Run.objects.filter(is_hidden, id__in={cost.run_id for cost in below}).values_list(
                    "id", flat=True
                )
            )
            below = [_amount_only(cost) if cost.run_id in hidden else cost for cost in below]
        return [*self.record.costs, *below]

    @property
    def cost(self) -> str | None:
        return totals.total(self.all_costs)

    @property
    def tokens(self) -> int:
        return totals.usage_summary(self.record.costs)["total_tokens"]

    @property
    def cost_is_estimated(self) -> bool:
        return any(cost.estimated for cost in self.all_costs)

    @cached_property
    def evidence(self) -> list[Item]:
        return evidence_of(self.record)

    @cached_property
    def steps(self) -> list[ShownStep]:
        return self.show(self.record.steps)

    def show(self, steps: Sequence[Step]) -> list[ShownStep]:
        run, reader = self.run, Reader(self._reader.contents, opens_artifacts=False)
        costs = defaultdict(list)
        for cost in self.record.costs:
            costs[cost.step_id].append(cost)
        calls = {step.id: step.tool_call for step in steps if hasattr(step, "tool_call")}
        reports = (
            show_reports(self._actor, list(calls.values()), whole=False) if run.is_run_by_its_client else {}
        )
        shown_calls = {
            step_id: ShownCall(call, run, self._reader, reports.get(call.id))
            for step_id, call in calls.items()
        }
        # An agent's step stores no prompt, and a workflow's does.
        hidden = StepType.MODEL if run.mode == "workflow" and hides_prompts(self._actor, run) else None
        return [
            ShownStep(
                step,
                costs[step.id],
                {
                    "input": None if step.type == hidden else reader.side(run, step, "input"),
                    "output": reader.side(run, step, "output"),
                },
                [
                    found
                    for digest in (step.input_digest, step.output_digest)
                    if (found := reader.artifact(run, digest))
                ],
                shown_calls.get(step.id),
            )
            for step in steps
        ]

    @cached_property
    def approvals(self) -> list[ShownApproval]:
        return show_approvals(self._actor, list(self.run.approvals.prefetch_related("votes").order_by("id")))

    @cached_property
    def questions(self) -> list[Asked]:
        return asked_in(self._actor, self.run)

    @cached_property
    def feedback(self) -> list[dict[str, Any]]:
        """The latest feedback from each person."""
        return [
            {
                "id": row.id,
                "rating": row.rating,
                "comment": redact(row.comment) if self.content_visible else None,
                "by": row.author,
                "is_own": row.author_id == self._actor.user_id,
                "created_at": row.created_at,
            }
            for row in feedback.latest_ratings().filter(run=self.run).order_by("id")
        ]

    @property
    def own_rating(self) -> int | None:
        return next((one["rating"] for one in self.feedback if one["is_own"]), None)

    @property
    def findings(self) -> list[dict[str, Any]]:
        return [{"step": step.key, **found} for step in self.record.steps for found in step.findings]

    @property
    def artifacts(self) -> list[Artifact]:
        payloads = self.run.artifacts.exclude(content_type=Artifact.KEPT_FILE).order_by("id")
        return [measured(self.run, artifact) for artifact in payloads]

    @cached_property
    def usage_summary(self) -> dict[str, int]:
        return totals.usage_summary(self.all_costs)

    @property
    def all_tokens(self) -> dict[str, int]:
        return totals.tokens_of(self.all_costs)

    @cached_property
    def charge_summary(self) -> dict[str, Any]:
        return totals.charge_summary(self.all_costs)


def _amount_only(cost: CostEntry) -> CostEntry:
    cost = copy(cost)
    cost.source, cost.quantities, cost.price = "restricted", {}, None
    return cost


def show_run(actor: Actor, run: Run) -> ShownRun:
    if run.is_fresh and not run.is_withheld:
        digests = [run.input_digest, run.pinned_digest]
        own = Contents([run], rows=run.fresh_contents)
        stored = {
            one: artifact.path if (row := own.row(run.id, one)) and (artifact := row.artifact) else None
            for one in digests
        }
        record = records.Record(run, stored=stored, events=run.event_count, last_event=run.event_count)
        return ShownRun(record, Reader(own, opens_artifacts=True), actor)
    contents = Contents([run]) if readings.opened(actor, [run], readings.Via.RUN) else None
    return ShownRun(records.load([run])[0], Reader(contents, opens_artifacts=True), actor)


def show_runs(actor: Actor, runs: Sequence[Run], *, opens_artifacts: bool = False) -> list[ShownRun]:
    """Prepares runs for a list. It fetches each run's own input and output, and not its steps'."""
    readable = set(readings.opened(actor, runs, readings.Via.RUN if opens_artifacts else readings.Via.LIST))
    contents = Contents(
        readable, [digest for run in readable for digest in (run.input_digest, run.output_digest)]
    )
    return [
        ShownRun(
            record,
            Reader(contents if record.run in readable else None, opens_artifacts),
            actor,
        )
        for record in records.load(runs)
    ]
