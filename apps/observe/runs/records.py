"""Loads everything that the ledger has about some runs, in a fixed number of queries."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from django.db.models import Count, Max

from apps.audit.models import AuditEvent
from apps.knowledge.search import citations
from apps.ledger.models import Content, CostEntry, Run, RunEvent, Step, ToolCall
from apps.ledger.storage import content


@dataclass
class Record:
    run: Run
    steps: list[Step] = field(default_factory=list)
    costs: list[CostEntry] = field(default_factory=list)
    #: The costs of its children, at any depth.
    child_costs: list[CostEntry] = field(default_factory=list)
    #: The ids of its calls in doubt, and of its children's.
    doubt_ids: list[str] = field(default_factory=list)
    child_ids: set[str] = field(default_factory=set)
    #: The action and the object's id of each audit event.
    audited: set[tuple[str, str]] = field(default_factory=set)
    #: Each digest that has content, with its artifact's path if it has one.
    stored: dict[str, str | None] = field(default_factory=dict)
    #: For each step with search results, by key: its numbers of passages and citations, or None if
    #: unrecorded.
    searches: dict[str, tuple[int, int] | None] = field(default_factory=dict)
    events: int = 0
    last_event: int = 0


def load(runs: Sequence[Run]) -> list[Record]:
    records = {run.id: Record(run, events=run.implied_events, last_event=run.implied_events) for run in runs}
    of_these = {"run_id__in": list(records)}
    for step in Step.objects.filter(**of_these).select_related("tool_call", "source").order_by("id"):
        records[step.run_id].steps.append(step)
        if hasattr(step, "tool_call") and step.tool_call.status == ToolCall.State.IN_DOUBT:
            records[step.run_id].doubt_ids.append(step.tool_call.id)
    for cost in CostEntry.objects.filter(**of_these).order_by("step_id", "attempt"):
        records[cost.run_id].costs.append(cost)
    for run_id, action, object_id in AuditEvent.objects.filter(**of_these).values_list(
        "run_id", "action", "object_id"
    ):
        records[run_id].audited.add((action, object_id))
    for run_id, digest, path in Content.objects.filter(**of_these).values_list(
        "run_id", "digest", "artifact__path"
    ):
        records[run_id].stored[digest] = path
    for run in runs:
        records[run.id].stored |= dict.fromkeys(kept.digest for kept in content.in_summaries(run))
    for row in (
        RunEvent.objects.filter(**of_these).values("run_id").annotate(count=Count("id"), last=Max("number"))
    ):
        records[row["run_id"]].events += row["count"]
        records[row["run_id"]].last_event = row["last"]
    _add_descendants(records)
    _add_searches(records)
    return list(records.values())


def _add_searches(records: dict[str, Record]) -> None:
    searches = {run_id: citations.searches_in(one.run, one.steps) for run_id, one in records.items()}
    counts = citations.counts_of({search_id for found in searches.values() for search_id in found.values()})
    for run_id, found in searches.items():
        records[run_id].searches = {key: counts.get(search_id) for key, search_id in found.items()}


def _add_descendants(records: dict[str, Record]) -> None:
    ancestors = {run_id: [record] for run_id, record in records.items()}
    while children := list(Run.objects.filter(parent_id__in=list(ancestors)).values_list("id", "parent_id")):
        for child_id, parent_id in children:
            if parent_id in records:
                records[parent_id].child_ids.add(child_id)
        ancestors = {child_id: ancestors[parent_id] for child_id, parent_id in children}
        for cost in CostEntry.objects.filter(run_id__in=list(ancestors)):
            for record in ancestors[cost.run_id]:
                record.child_costs.append(cost)
        for call in ToolCall.objects.filter(run_id__in=list(ancestors), status=ToolCall.State.IN_DOUBT):
            for record in ancestors[call.run_id]:
                record.doubt_ids.append(call.id)
