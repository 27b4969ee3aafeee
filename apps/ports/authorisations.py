"""Judges a call that a program or a hook is about to run itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from django.db import IntegrityError

from apps.core.errors import Code, SoitError
from apps.core.loop import from_snapshots, in_database
from apps.ledger import conversations
from apps.ledger.access import rights
from apps.ledger.actions import handovers, reports
from apps.ledger.actions.handovers import LocalCall
from apps.ledger.labels import Labels
from apps.ledger.models import Effect, Handover, Run, ToolCall
from apps.ports import gates
from apps.ports.direct.requests import call_directly
from apps.ports.refusals import Refusal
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
    handover = Handover(call_id_digest=handovers.digest_of_call_id(local.call_id) if local.call_id else None)
    handover.report_within = local.report_within
    handover.wanted_claim = handovers.claim_of(actor, labels.idempotency_key)
    request = replace(request, handover=handover)
    may_call = actor.can(Action.RUN) or await from_snapshots(rights.may_call_any, actor)
    try:
        judged = await _claim(actor, request, labels, local) if may_call else None
        done = judged or await _judge(actor, request, labels, local, seconds=seconds)
    except IntegrityError:
        # Another request has just been authorised under this key.
        if (repeat := await in_database(_claimed_before, actor, labels.idempotency_key, local)) is None:
            raise
        done = repeat
    if done.is_repeat and done.call.status in reports.WITHOUT_AN_OUTCOME:
        try:
            await _rules_that_ask(actor, request, done.call)
        except Refusal as refusal:
            details = {**refusal.error.details, "gate": refusal.gate.value, "run_id": done.call.run_id}
            raise SoitError(refusal.error.code, refusal.error.message, details) from None
    return done


async def _judge(
    actor: Actor, request: Call, labels: Labels, local: LocalCall, *, seconds: float
) -> Authorisation:
    conversation = conversations.named(labels.thread)
    find = partial(handovers.awaiting_repeat, actor, local.ref, local.arguments, conversation=conversation)
    if labels.thread:
        await in_database(_distrust_waiting, actor, labels, find)
    request = replace(request, find_open=partial(in_database, find))
    done = await call_directly(actor, request, labels, approval_seconds=seconds)
    if done.outcome.error is not None:
        raise done.outcome.error
    call = await in_database(ToolCall.objects.select_related("run", "step").get, run=done.run_id)
    if not done.replayed:
        return Authorisation(call)
    if not labels.idempotency_key:
        raise SoitError(Code.CONFLICT, "An equal call has used this approval. Ask again.")
    return await in_database(_repeat_of, call)


def _distrust_waiting(actor: Actor, labels: Labels, find: Callable[[], Run | None]) -> None:
    run = _run_with(actor, labels.idempotency_key) if labels.idempotency_key else find()
    if run and run.conversation and not run.has_ended and conversations.is_untrusted(run.conversation):
        handovers.distrust(run)


def _run_with(actor: Actor, key: str) -> Run | None:
    return Run.objects.filter(principal_id=actor.user_id, idempotency_key=key).first()


async def _claim(actor: Actor, request: Call, labels: Labels, local: LocalCall) -> Authorisation | None:
    """Finds the call among those that were permitted in the conversation's model answers."""
    key = labels.idempotency_key
    if key and await in_database(_run_with, actor, key) is not None:
        return None
    if labels.thread and (not key or await in_database(handovers.claimed_with, actor, key) is None):
        for one in await in_database(handovers.claimable, actor, conversations.named(labels.thread), local):
            take = partial(handovers.take, one, handovers.claim_of(actor, key or one.id), local.report_within)
            if await _still_passes(actor, request, one.tool_call) and await in_database(take):
                return Authorisation(one.tool_call)
    return await in_database(_claimed_before, actor, key, local) if key else None


async def _still_passes(actor: Actor, request: Call, judged: ToolCall) -> bool:
    """The policy may have changed since the answer, and the call may have gained arguments."""
    try:
        asking = await _rules_that_ask(actor, request, judged)
    except Refusal:
        return False
    approved = set(judged.step.decisions["policy"]["wants_approval"])
    # Under another name, other rules ask about the same call.
    return asking <= approved or bool(approved and judged.tool != request.ref)


async def _rules_that_ask(actor: Actor, request: Call, judged: ToolCall) -> set[str]:
    judged.step.run = judged.run
    return await gates.rules_that_ask(judged.step, request, actor)


def _claimed_before(actor: Actor, key: str, local: LocalCall) -> Authorisation | None:
    if (earlier := handovers.claimed_with(actor, key)) is None:
        return None
    if earlier.tool not in local.refs_on_v1 or not (local.call_id or handovers.is_equal(earlier, local)):
        message = "This Idempotency-Key was used for a different request. Use a new key for a new request."
        raise SoitError(Code.IDEMPOTENCY_MISMATCH, message, {"field": "Idempotency-Key"})
    return _repeat_of(earlier)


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
