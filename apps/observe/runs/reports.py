"""Reads what a client reported of a tool call that it ran."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apps.core.data.redaction import redact, summarise
from apps.core.limits import MAX_SUMMARY_BYTES
from apps.ledger.access import readings
from apps.ledger.models import Report, Run, ToolCall
from apps.ledger.storage.content import Contents
from apps.llm.reported_results import results_in_requests
from apps.observe.runs.contents import Reader
from apps.tenancy.actors import Actor


@dataclass(frozen=True)
class ShownReport:
    row: Report
    #: None if the reader may not see it, or it has been erased.
    result: Any


def show_reports(actor: Actor, calls: Sequence[ToolCall], *, whole: bool) -> dict[str, ShownReport]:
    """By the call's id. A large result is replaced by its summary unless `whole` is true."""
    runs = {call.id: call.run for call in calls if call.run.is_run_by_its_client}
    if not runs or not (rows := list(Report.objects.filter(tool_call__in=list(runs)))):
        return {}
    requests = Run.objects.in_bulk([row.request_run_id for row in rows if row.request_run_id])
    readable = readings.opened(actor, [*runs.values(), *requests.values()], readings.Via.TOOL_CALL)
    digests = [*(row.digest for row in rows), *(run.input_digest for run in requests.values())]
    contents, readable_ids = Contents(readable, digests), {run.id for run in readable if not run.erased_at}
    texts = results_in_requests(
        [(requests[row.request_run_id], row) for row in rows if row.request_run_id in readable_ids], contents
    )

    def result_of(row: Report) -> Any:
        run = runs[row.tool_call_id]
        if run.id not in readable_ids:
            return None
        if row.digest:
            return Reader(contents, whole).value(run, row.digest)
        text = texts.get(row.id)
        return summarise(text) if text and not whole and len(text) > MAX_SUMMARY_BYTES else text

    return {row.tool_call_id: ShownReport(row, redact(result_of(row))) for row in rows}
