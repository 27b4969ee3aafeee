"""Sends one attempt under one deadline, outside any transaction, and screens all that comes back.

Egress scrubs what a host sends. The outcome is scrubbed again here, because a target may have joined, decoded
or computed it, and so put a secret together.
"""

import asyncio
import logging
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import httpx

from apps.core.data.redaction import summarise
from apps.core.data.text import ELLIPSIS
from apps.core.db import outages
from apps.core.db.leases import LeaseLost
from apps.core.errors import Code, SoitError
from apps.core.http import load
from apps.core.limits import MIB
from apps.core.loop import in_database, in_turn, offload_if_large, stopping
from apps.egress.client import Progress, open_client
from apps.egress.replies import ReplyTooLarge
from apps.ledger.actions import doubts
from apps.ledger.charges import Charge
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Effect
from apps.ledger.outcomes import BILLED, AttemptResult, Outcome
from apps.ledger.storage.run_files import File, references_in
from apps.policy import safety
from apps.policy.screening import Screened
from apps.ports import result_files
from apps.ports.clearance import Clearance
from apps.ports.retries import may_mean_success
from apps.ports.streaming.relay import Relay
from apps.ports.streaming.writer import Blocked, StreamWriter
from apps.ports.targets import Activity, Asking, Attempt, Call, Failure, Reply
from apps.secrets.scrubber import Scrubber

logger = logging.getLogger(__name__)

MAX_ERROR_TEXT = 4000
_CUT = f"{ELLIPSIS} [the rest was cut]"
#: How long, and for how many writes at once, a process goes on listening after the timeout.
LISTEN_ON_SECONDS = 600
MAX_LISTENED_FOR = 200

_listeners: set[asyncio.Task[None]] = set()


async def send(recorder: CallRecorder, clearance: Clearance, call: Call) -> Reply | Failure:
    """Sends one attempt, and returns its reply or failure.

    A read is canceled once nobody wants its answer. Any other call is awaited until its timeout, or until
    `must_cut`.
    """
    if must_cut(recorder.journal):
        return _cut(AttemptResult.UNSENT)
    load.end_turn()
    exchange, listener = _Exchange(recorder, clearance, call), call.listener
    target, progress = clearance.target, exchange.progress
    cancel_reads = listener.is_gone if listener else recorder.journal.cancel_reads
    cancel_waiters = [] if recorder.changes_things else [asyncio.create_task(cancel_reads.wait())]
    try:
        while (seconds := exchange.seconds_left()) > 0 and not must_cut(recorder.journal):
            done, _ = await asyncio.wait(
                [exchange.task, *cancel_waiters], timeout=min(seconds, 1), return_when=asyncio.FIRST_COMPLETED
            )
            if done:
                break
    finally:
        for task in cancel_waiters:
            task.cancel()
    load.note_end_of_wait()
    if exchange.task.done():
        return await exchange.answer()
    is_under_way = progress.awaits_answer or clearance.route is None
    if target.effect == Effect.WRITE and target.may_answer_late and is_under_way:
        _listen_on(recorder, exchange)
        return await exchange.failure(TimeoutError())
    exchange.task.cancel()
    await asyncio.wait([exchange.task])
    return await exchange.answer()


def must_cut(journal: Journal) -> bool:
    """Whether a direct call must end now, so that its caller hears of it before the process exits."""
    return journal.has_caller and stopping.is_overdue


def _cut(attempt_result: AttemptResult) -> Failure:
    message = (
        "The server restarted before the call had finished. "
        "To let such calls finish, the operator can raise SOIT_SHUTDOWN_SECONDS."
    )
    return Failure(attempt_result, SoitError(Code.SERVICE_UNAVAILABLE, message, {"retry_after": 1}))


async def attach_late(recorder: CallRecorder, attempt: int, answer: Reply | Failure) -> None:
    """Stores the answer to a call that changes things, when its attempt can no longer be settled."""
    if recorder.tool_call is None or not recorder.changes_things:
        return
    if isinstance(answer, Reply):
        attempt_result, outcome = AttemptResult.SUCCEEDED, Outcome(answer.result)
    else:
        attempt_result, outcome = answer.ending, Outcome(error=answer.error)
    if attempt_result is not AttemptResult.UNKNOWN:
        attach = partial(doubts.attach_late_answer, files=answer.files)
        await in_database(attach, recorder.run, recorder.tool_call, attempt, attempt_result, outcome)


class _Exchange:
    def __init__(self, recorder: CallRecorder, clearance: Clearance, call: Call) -> None:
        listener = call.listener
        self._recorder, self._clearance, self._listener = recorder, clearance, listener
        self._activity, self._on_ignored = Activity(), call.on_ignored
        self._scrubber = clearance.secrets.scrubber
        self._relay = Relay(recorder.step, self._scrubber, clearance.inspector)
        self._writer = None
        if listener is not None and not clearance.inspector.withholds_stream:
            self._writer = StreamWriter(recorder.run.id, listener, clearance.inspector)
        self.progress = Progress(recorder.journal.lease.check)
        self.task = asyncio.create_task(self._send())

    def seconds_left(self) -> float:
        activity, target = self._activity, self._clearance.target
        silence_ends = max(activity.started_at, activity.heard_at) + target.timeout_seconds
        return min(silence_ends, activity.started_at + target.longest_seconds) - time.monotonic()

    async def _send(self) -> Reply:
        recorder, clearance, target = self._recorder, self._clearance, self._clearance.target
        recorder.journal.lease.check()
        caller = " ".join([recorder.run.principal_id, recorder.run.key_line, recorder.run.end_user])
        owner = caller if target.keeps_callers_apart else ""
        opener = partial(
            open_client,
            clearance.route,
            self.progress,
            fresh=target.effect == Effect.WRITE,
            owner=owner,
            scrubber=self._scrubber,
        )
        async with opener() as client:
            attempt = Attempt(
                client,
                clearance.secrets.values,
                recorder.idempotency_key,
                self._relay.show,
                deadline=time.monotonic() + target.timeout_seconds,
                step_id=recorder.step.id,
                number=len(recorder.step.attempts),
                caller=caller,
                open_client=opener,
                scrubber=self._scrubber,
                keep_late=partial(self._keep_late, len(recorder.step.attempts)),
                token=clearance.token,
                answered=clearance.answered,
                activity=self._activity,
                report_ignored=self._on_ignored,
                stream_writer=self._writer,
                is_screened=not clearance.inspector.screen(safety.INBOUND).only_observes,
            )
            return await target.send(attempt, clearance.arguments)

    async def answer(self) -> Reply | Failure:
        """Returns the screened reply or the failure. Call it once `task` is done."""
        if (error := TimeoutError() if self.task.cancelled() else self.task.exception()) is not None:
            return await self.failure(error)
        self._relay.finish()
        return await self._screened_reply(self.task.result())

    async def _keep_late(self, attempt: int, answer: Reply | Failure) -> None:
        screen = self._screened_reply(answer) if isinstance(answer, Reply) else self.failure(answer)
        await attach_late(self._recorder, attempt, await screen)

    async def _screened_reply(self, reply: Reply) -> Reply | Failure:
        scrub = partial(self._scrubber.value, reply.result, keys=not reply.has_own_keys)
        screened, files = await self._screen(await offload_if_large(reply.result, scrub), reply.files)
        if not screened.blocked:
            return Reply(screened.value, reply.charge, findings=screened.findings, files=files)
        return self._withheld(screened, reply.charge)

    async def _screen(self, value: Any, files: Sequence[File]) -> tuple[Screened, list[File]]:
        journal, inspector = self._recorder.journal, self._clearance.inspector
        return await result_files.screened(
            value, files, journal=journal, scrubber=self._scrubber, inspector=inspector
        )

    def _withheld(self, screened: Screened, charge: Charge | None) -> Failure:
        what = f"{self._recorder.step.target} carried out the call, and its answer is withheld"
        failure = Failure(AttemptResult.UNUSABLE, safety.blocked(screened, what), charge=charge)
        failure.findings = screened.findings
        return failure

    async def _screened(self, asking: Asking) -> Failure:
        screened = await self._clearance.inspector.inbound(self._scrubber.value(asking.asks))
        asking.asks, asking.state, asking.findings = (
            screened.value,
            self._scrubber.value(asking.state),
            screened.findings,
        )
        if not screened.blocked:
            return asking
        error = safety.blocked(
            screened, f"{self._recorder.step.target} asked for input, and its question is withheld"
        )
        is_under_way = asking.ending is AttemptResult.HELD_OPEN and self._recorder.changes_things
        failure = Failure(AttemptResult.UNKNOWN if is_under_way else AttemptResult.REJECTED, error)
        failure.findings = screened.findings
        return failure

    async def failure(self, error: BaseException) -> Failure:
        self._relay.flush()
        if isinstance(error, Asking):
            return await self._screened(error)
        so_far = self._activity.meter()
        if isinstance(error, Blocked):
            return self._withheld(Screened(None, error.findings), so_far)
        if self._listener is not None and self._listener.is_gone.is_set() and self.task.cancelled():
            attempt_result = AttemptResult.UNKNOWN if self.progress.request_left else AttemptResult.UNSENT
            message = "The caller left, or lost its access, before the answer was complete."
            return Failure(
                attempt_result,
                SoitError(Code.CANCELED, message),
                charge=so_far if attempt_result in BILLED else None,
            )
        if isinstance(error, Failure):
            failure = error
        elif isinstance(error, TimeoutError) and must_cut(self._recorder.journal):
            has_left = self.progress.request_left or self._clearance.route is None
            failure = _cut(AttemptResult.UNKNOWN if has_left else AttemptResult.UNSENT)
        else:
            failure = _interpret(error, self._clearance, self.progress, self._activity)
        if self._clearance.target.effect == Effect.WRITE:
            failure = _unknown_if_redirected(failure, self._recorder.step.target)
        if failure.ending in BILLED:
            failure.charge = failure.charge or so_far
        details = await in_turn(_scrubbed, failure.error.details, self._scrubber)
        # Scrub and screen before truncating, which could leave half of a secret unmatched.
        said = {key: value for key, value in details.items() if not isinstance(value, int) and key != "cause"}
        if said:
            screened, failure.files = await self._screen(said, failure.files)
            details |= dict.fromkeys(said, "[withheld]") if screened.blocked else screened.value
            failure.findings = screened.findings
        details = await in_turn(_shortened, details)
        failure.error = SoitError(failure.error.code, self._scrubber.text(failure.error.message), details)
        return failure


def _listen_on(recorder: CallRecorder, exchange: _Exchange) -> None:
    async def listen(attempt: int, seconds: float) -> None:
        await asyncio.wait([exchange.task], timeout=seconds)
        if not exchange.task.cancel():
            with suppress(*outages.ERRORS):
                await attach_late(recorder, attempt, await exchange.answer())

    seconds = LISTEN_ON_SECONDS if len(_listeners) < MAX_LISTENED_FOR else 0
    listener = asyncio.create_task(listen(len(recorder.step.attempts), seconds))
    _listeners.add(listener)
    listener.add_done_callback(_listeners.discard)


def _interpret(error: BaseException, clearance: Clearance, progress: Progress, activity: Activity) -> Failure:
    target, host = clearance.target, clearance.route.destination if clearance.route else "The function"
    if isinstance(error, LeaseLost):
        message = "The process was held up for longer than its lease, so it did not send the request."
        return Failure(AttemptResult.WITHDRAWN, SoitError(Code.SERVICE_UNAVAILABLE, message))
    if isinstance(error, ReplyTooLarge):
        message = (
            f"{host} carried out the call, but its reply is over {error.limit // MIB} MiB and was dropped."
        )
        return Failure(AttemptResult.UNUSABLE, SoitError(Code.TOO_LARGE, message))
    if not isinstance(error, httpx.HTTPError | TimeoutError):
        # A traceback can quote what the upstream sent.
        trace = clearance.secrets.scrubber.text("".join(traceback.format_exception(error)))
        logger.error("A call to %s broke: %s", host, trace)
    details = {"cause": str(error) or type(error).__name__}
    if isinstance(error, httpx.ProxyError):
        message = (
            f"The proxy would not connect to {host}. The operator can check SOIT_PROXY_URL and its rules."
        )
        return Failure(AttemptResult.UNSENT, SoitError(target.error_code, message, details))
    if clearance.route and not progress.request_left:
        through = " through the proxy" if clearance.route.via_proxy else ""
        message = (
            f"The certificate of {host} is not trusted, or is for another name. "
            "The operator can add a private "
            "authority to SOIT_CA_BUNDLE."
            if "CERTIFICATE_VERIFY_FAILED" in str(error)
            else f"No connection could be made to {host}{through}. Check its address, and that it is running."
        )
        return Failure(AttemptResult.UNSENT, SoitError(target.error_code, message, details))
    was_flowing = activity.heard_at and time.monotonic() - activity.heard_at < target.timeout_seconds
    if isinstance(error, TimeoutError) and was_flowing:
        message = f"{host} was still answering after {target.longest_seconds:g} s. Ask for less at once."
    elif isinstance(error, TimeoutError):
        what = (
            "was silent for"
            if target.longest_seconds > target.timeout_seconds
            else "did not finish answering within"
        )
        message = f"{host} {what} {target.timeout_seconds:g} s. If it needs longer, raise timeout_seconds."
    else:
        message = f"{host} dropped the connection, or sent an answer that could not be read."
    return Failure(AttemptResult.UNKNOWN, SoitError(target.error_code, message, details))


def _unknown_if_redirected(failure: Failure, ref: str) -> Failure:
    error, status = failure.error, failure.error.details.get("status")
    if failure.ending is not AttemptResult.REJECTED or not may_mean_success(status):
        return failure
    message = f"{ref} answered {status}, a redirect that may mean success. Redirects are not followed."
    return Failure(AttemptResult.UNKNOWN, SoitError(error.code, message, error.details))


def _scrubbed(details: dict[str, Any], scrubber: Scrubber) -> dict[str, Any]:
    return {key: scrubber.value(value) for key, value in details.items()}


def _shortened(details: dict[str, Any]) -> dict[str, Any]:
    long = {key: value for key, value in details.items() if len(str(value)) > MAX_ERROR_TEXT}
    cut = {key: _start_of(value) for key, value in long.items()}
    return {**details, **cut, **({"files": files} if (files := references_in(long)) else {})}


def _start_of(value: Any) -> str:
    text = summarise(value)
    if len(text) <= MAX_ERROR_TEXT and not text.endswith(ELLIPSIS):
        return text
    return text[: MAX_ERROR_TEXT - len(_CUT)].removesuffix(ELLIPSIS) + _CUT
