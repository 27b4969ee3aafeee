"""Lets a retried request rejoin a model's answer that is held back while one of its calls awaits approval.

An `OpenCall` marks the model call's run until a client has the answer. The request that holds it is listed
in flight, so an equal request can tell whether it is a retry or comes from another client.
"""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from apps.core.loop import in_database
from apps.ledger.actions import hang_ups, requests_in_flight
from apps.ledger.models import OpenCall, RequestInFlight, Run
from apps.ledger.storage.content import fingerprint
from apps.tenancy.actors import Actor

_HELD = OpenCall.HELD_ANSWER

#: By run, the hang-up of each request in this process that holds its answer.
_holders: dict[str, set[asyncio.Event]] = {}


@asynccontextmanager
async def holding(run: Run, *, hung_up: asyncio.Event, until: datetime, marks: bool) -> AsyncIterator[None]:
    """Says that a client waits for the answer. The first request `marks` it, until `release`."""
    whose = {"principal_id": run.principal_id, "target": run.name}
    listed = RequestInFlight(**whose, request_digest=run.id, process=requests_in_flight.this_process())
    mark = OpenCall(**whose, run=run, request_digest=_HELD, expires_at=until + hang_ups.KEPT_FOR)
    ended: Future[None] = Future()
    _holders.setdefault(run.id, set()).add(hung_up)
    try:
        await requests_in_flight.add(listed, hung_up=hung_up, until=ended)
        if marks:
            await in_database(_mark, mark)
        yield
    finally:
        ended.set_result(None)
        _holders[run.id].discard(hung_up)
        if not _holders[run.id]:
            del _holders[run.id]


async def release(run: Run) -> bool:
    """Call it just before the answer is sent. Of several requests that hold it, only one gets True."""
    deleted, _ = await in_database(OpenCall.objects.filter(run=run).delete)
    return bool(deleted)


async def abandoned(actor: Actor, ref: str, arguments: Any, *, chain: int, thread: str) -> Run | None:
    """The run of an equal request whose answer is held, and whose client or process has gone."""
    marks = OpenCall.objects.filter(principal_id=actor.user_id, target=ref, request_digest=_HELD)
    for run in await in_database(_equal_among, marks, [ref, arguments], chain=chain, thread=thread):
        listed = RequestInFlight.objects.filter(principal_id=actor.user_id, target=ref, request_digest=run.id)
        if asked := await in_database(requests_in_flight.ask, listed):
            await requests_in_flight.wait_for_replies(asked)
        is_held_elsewhere = await in_database(listed.filter(id__in=list(asked)).exists)
        if not is_held_elsewhere and all(hung_up.is_set() for hung_up in _holders.get(run.id, ())):
            return run
    return None


def _mark(mark: OpenCall) -> None:
    # A model call that itself needed approval may have been left open.
    OpenCall.objects.bulk_create(
        [mark], update_conflicts=True, unique_fields=["run"], update_fields=["request_digest", "expires_at"]
    )


def _equal_among(marks: QuerySet[OpenCall], identity: list[Any], *, chain: int, thread: str) -> list[Run]:
    marks.filter(expires_at__lt=timezone.now()).delete()
    runs = Run.objects.filter(id__in=marks.values("run_id"), chain=chain).select_related("conversation")
    return [
        run
        for run in runs.order_by("id")
        if run.conversation and thread in (run.conversation.name, run.conversation.id)
        if run.sealed_salt and run.request_hash == fingerprint(run, identity)
    ]
