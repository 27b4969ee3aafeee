import asyncio
import time
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from apps.core import loop
from apps.core.data.text import clip
from apps.core.db.leases import LeaseLost
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.ledger.actions import questions
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.journal.journal import Journal, Suspended
from apps.ledger.journal.outcomes import AttemptResult, Outcome
from apps.ledger.models import Effect, Origin, Step
from apps.ledger.statuses import CUT_SHORT, Halted, Status
from apps.ledger.storage.content import fingerprint
from apps.ledger.worker import finish
from apps.policy.deferrals import Deferral
from apps.ports import admission, gates, retries, sandbox, telemetry
from apps.ports.attempts import attach_late, send
from apps.ports.refusals import Refusal
from apps.ports.targets import Asking, Call, Failure, Reply, Target
from apps.tenancy.actors import Actor

MAX_ROUNDS = 10


async def call(journal: Journal, request: Call, *, actor: Actor | None = None) -> Outcome:
    """Journal, gates, admit, send, settle. A refusal or a failure is an outcome; `Suspended` means wait.

    A door passes the `actor` that it has just authenticated, which saves the first attempt a read.
    """
    outcome = await _call_one(journal, request, actor)
    for number, ref in enumerate(request.fallbacks if retries.falls_back(outcome) else (), 1):
        if request.response_started:
            break
        other = await _call_one(
            journal, replace(request, key=f"{request.key}/fallback-{number}", ref=ref, is_fallback=True), None
        )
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
    request_hash = fingerprint(run, [request.ref, request.arguments])
    step = journal.recorded(request.key, request_hash) or Step.draft(
        run=run,
        key=request.key,
        type=request.type,
        target=clip(request.ref, 254),
        request_hash=request_hash,
        is_quiet=request.is_quiet,
    )
    entry = CallRecorder(journal, step, request.arguments if request.record_as is None else request.record_as)
    entry.has_fallbacks = bool(request.fallbacks)
    entry.inherited_key = journal.replay_source.idempotency_key(*identity) or request.idempotency_key
    if request.key in journal.outcomes:
        outcome = journal.outcomes[request.key]
    elif step.status == Status.PAUSED:
        raise entry.suspension()
    elif recorded := journal.replay_source.inherited(*identity):
        outcome = await in_database(entry.replay_from, recorded)
    else:
        outcome = await _make(entry, request, actor)
    return journal.replay_source.confirm(request.key, outcome) if run.origin == Origin.RECORDED else outcome


async def _make(entry: CallRecorder, request: Call, actor: Actor | None) -> Outcome:
    journal, run = entry.journal, entry.run
    # What a call beside this one brings in had no say in this one's arguments.
    untrusted = run.untrusted
    while True:
        if loop.stopping.is_set() and not journal.has_caller:
            raise Suspended(Status.RUNNING, None)
        try:
            answered = (
                await in_database(questions.answered, entry) if questions.was_asked(entry.step) else None
            )
            approval = await admission.decided_approval(entry)
            clearance = await gates.check_all(run, request, actor, untrusted=untrusted)
            entry.note(clearance.findings)
            entry.expect(clearance.target.effect)
            if (recorded := sandbox.recording_for(entry, request)) is not None:
                return await in_database(sandbox.play, entry, clearance, recorded)
            if sandbox.stops(run, clearance.target):
                return await in_database(sandbox.answer, entry, request, clearance)
            if clearance.target.effect == Effect.WRITE and AttemptResult.UNKNOWN in entry.step.endings:
                raise await in_database(entry.mark_in_doubt)
            if clearance.ask is None or approval is not None:
                cleared, clearance = (
                    clearance,
                    await gates.attach_credentials(clearance, request.ref, answered),
                )
                entry.note(clearance.findings[len(cleared.findings) :])
            await admission.admit(entry, clearance, approval)
        except admission.Outdated:
            actor = None
            continue
        except Refusal as refusal:
            return await _refuse(entry, refusal)

        journal.has_sent = True
        answer = await telemetry.attempt(entry, clearance, partial(send, entry, clearance, request))
        entry.note(answer.findings)
        try:
            outcome = await (
                entry.succeed(Outcome(answer.result), answer.charge)
                if isinstance(answer, Reply) and not request.store_result
                else in_database(_record, entry, request, clearance.target, answer)
            )
        except LeaseLost:
            await attach_late(entry, len(entry.step.attempts), answer)
            raise
        if outcome is not None:
            return outcome
        assert isinstance(answer, Failure)
        if answer.adjustment:
            request = replace(request, adjustments=request.adjustments | {answer.adjustment})
        else:
            first_seconds = clearance.target.first_pause_seconds
            await _pause(
                journal,
                request.key,
                retries.pause_after(len(entry.step.endings), answer.retry_after, first_seconds),
            )
        actor = None


async def _refuse(entry: CallRecorder, refusal: Refusal) -> Outcome:
    error = refusal.error
    if isinstance(error, Deferral) and admission.keeps_waiting(entry) and entry.run.origin != Origin.RECORDED:
        raise error.wait(refusal.gate, refusal.revision) from error
    entry.note(refusal.findings)
    telemetry.refused(entry, refusal)
    return await in_database(
        entry.refuse, refusal.gate, error, refusal.revision, will_pass=isinstance(error, Deferral)
    )


def _record(entry: CallRecorder, request: Call, target: Target, answer: Reply | Failure) -> Outcome | None:
    """Returns None if the call is to be tried again."""
    if isinstance(answer, Reply):
        assert request.store_result is not None
        kept = request.store_result(answer.result)
        return entry.settle(AttemptResult.SUCCEEDED, Outcome(kept.summary), answer.charge, kept.store)
    if (halt := entry.journal.halt) in CUT_SHORT and not entry.changes_things:
        entry.abandon(finish.reason_for(halt), Status(halt), answer.ending, answer.charge)
        raise Halted(halt)
    if request.response_started:
        entry.has_fallbacks = False
        return entry.settle(answer.ending, Outcome(error=answer.error), answer.charge)
    if isinstance(answer, Asking):
        return _await_input(entry, answer)
    if answer.adjustment:
        entry.retry(answer.ending, answer.error, answer.charge)
        return None
    if entry.is_held_open and answer.ending in (AttemptResult.UNSENT, AttemptResult.DECLINED):
        # Only the input failed to arrive. What becomes of the call itself, nobody knows.
        answer.ending = AttemptResult.UNKNOWN
    elif entry.may_have_happened and answer.error.details.get("status") == HTTPStatus.CONFLICT:
        # This is how a far side says that the key's first request is still being worked on.
        answer.ending = AttemptResult.DECLINED
    # An attempt that was rejected, and is not the last, led to an adjustment. That is no failure.
    so_far = [*(one for one in entry.step.endings[:-1] if one != AttemptResult.REJECTED), answer.ending]
    match retries.what_next(target.effect, so_far, target.max_attempts, answer.retry_after):
        case retries.Next.DOUBT:
            raise entry.doubt(answer.ending, answer.error, answer.charge)
        case retries.Next.FAIL:
            return entry.settle(answer.ending, Outcome(error=answer.error), answer.charge)
    entry.retry(answer.ending, answer.error, answer.charge)
    if answer.ending is AttemptResult.WITHDRAWN:
        entry.journal.lease.renew()
    return None


def _await_input(entry: CallRecorder, asking: Asking) -> Outcome | None:
    rounds = sum(ending in (AttemptResult.ASKED, AttemptResult.HELD_OPEN) for ending in entry.step.endings)
    if rounds < MAX_ROUNDS:
        if (wait := entry.await_input(asking.ending, asking.asks, asking.state)) is not None:
            raise wait
        return None
    error = SoitError(
        Code.TOOL_ERROR, f"{entry.step.target} asked for more than {MAX_ROUNDS} rounds of input."
    )
    if entry.changes_things and asking.ending is AttemptResult.HELD_OPEN:
        raise entry.doubt(AttemptResult.UNKNOWN, error, None)
    return entry.settle(AttemptResult.REJECTED, Outcome(error=error), None)


async def _pause(journal: Journal, key: str, seconds: float) -> None:
    """Cut short when the run is halted or gives up on the call, or when the process must hand it back."""
    until = time.monotonic() + seconds
    while not journal.is_unwanted(key):
        if (left := until - time.monotonic()) <= 0:
            return
        if journal.halt:
            raise Halted(journal.halt)
        if loop.stopping.is_set() and not journal.has_caller:
            return
        await asyncio.sleep(min(left, 0.25))
    raise Suspended(Status.RUNNING, {"kind": "step", "key": key})
