"""Lets a process ask another whether a request's client is still connected.

A client can hang up on one process, and reach a second with its repeat before the first has committed the
hang-up. So a write is listed as a `RequestInFlight` before it starts. An equal request raises that row's
`asked`, and waits. The first process raises `confirmed` to match if its client is still there, and otherwise
deletes the row once the hang-up is committed.
"""

import asyncio
import contextvars
import os
import secrets
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial

from django.db.models import F, QuerySet
from django.utils import timezone

from apps.core.db import outages
from apps.core.db.polls import SharedPoll
from apps.core.db.statements import Statement
from apps.core.db.writes import write
from apps.core.http import load
from apps.core.loop import in_database
from apps.core.scope import unscoped
from apps.ledger.actions.side_rows import add_rows
from apps.ledger.models import RequestInFlight

#: A process that has not replied in this long is taken to be dead.
SECONDS_TO_REPLY = 10
#: No request lasts this long, so an older row was left by a process that died.
LONGEST_LIFE = timedelta(days=1)

_DELETE = 'DELETE FROM "ledger_requestinflight" WHERE "id" = %s'
#: Process ids repeat across containers.
_NONCE = secrets.token_hex(8)
#: The event loop keeps no task alive by itself.
_tasks: set[asyncio.Task[None]] = set()


def this_process() -> str:
    return f"{_NONCE}-{os.getpid()}"


def _column(name: str, ids: list[str]) -> dict[str, int]:
    return dict(RequestInFlight.objects.filter(id__in=ids).values_list("id", name))


_asked: SharedPoll[str, int] = SharedPoll(partial(_column, "asked"), seconds=0.25)
_confirmed: SharedPoll[str, int] = SharedPoll(partial(_column, "confirmed"), seconds=0.05)


def add(row: RequestInFlight, *, hung_up: asyncio.Event, until: Future[None]) -> asyncio.Future[None]:
    """Lists a request, and replies to questions about it. The result is done once others can see the row."""
    stored = add_rows([row], is_durable=False)
    _tasks.add(task := asyncio.create_task(_keep_listed(row, stored, hung_up=hung_up, until=until)))
    task.add_done_callback(_tasks.discard)
    return asyncio.shield(stored)


async def _keep_listed(
    row: RequestInFlight, stored: asyncio.Future[None], *, hung_up: asyncio.Event, until: Future[None]
) -> None:
    async def confirm(asked: int) -> None:
        behind = RequestInFlight.objects.filter(id=row.id, confirmed__lt=asked)
        with suppress(*outages.ERRORS):
            await in_database(behind.update, confirmed=asked)

    def reply(asked: int | None) -> None:
        if asked and not hung_up.is_set():
            _tasks.add(task := asyncio.create_task(confirm(asked), context=scope.copy()))
            task.add_done_callback(_tasks.discard)

    scope = contextvars.copy_context()
    with suppress(*outages.ERRORS):
        await stored
        with _asked.watching(row.id, reply):
            await asyncio.wrap_future(until)
        await write(lambda db: [Statement(_DELETE, [row.id])], is_durable=False)


def ask(rows: QuerySet[RequestInFlight]) -> dict[str, int]:
    """Asks after the clients of those rows that are other processes'. Returns each question's number."""
    if not (ids := list(rows.exclude(process=this_process()).values_list("id", flat=True))):
        return {}
    RequestInFlight.objects.filter(id__in=ids).update(asked=F("asked") + 1)
    return _column("asked", ids)


async def wait_for_replies(questions: dict[str, int]) -> None:
    """Returns once each request's client is known to be connected, or its hang-up has been committed."""
    unanswered, all_answered = dict(questions), asyncio.Event()

    def note(row_id: str, confirmed: int | None) -> None:
        if confirmed is None or confirmed >= questions[row_id]:
            unanswered.pop(row_id, None)
        if not unanswered:
            all_answered.set()

    load.end_turn()
    with ExitStack() as watches, suppress(TimeoutError):
        for row_id in questions:
            watches.enter_context(_confirmed.watching(row_id, partial(note, row_id)))
        await asyncio.wait_for(all_answered.wait(), SECONDS_TO_REPLY)
    if unanswered:
        await in_database(RequestInFlight.objects.filter(id__in=list(unanswered)).delete)


def sweep() -> None:
    with unscoped():
        if (old := RequestInFlight.objects.filter(created_at__lt=timezone.now() - LONGEST_LIFE)).exists():
            old.delete()
