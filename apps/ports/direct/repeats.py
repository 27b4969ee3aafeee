"""Finds the earlier direct call that a request repeats, and sends that if it has since been approved."""

from apps.approvals.models import Approval
from apps.approvals.requests import wait_for
from apps.core.db.leases import LeaseLost
from apps.core.errors import SoitError
from apps.core.loop import from_snapshots, in_database
from apps.ledger.access import rights
from apps.ledger.actions import hang_ups
from apps.ledger.actions.hang_ups import ClientRequest
from apps.ledger.journal.journal import Journal, Suspended, load_content, load_steps
from apps.ledger.labels import Labels
from apps.ledger.models import Effect, OpenCall, Run
from apps.ledger.statuses import Status
from apps.ledger.storage.content import fingerprint
from apps.ledger.turns import Turn
from apps.ledger.worker import finish, run_queue
from apps.ledger.worker.lease import take_for_caller
from apps.ports import gates
from apps.ports.direct.results import DirectResult, recorded_result, result_of
from apps.ports.direct.sending import call_for_client
from apps.ports.targets import Call
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


async def may_repeat(actor: Actor, request: Call, labels: Labels, client: ClientRequest | None) -> bool:
    # Someone who may no longer make the call may not collect its result either: the gates refuse them.
    if not (actor.in_scope(Action.RUN) and gates.key_allows(actor, request)):
        return False
    if actor.role in rights.CALL_BY_GRANT and not await from_snapshots(rights.may_call, actor, request.ref):
        return False
    if labels.idempotency_key:
        return True
    if client is None or not await from_snapshots(_is_write, actor, request):
        return await hang_ups.has_open_calls(actor, request.ref)
    if is_possible := await client.announce():
        await client.wait_for_other_processes()
    return is_possible


def _is_write(actor: Actor, request: Call) -> bool:
    try:
        return request.resolve(actor.workspace, request.ref).effect != Effect.READ
    except SoitError:
        return False


async def find_repeated(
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


async def collect(
    run: Run, request: Call, client: ClientRequest | None = None, turn: Turn | None = None
) -> DirectResult:
    """Sends an earlier call that has since been approved, or else answers as it stands."""
    if journal := await in_database(_take_if_approved, run):
        journal.turn = turn
        return await _send_approved(journal, request, client)
    return await recorded_result(run, request, client, replayed=True)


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
        outcome = await call_for_client(journal, request, None, client)
    except Suspended as wait:
        if run.lease_expires_at is not None:
            await in_database(_wait_again, journal)
        # A hold or a temporary limit uses up neither the approval nor the idempotency key.
        if isinstance(error := wait.__cause__, SoitError):
            raise SoitError(error.code, error.message, {**error.details, "run_id": run.id}) from None
        return await recorded_result(run, request, client, replayed=False)
    except LeaseLost:
        return await recorded_result(run, request, client, replayed=False)
    if request.client_connected:
        await in_database(hang_ups.close, run)
    return result_of(run, outcome, replayed=False)


def _wait_again(journal: Journal) -> None:
    finish.park(journal, wait_for(Approval.objects.filter(run=journal.run).latest("id")))
