import asyncio
import time
from dataclasses import replace

from apps.core import loop
from apps.core.errors import Code
from apps.core.loop import in_database
from apps.core.text import clip
from apps.ledger import runner
from apps.ledger.content import fingerprint
from apps.ledger.entries import Ending, Entry
from apps.ledger.journal import Journal, Outcome, Suspended
from apps.ledger.models import Effect, Step
from apps.ledger.statuses import Status
from apps.ports import gates, retries
from apps.ports.sending import send
from apps.ports.targets import Call, Failure, Reply, Target
from apps.tenancy.actors import Actor

DRY_RUN = {
    "dry_run": True,
    "message": "This is a sandbox run, so the call passed the gates and was not sent.",
}


async def call(journal: Journal, request: Call, *, actor: Actor | None = None) -> Outcome:
    """Journal, gates, admit, send, settle. A refusal or a failure is an outcome; `Suspended` means wait.

    A door passes the `actor` that it has just authenticated, which saves the first attempt a read.
    """
    outcome = await _call_one(journal, request, actor)
    for number, ref in enumerate(request.fallbacks if retries.falls_back(outcome) else (), 1):
        other = await _call_one(
            journal, replace(request, key=f"{request.key}/fallback-{number}", ref=ref), None
        )
        if other.error is None:
            return other
        # The caller is told why its own target failed, unless a shorter request could still be answered.
        outcome = other if other.error.code is Code.CONTEXT_EXCEEDED else outcome
    if journal.run.is_direct and not journal.run.has_ended:
        await in_database(runner.finish, journal, outcome)
    return outcome


async def _call_one(journal: Journal, request: Call, actor: Actor | None) -> Outcome:
    run = journal.run
    request_hash = fingerprint(run, [request.ref, request.arguments])
    step = journal.recorded(request.key, request_hash)
    if request.key in journal.outcomes:
        return journal.outcomes[request.key]
    step = step or Step(
        run=run,
        key=request.key,
        type=request.type,
        target=clip(request.ref, 254),
        request_hash=request_hash,
        is_quiet=request.is_quiet,
    )
    entry = Entry(journal, step, request.arguments if request.record_as is None else request.record_as)
    entry.has_fallbacks = bool(request.fallbacks)
    if step.status == Status.PAUSED:
        raise entry.suspension()

    while True:
        if loop.stopping.is_set() and not run.is_direct:
            raise Suspended(Status.RUNNING, None)
        try:
            clearance = await gates.clear(run, request, actor)
        except gates.Refusal as refusal:
            return await in_database(entry.refuse, refusal.gate, refusal.error, refusal.revision)
        if run.sandbox and clearance.target.effect != Effect.READ:
            return await in_database(entry.stop_at_boundary, clearance.admission, DRY_RUN)

        await in_database(entry.admit, clearance.admission)
        journal.lease.check()
        journal.has_sent = True
        answer = await send(entry, clearance, request.arguments)

        if isinstance(answer, Reply):
            return await in_database(entry.settle, Ending.SUCCEEDED, Outcome(answer.result), answer.charge)
        if (outcome := await in_database(_record_failure, entry, clearance.target, answer)) is not None:
            return outcome
        await _pause(journal, retries.pause_after(len(step.attempts), answer.retry_after))
        actor = None


def _record_failure(entry: Entry, target: Target, failure: Failure) -> Outcome | None:
    """Returns None if the call is to be tried again."""
    endings = [*(attempt["outcome"] for attempt in entry.step.attempts[:-1]), failure.ending]
    match retries.what_next(target.effect, endings, target.max_attempts, failure.retry_after):
        case retries.Next.DOUBT:
            raise entry.doubt(failure.ending, failure.error, failure.charge)
        case retries.Next.FAIL:
            return entry.settle(failure.ending, Outcome(error=failure.error), failure.charge)
    entry.retry(failure.ending, failure.error, failure.charge)
    return None


async def _pause(journal: Journal, seconds: float) -> None:
    """A process that is asked to stop still hands its runs back promptly."""
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        if loop.stopping.is_set() and not journal.run.is_direct:
            return
        await asyncio.sleep(min(left, 1))
