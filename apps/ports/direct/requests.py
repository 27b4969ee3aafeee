"""Answers a request for a direct call: by making a new one, or with the one that it repeats."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from django.db import IntegrityError

from apps.approvals import waits
from apps.core.db.leases import Lease
from apps.core.errors import Code, SoitError
from apps.core.http import load
from apps.core.ids import is_id
from apps.core.loop import in_database, waits_end
from apps.ledger.actions import hang_ups
from apps.ledger.actions.hang_ups import ClientRequest
from apps.ledger.commit.checks import PartsGone
from apps.ledger.conversations import note_collected, share_thread, take_turn
from apps.ledger.journal.journal import Journal
from apps.ledger.labels import Labels
from apps.ledger.models import Run, StepType
from apps.ledger.turns import Turn
from apps.ledger.worker import run_queue
from apps.ports.direct.repeats import collect, find_repeated, may_repeat
from apps.ports.direct.results import DirectResult, notice_hang_up, recorded_result
from apps.ports.direct.sending import draft, make_drafted
from apps.ports.targets import Call
from apps.tenancy.actors import Actor
from apps.tenancy.identity import require_still


class _KeyTaken(Exception):
    """Another principal has already sent this idempotency key upstream."""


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
        await notice_hang_up(client, done.run_id)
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


async def _make_or_collect(
    actor: Actor, request: Call, labels: Labels, client: ClientRequest | None
) -> DirectResult:
    # Started first, so that its read shares a round trip with the next one.
    placing = request.find_turn and asyncio.create_task(request.find_turn())
    try:
        may_be_a_repeat = await may_repeat(actor, request, labels, client)
    finally:
        turn = await placing if placing else None
    if may_be_a_repeat and (earlier := await find_repeated(actor, request, labels, client)):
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
            return await recorded_result(earlier, request, client, replayed=True)
        if forwards_key:
            raise _KeyTaken from None
        raise
