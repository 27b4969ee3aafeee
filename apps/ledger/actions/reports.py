"""Records what a program says came of a call that it ran, and doubts a write with no report."""

from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.db.models.functions import Now
from rest_framework import serializers

from apps.audit import services as audit
from apps.audit.models import Outcome as AuditOutcome
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Code, SoitError
from apps.core.scope import in_workspace, unscoped
from apps.ledger.access import rights
from apps.ledger.commit.commits import facts_of
from apps.ledger.models import Handover, Report, Run, ToolCall
from apps.ledger.storage import content
from apps.outbox import services as outbox
from apps.tenancy.actors import Actor

State = ToolCall.State

#: The statuses of a call that was handed over, while nothing is known of its outcome.
WITHOUT_AN_OUTCOME = (State.UNREPORTED, State.SENT, State.IN_DOUBT)
_BATCH = 200


class ReportSerializer(Strict):
    status = serializers.ChoiceField([State.SUCCEEDED.value, State.FAILED.value])
    result = serializers.JSONField(
        default=None, allow_null=True, help_text="What the tool returned, or else what went wrong."
    )


@transaction.atomic
def report(actor: Actor, call: ToolCall, data: Any, scrub: Callable[[Any], Any]) -> None:
    """Entry points call `ports.report` instead. A repeat of a report changes nothing."""
    rights.require_to_call_any(actor)
    values = validated(ReportSerializer, data)
    if call.run.principal_id != actor.user_id:
        raise SoitError(Code.FORBIDDEN, "Only the caller that was allowed to run this call can report on it.")
    run = Run.objects.select_for_update(no_key=True).get(id=call.run_id)
    call = ToolCall.objects.select_for_update(no_key=True).get(id=call.id)
    if not call.handovers.filter(is_permitted=True).exists():
        raise SoitError(
            Code.CONFLICT, f"This call was not handed to its client: its status is {call.status}."
        )
    if call.status not in WITHOUT_AN_OUTCOME:
        if call.status != values["status"]:
            raise SoitError(Code.CONFLICT, f"This call is already recorded as {call.status}.")
        return
    digest = "" if run.erased_at else content.save(run, scrub(values["result"]), "report")
    Report.objects.create(tool_call=call, attempt=1, status=values["status"], digest=digest)
    ToolCall.objects.filter(id=call.id).update(status=values["status"])
    call.handovers.update(report_by=None)
    if call.status == State.IN_DOUBT:
        audit.event(
            actor, "tool_call.answered_late", call, {"ending": values["status"]}, run_id=run.id
        ).save()


@transaction.atomic
def doubt(call: ToolCall) -> None:
    """Marks a write as in doubt, if its report is still awaited."""
    is_news = ToolCall.objects.filter(id=call.id, status=State.SENT).update(status=State.IN_DOUBT)
    call.handovers.update(report_by=None)
    if is_news:
        details = {"status": State.IN_DOUBT.value, "effect": call.effect}
        audit.event(
            audit.SYSTEM, "tool.called", call.step, details, outcome=AuditOutcome.IN_DOUBT, run_id=call.run_id
        ).save()
        facts = {"tool_call_id": call.id, "tool": call.tool, "idempotency_key": call.idempotency_key}
        outbox.publish("tool_call.in_doubt", {**facts_of(call.run), **facts})


def doubt_overdue() -> None:
    """The clock's job."""
    with unscoped():
        overdue = Handover.objects.filter(report_by__lte=Now()).select_related("tool_call")
        calls = [handover.tool_call for handover in overdue[:_BATCH]]
    for call in calls:
        with in_workspace(call.workspace_id):
            doubt(call)
