"""Judges a call that a program or a hook is about to run itself."""

from dataclasses import dataclass, replace
from functools import partial

from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.ledger import conversations
from apps.ledger.actions import handovers, reports
from apps.ledger.actions.handovers import LocalCall
from apps.ledger.labels import Labels
from apps.ledger.models import Effect, Handover, Run, ToolCall
from apps.ports.direct import call_directly
from apps.ports.targets import Call
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

State = ToolCall.State


@dataclass(frozen=True)
class Authorisation:
    call: ToolCall
    #: Its idempotency key was used before. If the call has an outcome by now, it must not be run again.
    is_repeat: bool = False


async def authorise(
    actor: Actor, request: Call, labels: Labels, local: LocalCall, *, seconds: float
) -> Authorisation:
    """Raises if the call is refused, or still waits for approval after `seconds`."""
    may_be_judged = labels.thread and actor.can(Action.RUN)
    if may_be_judged and (judged := await in_database(_already_judged, actor, labels, local)):
        return judged
    handover = Handover(call_id_digest=handovers.digest_of_call_id(local.call_id) if local.call_id else None)
    handover.report_within = local.report_within
    conversation = conversations.named(labels.thread)
    find = partial(handovers.awaiting_repeat, actor, local.ref, local.arguments, conversation=conversation)
    request = replace(request, handover=handover, find_open=partial(in_database, find))
    done = await call_directly(actor, request, labels, approval_seconds=seconds)
    if done.outcome.error is not None:
        raise done.outcome.error
    call = await in_database(ToolCall.objects.select_related("run", "step").get, run=done.run_id)
    if not done.replayed:
        return Authorisation(call)
    if not labels.idempotency_key:
        raise SoitError(Code.CONFLICT, "An equal call has used this approval. Ask again.")
    return await in_database(_repeat_of, call)


def _already_judged(actor: Actor, labels: Labels, local: LocalCall) -> Authorisation | None:
    """Finds the call among those that were permitted in the conversation's model answers."""
    key = labels.idempotency_key
    if earlier := handovers.claimed_with(actor, key):
        if not (local.call_id or handovers.is_equal(earlier, local)):
            message = (
                "This Idempotency-Key was used for a different request. Use a new key for a new request."
            )
            raise SoitError(Code.IDEMPOTENCY_MISMATCH, message, {"field": "Idempotency-Key"})
        return _repeat_of(earlier)
    if key and Run.objects.filter(principal_id=actor.user_id, idempotency_key=key).exists():
        return None
    call = handovers.claim(actor, conversations.named(labels.thread), local, key=key)
    return None if call is None else Authorisation(call)


def _repeat_of(call: ToolCall) -> Authorisation:
    if call.effect != Effect.WRITE or call.status not in reports.WITHOUT_AN_OUTCOME:
        return Authorisation(call, is_repeat=True)
    details = {"run_id": call.run_id, "tool_call_id": call.id}
    if call.status == State.UNREPORTED:
        raise SoitError(
            Code.CONFLICT, "This write has been authorised already, so it may have happened.", details
        )
    reports.doubt(call)
    message = (
        f"{call.tool} was authorised under this key and never reported, so it may have happened. "
        "Do not repeat it. Report its outcome, or have an owner or admin answer for it."
    )
    raise SoitError(Code.TOOL_CALL_IN_DOUBT, message, details)
