"""Direct calls, which an outside program makes itself. Each is a one-step run, leased by the web process."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from django.db import IntegrityError

from apps.approvals import waits
from apps.approvals.models import Approval
from apps.approvals.requests import wait_for
from apps.core import full_disk
from apps.core.db import outages
from apps.core.db.leases import Lease, LeaseLost
from apps.core.errors import Code, SoitError
from apps.core.http import load
from apps.core.http.asgi import cancel_when
from apps.core.ids import is_id
from apps.core.loop import compute, from_snapshots, in_database, in_turn, waits_end
from apps.ledger.access import rights
from apps.ledger.actions import hang_ups
from apps.ledger.actions.hang_ups import ClientRequest
from apps.ledger.actions.wait import MAX_WAIT_SECONDS, wait_until_ended_or_blocked
from apps.ledger.commit.checks import PartsGone
from apps.ledger.conversations import note_collected, share_thread, take_turn
from apps.ledger.journal import executors
from apps.ledger.journal.journal import Journal, Suspended, load_content, load_steps
from apps.ledger.labels import Labels
from apps.ledger.models import Effect, OpenCall, Run, Step, StepType, ToolCall
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents, fingerprint
from apps.ledger.turns import Turn
from apps.ledger.worker import finish, run_queue
from apps.ledger.worker.lease import keep_lease, take_for_caller
from apps.ports import gates
from apps.ports.calls import call
from apps.ports.targets import Call, Target
from apps.tenancy.actors import Actor
from apps.tenancy.identity import require_still
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action

STEP_KEY = "call"

#: Calls whose caller has been told of an outage, and that still wait to be recorded.
_awaiting_database: set[asyncio.Task[Outcome]] = set()


@dataclass(frozen=True)
class DirectResult:
    run: Run
    outcome: Outcome
    replayed: bool = False
    client: ClientRequest | None = None

    @property
    def run_id(self) -> str:
        return self.run.id

    def recording_a_hang_up(self) -> AbstractAsyncContextManager[None]:
        """For an entry point that may take a while to answer, in case its client leaves meanwhile."""
        if self.client is None:
            return nullcontext()
        return self.client.recording_a_hang_up(partial(_record_hang_up, self.client, self.run_id))


class _KeyTaken(Exception):
    """Another principal has already sent this idempotency key upstream."""


def register_direct(
    step_type: StepType,
    resolve: Callable[[Workspace, str], Target],
    read_input: Callable[[Run, Any], Any],
    fallbacks_of: Callable[[str], Sequence[str]] = lambda ref: (),
) -> None:
    """Registers an executor for direct calls of this type.

    A worker needs it after a person's answer, and for a retry or a replay.
    """

    async def execute(journal: Journal) -> Any:
        run = journal.run
        request = Call(STEP_KEY, step_type, run.name, journal.input, resolve, None, journal.pinned or ())
        # A request that is replayed to another model has another provider's state in it, as a fallback's has.
        if run.source_id:
            stands_in = await in_database(_stands_in, run)
            request = replace(request, is_fallback=stands_in)
        if (outcome := await call(journal, request)).error is not None:
            raise outcome.error
        return outcome.result

    executors.register(
        step_type, executors.Executor(lambda run, _: fallbacks_of(run.name), execute, read_input)
    )


def _stands_in(run: Run) -> bool:
    first = run
    while first.source is not None:
        first = first.source
    return first.name != run.name


async def call_directly(
    actor: Actor,
    request: Call,
    labels: Labels,
    *,
    until_answered: AsyncExitStack | None = None,
    approval_seconds: float = 0,
) -> DirectResult:
    """Makes a direct call, or collects the earlier call that it repeats.

    Raises if the call was refused, or has no outcome after waiting `approval_seconds` for approvers. An entry
    point that may take a while to answer afterwards passes a stack that it closes then.
    """
    make = partial(_through_approval, actor, request, labels, seconds=approval_seconds)
    if request.hung_up is None or labels.idempotency_key or request.handover:
        return await make(None)
    content = [request.arguments, labels.end_user, labels.metadata, *labels.tags]
    client = ClientRequest(actor, request.ref, content, request.hung_up)
    await hang_ups.wait_for_hang_ups(client.unrecorded_hang_ups())
    if until_answered is not None:
        until_answered.enter_context(client.watched())
    with client.watched():
        done = await make(client)
        await _notice_hang_up(client, done.run_id)
    return replace(done, client=client)


async def _through_approval(
    actor: Actor, request: Call, labels: Labels, client: ClientRequest | None, *, seconds: float
) -> DirectResult:
    try:
        return await _make_or_collect(actor, request, labels, client)
    except SoitError as wait:
        if wait.code is not Code.APPROVAL_REQUIRED or not seconds:
            raise
        hung_up = request.hung_up or asyncio.Event()
        await waits.until_decided([wait.details["approval_id"]], seconds, hung_up=hung_up)
        # The approval stays unused for a client that has left.
        if hung_up.is_set() or waits_end.is_set():
            raise
        await in_database(require_still, actor)
        return await collect(await in_database(Run.objects.get, id=wait.details["run_id"]), request, client)


async def _may_repeat(actor: Actor, request: Call, labels: Labels, client: ClientRequest | None) -> bool:
    # Someone who may no longer make the call may not collect its result either: the gates refuse them.
    if not (actor.in_scope(Action.RUN) and gates.key_allows(actor, request)):
        return False
    if actor.role in rights.CALL_BY_GRANT and not await from_snapshots(rights.may_call, actor, request.ref):
        return False
    if labels.idempotency_key:
        return True
    if client is None or not await from_snapshots(_is_write, actor, request):
        return await hang_ups.has_open_calls(actor, request.ref)
    if may_repeat := await client.announce():
        await client.wait_for_other_processes()
    return may_repeat


def _is_write(actor: Actor, request: Call) -> bool:
    try:
        return request.resolve(actor.workspace, request.ref).effect != Effect.READ
    except SoitError:
        return False


async def _make_or_collect(
    actor: Actor, request: Call, labels: Labels, client: ClientRequest | None
) -> DirectResult:
    # Started first, so that its read shares a round trip with the next one.
    placing = request.find_turn and asyncio.create_task(request.find_turn())
    try:
        may_repeat = await _may_repeat(actor, request, labels, client)
    finally:
        turn = await placing if placing else None
    if may_repeat and (earlier := await _find_repeated(actor, request, labels, client)):
        try:
            return await collect(earlier, request, client, turn)
        finally:
            if labels.thread:
                await in_database(note_collected, earlier.id, labels.thread)

    if turn is not None:
        await load.wait_to_store(turn.new_bytes)
    if client is not None:
        client.require_client()
    # A key that looks like an id could be another call's own.
    forwards_key = not (is_id(labels.idempotency_key) or request.handover)
    if forwards_key and labels.idempotency_key and request.type == StepType.TOOL:
        forwards_key = not await in_database(run_queue.was_forwarded_and_erased, labels.idempotency_key)
    while True:
        try:
            return await _make(actor, request, labels, client, turn=turn, forwards_key=forwards_key)
        except _KeyTaken:
            forwards_key = False
        except PartsGone:
            assert request.find_turn is not None
            turn = await request.find_turn()


async def collect(
    run: Run, request: Call, client: ClientRequest | None = None, turn: Turn | None = None
) -> DirectResult:
    """Sends an earlier call that has since been approved, or else answers as it stands."""
    if journal := await in_database(_take_if_approved, run):
        journal.turn = turn
        return await _send_approved(journal, request, client)
    return await _recorded(run, request, client, replayed=True)


async def _find_repeated(
    actor: Actor, request: Call, labels: Labels, client: ClientRequest | None
) -> Run | None:
    if request.find_open is not None and not labels.idempotency_key:
        run = await request.find_open()
        # An approval for a client's call belongs to its conversation, which the usual search ignores.
        if run is not None or request.handover:
            return run
    return await in_database(_repeated, actor, request, labels, client)


def _repeated(actor: Actor, request: Call, labels: Labels, client: ClientRequest | None) -> Run | None:
    identity = [request.ref, request.arguments]
    if labels.idempotency_key:
        return run_queue.earlier_run(actor, labels, identity)
    if client is not None and (run := client.repeated_run()) is not None:
        return run
    # These were left open to wait for a person.
    calls = OpenCall.objects.filter(principal_id=actor.user_id, target=request.ref, expires_at=None)
    runs = (
        one.run
        for one in calls.select_related("run").order_by("id")
        if not labels.is_for_another_than(one.run)
    )
    return next(
        (run for run in runs if run.sealed_salt and run.request_hash == fingerprint(run, identity)), None
    )


def _take_if_approved(run: Run) -> Journal | None:
    if run.status != Status.WAITING_APPROVAL:
        return None
    is_pending = Approval.objects.filter(Approval.having(Approval.State.PENDING), run=run).exists()
    if is_pending or (journal := take_for_caller(run.id)) is None:
        return None
    load_steps(journal)
    load_content(journal)
    return journal


async def _send_approved(journal: Journal, request: Call, client: ClientRequest | None) -> DirectResult:
    """Sends an approved call. The gates judge it again, as a call of whoever first made it."""
    run = journal.run
    try:
        outcome = await _call_for_client(journal, request, None, client)
    except Suspended as wait:
        if run.lease_expires_at is not None:
            await in_database(_wait_again, journal)
        # A hold or a temporary limit uses up neither the approval nor the idempotency key.
        if isinstance(error := wait.__cause__, SoitError):
            raise SoitError(error.code, error.message, {**error.details, "run_id": run.id}) from None
        return await _recorded(run, request, client, replayed=False)
    except LeaseLost:
        return await _recorded(run, request, client, replayed=False)
    if request.client_connected:
        await in_database(hang_ups.close, run)
    return _answer(run, outcome, replayed=False)


def _wait_again(journal: Journal) -> None:
    finish.park(journal, wait_for(Approval.objects.filter(run=journal.run).latest("id")))


async def _make(
    actor: Actor,
    request: Call,
    labels: Labels,
    client: ClientRequest | None,
    *,
    turn: Turn | None,
    forwards_key: bool,
) -> DirectResult:
    run = await draft(actor, request, labels, forwards_key=forwards_key)
    if turn is not None:
        take_turn(run, turn)
        request = replace(request, previous=turn.previous)
    elif labels.thread:
        await in_database(share_thread, run, labels.thread)
    journal = Journal(Lease(run), has_caller=True, turn=turn)
    try:
        return await make_drafted(journal, request, actor, client)
    except IntegrityError:
        if journal.has_sent or not labels.idempotency_key:
            raise
        # The same key was admitted first by another request.
        identity = [request.ref, request.arguments]
        if (earlier := await in_database(run_queue.earlier_run, actor, labels, identity)) is not None:
            return await _recorded(earlier, request, client, replayed=True)
        if forwards_key:
            raise _KeyTaken from None
        raise


async def draft(actor: Actor, request: Call, labels: Labels, *, forwards_key: bool = False) -> Run:
    """The run of a direct call, which its first commit saves."""
    identity = [request.ref, request.arguments]
    fields = {"mode": request.type, "name": request.ref, "forwards_key": forwards_key, "lease_epoch": 1}
    do = compute if request.is_quick else in_turn
    return await do(run_queue.draft_run, actor, labels, identity, **fields)


async def make_drafted(
    journal: Journal, request: Call, actor: Actor | None, client: ClientRequest | None = None
) -> DirectResult:
    try:
        return _answer(journal.run, await _call_for_client(journal, request, actor, client), replayed=False)
    except (Suspended, LeaseLost):
        return await _recorded(journal.run, request, client, replayed=False)


async def _call_for_client(
    journal: Journal, request: Call, actor: Actor | None, client: ClientRequest | None
) -> Outcome:
    """Makes the call under its lease.

    If the database goes down after sending, the caller gets an error promptly, while a background task waits
    to record the outcome.
    """

    async def call_under_lease() -> Outcome:
        async with keep_lease(journal):
            return await call(journal, request, actor=actor)

    async def keep_at_a_hang_up(client: ClientRequest) -> None:
        await client.hung_up.wait()
        while not (journal.has_sent or work.done()):
            await asyncio.wait([work], timeout=0.01)
        if journal.has_sent:
            await _notice_hang_up(client, journal.run.id)

    work = asyncio.create_task(call_under_lease())
    keeper = None if client is None else asyncio.create_task(keep_at_a_hang_up(client))
    try:
        while not work.done() and not (journal.has_sent and _cannot_record()):
            await asyncio.wait([work], timeout=0.25)
        if keeper is not None and work.done() and not request.client_connected:
            await keeper
    finally:
        if keeper is not None:
            keeper.cancel()
    if work.done() and not (journal.has_sent and isinstance(work.exception(), outages.ERRORS)):
        return work.result()
    _awaiting_database.add(work)
    work.add_done_callback(_forget)
    is_full = full_disk.caused(work.exception()) if work.done() else outages.seconds_without_space() > 0
    cause = "the database's disk was full" if is_full else "the database became unavailable"
    message = (
        f"The call was sent, and then {cause}. Read its run later, "
        "and repeat the call only with the same Idempotency-Key."
    )
    details = full_disk.refusal().details if is_full else {}
    raise SoitError(Code.SERVICE_UNAVAILABLE, message, {"run_id": journal.run.id, **details})


def _cannot_record() -> bool:
    return max(outages.seconds_down(), outages.seconds_without_space()) > outages.SHORT_WAIT


async def _notice_hang_up(client: ClientRequest | None, run_id: str) -> None:
    if client is not None and client.has_unrecorded_hang_up:
        with suppress(*outages.ERRORS):
            await in_database(_record_hang_up, client, run_id)


def _record_hang_up(client: ClientRequest | None, run_id: str) -> None:
    """Keeps a write for the repeat of a client that has hung up. A read is simply sent again."""
    if client is not None and client.has_unrecorded_hang_up:
        is_write = ToolCall.objects.filter(run_id=run_id).exclude(effect=Effect.READ).exists()
        client.record(run_id if is_write else None)


def _forget(work: asyncio.Task[Outcome]) -> None:
    _awaiting_database.discard(work)
    # The ledger shows how it ended, and reading the exception keeps asyncio from logging it.
    if not work.cancelled():
        work.exception()


async def _recorded(run: Run, request: Call, client: ClientRequest | None, *, replayed: bool) -> DirectResult:
    if not run.has_ended or not replayed:
        wait = asyncio.create_task(wait_until_ended_or_blocked(run.id, MAX_WAIT_SECONDS))
        await cancel_when(request.hung_up or asyncio.Event(), wait)
        await _notice_hang_up(client, run.id)
        if not wait.cancelled():
            wait.result()
    return _answer(
        run, await in_database(_collect, run, client_connected=request.client_connected), replayed=replayed
    )


def _collect(run: Run, *, client_connected: bool) -> Outcome:
    run = Run.objects.get(id=run.id)
    step = Step.objects.filter(run=run).select_related("tool_call").earliest("id")
    if run.has_ended:
        if run.erased_at and client_connected:
            hang_ups.close(run)
        output = Contents([run], [run.output_digest]).value(run.id, run.output_digest)
        if client_connected:
            hang_ups.close(run)
        return (
            Outcome(error=SoitError.from_json(output), refused=bool(step.refused_at))
            if run.error
            else Outcome(output)
        )
    if run.status == Status.WAITING_APPROVAL:
        message = "This call needs approval. Once it has that, repeat the call and it will be sent."
        raise SoitError(Code.APPROVAL_REQUIRED, message, {"run_id": run.id, "approval_id": run.awaited_id})
    if run.status == Status.WAITING_INPUT:
        message = "The tool asks for input: see the run's `questions`. Give it with POST /runs/{id}/resume."
        raise SoitError(Code.INPUT_REQUIRED, message, {"run_id": run.id, "question_id": run.awaited_id})
    if step.status == Status.PAUSED and step.tool_call.status == ToolCall.State.IN_DOUBT:
        details = {"run_id": run.id, "tool_call_id": step.tool_call.id}
        raise SoitError(Code.TOOL_CALL_IN_DOUBT, step.error_message, details)
    raise SoitError(
        Code.CONFLICT, "The call has not ended yet. Repeat it later, as it is.", {"run_id": run.id}
    )


def _answer(run: Run, outcome: Outcome, *, replayed: bool) -> DirectResult:
    if outcome.refused and (error := outcome.error):
        raise SoitError(error.code, error.message, {**error.details, "run_id": run.id})
    return DirectResult(run, outcome, replayed)
