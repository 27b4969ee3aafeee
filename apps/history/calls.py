"""Reads admitted tool calls from the ledger, with what has become of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

from apps.core.data.documents import read_loosely
from apps.history.scopes import judged_at
from apps.ledger.models import Report, Resolution, Run, Step, StepType, ToolCall
from apps.ledger.statuses import Status
from apps.ledger.storage import content
from apps.ledger.storage.content import Contents
from apps.llm.reported_results import result_in_request
from apps.policy.past import EarlierCall
from apps.tools.mcp.results import apart_from_meta

State = ToolCall.State

_UNSENT = (State.DRY_RUN, State.REPLAYED)
_FINAL = (State.SUCCEEDED, State.FAILED)


@dataclass(frozen=True)
class AdmittedCall:
    call: EarlierCall
    #: False if a sandbox or a recording answered it.
    was_sent: bool
    is_handed_over: bool
    #: When its outcome became known, if it has.
    known_at: datetime | None = None

    def as_of(self, time: datetime | None) -> EarlierCall:
        if time is None or self.known_at is None or self.known_at < time:
            return self.call
        status = State.UNREPORTED if self.is_handed_over else State.SENT
        return replace(self.call, status=status.value, result=None)


def admitted_in(run_ids: Sequence[str]) -> QuerySet[ToolCall]:
    """A step that a retry or a replay inherits has passed no gate, and is not a call of its own."""
    has_passed = Q(status__in=_UNSENT, step__decisions__has_key="policy", step__refused_at="")
    return ToolCall.objects.filter(
        Q(attempt_count__gt=0) | has_passed, run__in=run_ids, step__type=StepType.TOOL
    )


def is_final(status: str) -> bool:
    return status in (*_FINAL, *_UNSENT)


def outcome_records(calls: Sequence[ToolCall]) -> dict[str, Report | Resolution]:
    """By the call's id, the records of outcomes that came after their steps had stopped."""
    final = [call for call in calls if call.status in _FINAL]
    handed_over = [call for call in final if "handed_over" in call.step.decisions]
    doubted = [call for call in final if "handed_over" in call.step.decisions or not call.step.has_ended]
    reports = list(Report.objects.filter(tool_call__in=handed_over))
    unreported = [call for call in doubted if call.id not in {report.tool_call_id for report in reports}]
    found: list[Report | Resolution] = [*Resolution.objects.filter(tool_call__in=unreported), *reports]
    return {record.tool_call_id: record for record in found}


def read_call(call: ToolCall, record: Report | Resolution | None, contents: Contents) -> AdmittedCall:
    step, status = call.step, str(call.status)
    if status in _UNSENT:
        status = State.SUCCEEDED.value if step.status == Status.SUCCEEDED else State.FAILED.value
    arguments, at = contents.value(step.run_id, step.input_digest), judged_at(step)
    assert at is not None
    result = _result_of(step, record, contents) if status == State.SUCCEEDED else None
    earlier = EarlierCall(
        tool=str(call.tool),
        args=_for_cel(arguments) if isinstance(arguments, dict) else {},
        effect=str(call.effect),
        status=status,
        result=_for_cel(apart_from_meta(result)[0]),
        approved="approval" in step.decisions,
        at=at,
    )
    known_at = (record.created_at if record else step.ended_at) if status in _FINAL else None
    return AdmittedCall(earlier, call.status not in _UNSENT, "handed_over" in step.decisions, known_at)


def _result_of(step: Step, record: Report | Resolution | None, contents: Contents) -> Any:
    if record is None:
        is_its_own = step.output_digest and "handed_over" not in step.decisions
        return contents.value(step.run_id, step.output_digest) if is_its_own else None
    if record.digest:
        return contents.value(step.run_id, record.digest)
    if not (isinstance(record, Report) and record.request_run_id):
        return None
    request = Run.objects.filter(id=record.request_run_id).first()
    text = (
        result_in_request(request, record, Contents([request], [request.input_digest])) if request else None
    )
    if text is None:
        raise content.missing(request or step.run)
    return read_loosely(text)


def _for_cel(value: Any) -> Any:
    """One whole number of over 64 bits would make CEL refuse the whole history."""
    if isinstance(value, dict):
        return {name: _for_cel(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_for_cel, value))
    if type(value) is int and abs(value) >= 2**63:
        return float(value) if abs(value) < 10**308 else str(value)
    return value
