"""Records a person's resolution of a call in doubt, and upstream replies that came too late."""

from collections.abc import Callable, Sequence
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.db import outages
from apps.core.drf.serializers import Prose, Strict, validated
from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.ledger.access.runs import hidden_run, within_reach
from apps.ledger.actions import control, threads
from apps.ledger.commit.commits import facts_of
from apps.ledger.journal import writes
from apps.ledger.models import LateAnswer, Resolution, Run, Step, ToolCall
from apps.ledger.outcomes import AttemptResult, Outcome
from apps.ledger.statuses import CUT_SHORT, Status
from apps.ledger.storage import content, run_files
from apps.ledger.storage.content import Contents
from apps.ledger.storage.run_files import File
from apps.outbox import services as outbox
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

Answer, State = Resolution.Answer, ToolCall.State

CONFIRMED = {
    "confirmed": True,
    "message": "A person confirmed that this call took effect. Its reply was lost.",
}

STATE_AFTER: dict[str, str] = {
    Answer.HAPPENED: State.SUCCEEDED,
    Answer.RESEND: State.RESEND,
    Answer.FAIL: State.FAILED,
}


class ResolveSerializer(Strict):
    outcome = serializers.ChoiceField(Answer.values)
    result = serializers.JSONField(
        required=False,
        allow_null=True,
        help_text="With `happened`, what the run gets. By default the late reply, or else a confirmation.",
    )
    note = Prose(max_length=2000, allow_blank=True, default="", help_text="It is kept with the resolution.")
    attempt = serializers.IntegerField(
        required=False,
        help_text="The `attempt_count` that you saw. If it was sent again since, this is refused.",
    )


def visible_calls(actor: Actor) -> QuerySet[ToolCall]:
    calls = ToolCall.objects.select_related("step", "run").filter(within_reach(actor, "run__"))
    return calls if (is_hidden := hidden_run(actor, "run__")) is None else calls.exclude(is_hidden)


def find_call(actor: Actor, call_id: str) -> ToolCall:
    if (call := visible_calls(actor).filter(id=call_id).first()) is None:
        raise not_found("tool call", call_id)
    return call


def in_tree_of(run_id: str) -> Q:
    """A filter for a run's tool calls, including its descendants' if it is a root run."""
    return Q(run__in=Run.objects.filter(Q(id=run_id) | Q(root_id=run_id)))


def open_in(actor: Actor, run: Run) -> QuerySet[ToolCall]:
    """The calls in doubt of a run and its descendants that the actor may see."""
    return visible_calls(actor).filter(id__in=writes.open_doubts(run).values("id")).order_by("id")


@transaction.atomic
def resolve(actor: Actor, call: ToolCall, data: Any, scrub: Callable[[Any], Any]) -> Resolution:
    """Records a person's answer for a call in doubt. Entry points call `ports.resolve` instead.

    A run that has ended stays as it is, and its retry acts on the answer.
    """
    actor.require(Action.INTERVENE)
    values = validated(ResolveSerializer, data)
    values |= {name: scrub(values[name]) for name in ("result", "note") if name in values}
    answer = values["outcome"]
    if answer != Answer.HAPPENED and values.get("result") is not None:
        raise Invalid({"result": "Only a call that happened has a result. Leave it out."})
    locked_runs = control.lock_with_ancestors(call.run)
    call.refresh_from_db(fields=["status", "attempt_count"])
    _require_open(call, values.get("attempt", call.attempt_count))
    if answer == Answer.RESEND and not _could_send_again(locked_runs):
        message = (
            "Its run has ended and cannot be retried, so nothing would send it. Answer happened or fail."
        )
        raise SoitError(Code.CONFLICT, message, {"field": "outcome"})
    resolution = Resolution(
        tool_call=call,
        attempt=call.attempt_count,
        outcome=answer,
        note=values["note"],
        resolved_by=actor.email,
    )
    if answer == Answer.HAPPENED:
        result = values["result"] if "result" in values else _best_known_result(call)
        resolution.digest = content.save(call.run, result, f"{call.step.key}-resolution")
    resolution.save(force_insert=True)
    call.status = STATE_AFTER[answer]
    call.save(update_fields=["status"])
    facts = {"outcome": answer, "tool": call.tool, "idempotency_key": call.idempotency_key}
    details = {
        "outcome": answer,
        "tool": call.tool,
        "attempt": call.attempt_count,
        "resolution_id": resolution.id,
    }
    audit.event(actor, "tool_call.resolved", call, details, run_id=call.run_id).save()
    outbox.publish(
        "tool_call.resolved",
        {**facts_of(call.run), **facts, "tool_call_id": call.id, "resolved_by": actor.email},
    )
    control.requeue(locked_runs)
    return resolution


def attach_late_answer(
    run: Run,
    call: ToolCall,
    attempt: int,
    attempt_result: AttemptResult,
    outcome: Outcome,
    files: Sequence[File] = (),
) -> None:
    """Stores a reply that came after its attempt was given up, for the person who resolves the call.

    It needs no lease and changes no status.
    """

    @transaction.atomic
    def attach() -> None:
        recorded = Step.objects.values_list("attempts", flat=True).get(id=call.step_id)[attempt - 1]
        is_known = recorded.get("outcome", AttemptResult.UNKNOWN) not in (
            AttemptResult.UNKNOWN,
            AttemptResult.HELD_OPEN,
        )
        if is_known or LateAnswer.objects.filter(tool_call=call, attempt=attempt).exists():
            return
        is_erased = Run.objects.select_for_update(no_key=True).get(id=run.id).erased_at
        digest = "" if is_erased else content.save(run, outcome.stored, f"late-reply-{attempt}")
        for row in () if is_erased else run_files.keep(run, files, outcome.stored):
            row.save(force_insert=True)
        LateAnswer.objects.create(tool_call=call, attempt=attempt, ending=attempt_result, digest=digest)
        details = {"attempt": attempt, "ending": attempt_result}
        audit.event(audit.SYSTEM, "tool_call.answered_late", call, details, run_id=run.id).save()

    outages.retry_during_outage(attach, outages.LONG_WAIT)


def _require_open(call: ToolCall, attempt: int) -> None:
    if call.status != State.IN_DOUBT:
        last = call.resolutions.last()
        why = f"{last.resolved_by} answered {last.outcome!r}" if last else f"its status is {call.status}"
        raise SoitError(Code.CONFLICT, f"This call is not in doubt: {why}.")
    if attempt != call.attempt_count:
        raise SoitError(
            Code.CONFLICT, "This call has been sent again since. Look at the remote system once more."
        )


def _could_send_again(locked_runs: list[Run]) -> bool:
    top = locked_runs[0]
    is_going_on = not (locked_runs[-1].has_ended or locked_runs[-1].halt in CUT_SHORT)
    is_stopped = top.halt in CUT_SHORT or (top.has_ended and top.status != Status.SUCCEEDED)
    return is_going_on or (is_stopped and not top.takes_from_the_record and threads.turn_after(top) is None)


def _best_known_result(call: ToolCall) -> Any:
    if (late := call.lateanswers.filter(ending=AttemptResult.SUCCEEDED).last()) is None:
        return CONFIRMED
    return Contents([call.run], [late.digest]).value(call.run_id, late.digest)
