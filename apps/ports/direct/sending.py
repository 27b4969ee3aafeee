"""Makes a direct call under its lease, while its client waits."""

import asyncio

from apps.core import full_disk
from apps.core.db import outages
from apps.core.db.leases import LeaseLost
from apps.core.errors import Code, SoitError
from apps.core.loop import compute, in_turn
from apps.ledger.actions.hang_ups import ClientRequest
from apps.ledger.journal.journal import Journal, Suspended
from apps.ledger.labels import Labels
from apps.ledger.models import Run
from apps.ledger.outcomes import Outcome
from apps.ledger.worker import run_queue
from apps.ledger.worker.lease import keep_lease
from apps.ports.calls import call
from apps.ports.direct.results import DirectResult, notice_hang_up, recorded_result, result_of
from apps.ports.targets import Call
from apps.tenancy.actors import Actor

#: Calls whose caller has been told of an outage, and that still wait to be recorded.
_awaiting_database: set[asyncio.Task[Outcome]] = set()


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
        return result_of(journal.run, await call_for_client(journal, request, actor, client), replayed=False)
    except (Suspended, LeaseLost):
        return await recorded_result(journal.run, request, client, replayed=False)


async def call_for_client(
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
            await notice_hang_up(client, journal.run.id)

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


def _forget(work: asyncio.Task[Outcome]) -> None:
    _awaiting_database.discard(work)
    # The ledger shows how it ended, and reading the exception keeps asyncio from logging it.
    if not work.cancelled():
        work.exception()
