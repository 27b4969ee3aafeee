"""The path of a governed call, with its retries and fallbacks."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from apps.core import loop
from apps.core.data.parts import Parts
from apps.core.data.text import clip
from apps.core.db.leases import LeaseLost
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.ledger.actions import questions
from apps.ledger.charges import Charge
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.journal.handover_recorder import HandoverRecorder
from apps.ledger.journal.journal import Journal, Suspended
from apps.ledger.models import Effect, Origin, Step, StepType
from apps.ledger.outcomes import HANDED_OVER, AttemptResult, Outcome
from apps.ledger.statuses import CUT_SHORT, Halted, Status
from apps.ledger.storage.content import fingerprint
from apps.ledger.worker import finish
from apps.policy import budgets
from apps.policy.deferrals import Deferral
from apps.ports import admission, gates, retries, sandbox, telemetry
from apps.ports.admission import Admitted
from apps.ports.attempts import attach_late, must_cut, send
from apps.ports.clearance import Outdated
from apps.ports.refusals import Refusal
from apps.ports.routing import Routing
from apps.ports.targets import Asking, Call, Failure, Reply, Target
from apps.tenancy.actors import Actor

MAX_ROUNDS = 10


async def call(journal: Journal, request: Call, *, actor: Actor | None = None) -> Outcome:
    """Makes a governed call: checks the journal, passes the gates, then admits, sends and settles.

    A refusal or a failure is returned as an outcome. Raises `Suspended` if the run must wait. An entry point
    passes the `actor` that it has just authenticated, which saves the first attempt a read.
    """
    if request.parts is None and request.type == StepType.MODEL and "messages" in request.arguments:
        key = f"{journal.run.workspace_id} {journal.run.principal_id}".encode()
        request = replace(
            request, parts=await loop.offload_if_huge(request.arguments, Parts, request.arguments, key)
        )
    outcome = await _call_one(
        journal, replace(request, later_fallbacks=request.fallbacks) if request.fallbacks else request, actor
    )
    for number, ref in enumerate(request.fallbacks if retries.falls_back(outcome) else (), 1):
        if request.response_started:
            break
        stand_in = replace(
            request,
            key=f"{request.key}/fallback-{number}",
            ref=ref,
            is_fallback=True,
            later_fallbacks=request.fallbacks[number:],
        )
        other = await _call_one(journal, stand_in, None)
        if other.error is None:
            return other
        # The caller is told why its own target failed, unless a shorter request could still be answered.
        is_telling = other.error.code is Code.CONTEXT_EXCEEDED or request.response_started
        outcome = other if is_telling else outcome
    if journal.has_caller and not journal.run.has_ended:
        await in_database(finish.finish, journal, outcome)
    return outcome


async def _call_one(journal: Journal, request: Call, actor: Actor | None) -> Outcome:
    run, identity = journal.run, (request.key, request.ref, request.arguments)
    if run._state.adding:
        # A direct call's run has just been made from this very request.
        request_hash = run.request_hash
    else:
        request_hash = await loop.offload_unless(
            request.is_quick, fingerprint, run, [request.ref, request.arguments]
        )
    step = journal.recorded(request.key, request_hash) or Step(
        run=run,
        key=request.key,
        type=request.type,
        target=clip(request.ref, 254),
        request_hash=request_hash,
        is_quiet=request.is_quiet,
    )
    recorder = (
        HandoverRecorder(journal, step, request.arguments, request.handover)
        if request.handover
        else CallRecorder(
            journal, step, request.arguments if request.record_as is None else request.record_as
        )
    )
    recorder.has_fallbacks = bool(request.fallbacks)
    recorder.inherited_key = journal.replay_source.idempotency_key(*identity) or request.idempotency_key
    if request.key in journal.outcomes:
        outcome = journal.outcomes[request.key]
    elif step.status == Status.PAUSED:
        raise recorder.suspension()
    elif recorded := journal.replay_source.inherited(*identity):
        outcome = await in_database(recorder.replay_from, recorded)
    else:
        routing = Routing(recorder, request)
        try:
            outcome = await _make(recorder, routing, actor)
        finally:
            await routing.release()
    return journal.replay_source.confirm(request.key, outcome) if run.origin == Origin.RECORDED else outcome


async def _make(recorder: CallRecorder, routing: Routing, actor: Actor | None) -> Outcome:
    journal, run, request = recorder.journal, recorder.run, routing.call
    # Read once: untrusted text that a parallel call brings in later did not shape these arguments.
    untrusted, waits_until = run.untrusted, 0.0
    while True:
        if loop.stopping.is_set() and not journal.has_caller:
            raise Suspended(Status.RUNNING, None)
        await routing.release()
        try:
            admitted = await _pass_gates(recorder, routing, actor, untrusted=untrusted)
            if isinstance(admitted, Outcome):
                return admitted
        except Outdated:
            actor = None
            continue
        except Refusal as refusal:
            if isinstance(refusal.error, budgets.Exceeded) and not refusal.error.is_spent:
                waits_until = waits_until or time.monotonic() + budgets.WAIT_SECONDS
                if await admission.wait_for_room(refusal.error, request, until=waits_until):
                    actor = None
                    continue
                refusal.error = refusal.error.as_deferral()
            return await _refuse(recorder, refusal)

        if request.handover:
            await admitted.places.end(None)
            return HANDED_OVER
        answer = await _send(recorder, routing, admitted)
        if isinstance(answer, Outcome):
            return answer
        if not (answer.adjustment or routing.moves_on_after(answer)):
            attempts, first_seconds = (
                len(recorder.step.attempt_results),
                admitted.clearance.target.first_pause_seconds,
            )
            await _pause(
                journal,
                request.key,
                retries.pause_after(
                    attempts,
                    None if routing.can_retry_elsewhere(answer) else answer.retry_after,
                    first_seconds,
                ),
            )
        actor = None


async def _pass_gates(
    recorder: CallRecorder, routing: Routing, actor: Actor | None, *, untrusted: bool
) -> Admitted | Outcome:
    """Admits an attempt, or returns the outcome of a call that passes and is not to be sent."""
    run, step, request = recorder.run, recorder.step, routing.call
    answered = await in_database(questions.answered, recorder) if questions.was_asked(step) else None
    approval = await gates.decided_approval(recorder)
    clearance = await gates.check_all(
        run, request, actor, untrusted=untrusted, past=admission.past_for(recorder)
    )
    recorder.note(clearance.findings)
    recorder.expect(clearance.target.effect)
    end_unsent = partial(admission.end_unsent, recorder, clearance)
    if (recorded := sandbox.recording_for(recorder, request)) is not None:
        return await end_unsent(partial(sandbox.play, recorder, clearance, recorded))
    if sandbox.stops(run, clearance.target):
        return await end_unsent(partial(sandbox.answer, recorder, request, clearance))
    if clearance.target.effect == Effect.WRITE and AttemptResult.UNKNOWN in step.attempt_results:
        raise await in_database(recorder.mark_in_doubt)
    await routing.confirm(clearance)
    # Going straight to a fallback must not go round an approval.
    if clearance.ask is None and (resting := routing.reason_to_skip()):
        return await end_unsent(partial(recorder.end_unsent, clearance.admission, Outcome(error=resting)))
    if clearance.ask is None or approval is not None:
        cleared, clearance = clearance, await gates.attach_credentials(clearance, request.ref, answered)
        recorder.note(clearance.findings[len(cleared.findings) :])
    return await admission.admit(recorder, clearance, approval)


async def _send(recorder: CallRecorder, routing: Routing, admitted: Admitted) -> Outcome | Failure:
    """Sends and records an attempt. Returns its failure if the call is to be tried again."""
    request, clearance = routing.call, admitted.clearance
    recorder.journal.has_sent, recorder.last_charge = True, None
    try:
        if request.receipt:
            request.receipt.note_admission(admitted.budget_left)
        answer = await telemetry.attempt(recorder, clearance, partial(send, recorder, clearance, request))
        recorder.note(answer.findings)
        await routing.note(answer)
        try:
            outcome = await (
                recorder.succeed(Outcome(answer.result), answer.charge, answer.files)
                if isinstance(answer, Reply) and not request.store_result
                else in_database(_record, recorder, routing, clearance.target, answer)
            )
        except LeaseLost:
            await attach_late(recorder, len(recorder.step.attempts), answer)
            raise
    finally:
        charge: Charge | None = recorder.last_charge
        await admitted.places.end(charge.tokens if charge else None)
    if request.receipt and charge:
        request.receipt.note_end(charge)
    if outcome is not None:
        return outcome
    assert isinstance(answer, Failure)
    return answer


async def _refuse(recorder: CallRecorder, refusal: Refusal) -> Outcome:
    error = refusal.error
    if (
        isinstance(error, Deferral)
        and admission.keeps_waiting(recorder)
        and recorder.run.origin != Origin.RECORDED
    ):
        raise error.wait(refusal.gate, refusal.revision) from error
    recorder.note(refusal.findings)
    telemetry.refused(recorder, refusal)
    return await in_database(
        recorder.refuse, refusal.gate, error, refusal.revision, will_pass=isinstance(error, Deferral)
    )


def _record(
    recorder: CallRecorder, routing: Routing, target: Target, answer: Reply | Failure
) -> Outcome | None:
    """Records how an attempt ended. Returns the outcome, or None if the call is to be tried again."""
    request = routing.call
    if isinstance(answer, Reply):
        assert request.store_result is not None
        kept = request.store_result(answer.result)
        return recorder.settle(AttemptResult.SUCCEEDED, Outcome(kept.summary), answer.charge, kept.store)
    if (halt := recorder.journal.halt) in CUT_SHORT and not recorder.changes_things:
        recorder.abandon(finish.reason_for(halt), Status(halt), answer.ending, answer.charge)
        raise Halted(halt)
    if request.response_started:
        recorder.has_fallbacks = False
        return recorder.settle(answer.ending, Outcome(error=answer.error), answer.charge)
    if isinstance(answer, Asking):
        return _await_input(recorder, answer)
    if answer.adjustment or (routing.moves_on_after(answer) and not must_cut(recorder.journal)):
        recorder.retry(answer.ending, answer.error, answer.charge)
        return None
    if recorder.is_held_open and answer.ending in (AttemptResult.UNSENT, AttemptResult.DECLINED):
        # Only the input failed to arrive. The outcome of the call itself is unknown.
        answer.ending = AttemptResult.UNKNOWN
    elif recorder.may_have_happened and answer.error.details.get("status") == HTTPStatus.CONFLICT:
        # A 409 is how an upstream says that it is still working on the key's first request.
        answer.ending = AttemptResult.DECLINED
    is_retried_elsewhere = routing.can_retry_elsewhere(answer)
    # An earlier rejected attempt led to an adjustment or a move, so it does not count as a failed attempt.
    so_far = [
        *(one for one in recorder.step.attempt_results[:-1] if one != AttemptResult.REJECTED),
        AttemptResult.DECLINED if is_retried_elsewhere else answer.ending,
    ]
    max_attempts = 0 if must_cut(recorder.journal) or routing.gives_way_to_a_fallback else target.max_attempts
    match retries.what_next(
        target.effect, so_far, max_attempts, None if is_retried_elsewhere else answer.retry_after
    ):
        case retries.Next.DOUBT:
            raise recorder.doubt(answer.ending, answer.error, answer.charge)
        case retries.Next.FAIL:
            outcome = Outcome(error=answer.error)
            return recorder.settle(answer.ending, outcome, answer.charge, files=answer.files)
    recorder.retry(answer.ending, answer.error, answer.charge)
    if answer.ending is AttemptResult.WITHDRAWN:
        recorder.journal.lease.renew()
    return None


def _await_input(recorder: CallRecorder, asking: Asking) -> Outcome | None:
    rounds = sum(
        attempt_result in (AttemptResult.ASKED, AttemptResult.HELD_OPEN)
        for attempt_result in recorder.step.attempt_results
    )
    if rounds < MAX_ROUNDS:
        if (wait := recorder.await_input(asking.ending, asking.asks, asking.state)) is not None:
            raise wait
        return None
    error = SoitError(
        Code.TOOL_ERROR, f"{recorder.step.target} asked for more than {MAX_ROUNDS} rounds of input."
    )
    if recorder.changes_things and asking.ending is AttemptResult.HELD_OPEN:
        raise recorder.doubt(AttemptResult.UNKNOWN, error, None)
    return recorder.settle(AttemptResult.REJECTED, Outcome(error=error), None)


async def _pause(journal: Journal, key: str, seconds: float) -> None:
    """Sleeps between attempts.

    It ends early if the run is halted or gives up on the call, or if the process is stopping and must release
    the run.
    """
    until = time.monotonic() + seconds
    while not journal.is_unwanted(key):
        if (left := until - time.monotonic()) <= 0:
            return
        if journal.halt:
            raise Halted(journal.halt)
        if (loop.stopping.is_set() and not journal.has_caller) or must_cut(journal):
            return
        await asyncio.sleep(min(left, 0.25))
    raise Suspended(Status.RUNNING, {"kind": "step", "key": key})
