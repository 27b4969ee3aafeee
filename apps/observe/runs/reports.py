"""Reads what a client reported of a tool call that it ran."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apps.core.data import cache_marks
from apps.core.data.redaction import redact, summarise
from apps.core.errors import SoitError
from apps.core.limits import MAX_SUMMARY_BYTES
from apps.ledger.access.runs import may_read_content
from apps.ledger.models import Report, Run, ToolCall
from apps.ledger.storage import content, outlines
from apps.ledger.storage.content import Contents
from apps.llm.protocols import protocol_of
from apps.llm.response_fields import object_of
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
    readable = [run for run in (*runs.values(), *requests.values()) if may_read_content(actor, run)]
    digests = [*(row.digest for row in rows), *(run.input_digest for run in requests.values())]
    contents, readable_ids = Contents(readable, digests), {run.id for run in readable if not run.erased_at}

    def result_of(row: Report) -> Any:
        run, request = runs[row.tool_call_id], requests.get(row.request_run_id)
        if run.id not in readable_ids:
            return None
        if row.digest:
            return Reader(contents, whole).value(run, row.digest)
        text = _result_in(request, row, contents) if request and request.id in readable_ids else None
        return summarise(text) if text and not whole and len(text) > MAX_SUMMARY_BYTES else text

    return {row.tool_call_id: ShownReport(row, redact(result_of(row))) for row in rows}


def _result_in(request: Run, row: Report, contents: Contents) -> str | None:
    """Reads only the one message, since a request may have a long history."""
    if (stored := contents.row(request.id, request.input_digest)) is None:
        return None
    try:
        outline = content.read_stored(request, stored)
    except SoitError:
        return None
    part = outlines.part_from(outline, request.conversation_id or "", row.part)
    if part is None or (protocol := protocol_of(outline["envelope"])) is None:
        return None
    return protocol.view(object_of(cache_marks.as_message(part))).tool_results[row.position].text
