"""Takes a run's lease and keeps it, and tells its holder when the run is due, halted or lost meanwhile."""

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from django.db import transaction
from django.db.models.functions import Now

from apps.core.db import leases, outages, statements
from apps.core.db.statements import CompiledQuery
from apps.core.loop import in_database
from apps.core.scope import unscoped
from apps.core.telemetry import metrics
from apps.ledger.commit import sql, telemetry
from apps.ledger.commit.commits import Commit
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Run
from apps.ledger.statuses import CUT_SHORT, Status, halt_of

LOOK_SECONDS = 0.5

#: What this process holds, and since when.
_held: dict[Journal, float] = {}
_lookout: asyncio.Task[None] | None = None

_TO_TAKE = CompiledQuery(
    lambda run_id: leases.to_take(Run.objects.filter(id=run_id, ended_at=None).select_related("version")), 1
)

metrics.HELD.set_function(_held.__len__)


@transaction.atomic
def take(run_id: str) -> Journal | None:
    asked = time.monotonic()
    if (run := _TO_TAKE.first(run_id)) is None:
        return None
    lease, changes = leases.claim(run, asked, woken_at=None)
    statements.run([sql.update(statements.database(), run, changes, {}, None)])
    journal, commit = Journal(lease, halt=halt_of(run.halt, run.deadline_at)), Commit(run)
    if journal.halt and not lease.silence:
        return journal
    commit.set(run, waiting_on=None)
    recovery = {"recovered_after_seconds": round(lease.silence.total_seconds(), 3)} if lease.silence else {}
    if run.status != Status.RUNNING:
        commit.move(run, Status.RUNNING, None, **recovery)
    elif recovery:
        commit.event(run, **recovery)
    commit.apply()
    return journal


@transaction.atomic
def take_for_caller(run_id: str) -> Journal | None:
    """A direct call that awaited approval is sent by the request that repeats it, and by no worker."""
    runs = Run.objects.filter(id=run_id, status=Status.WAITING_APPROVAL, lease_expires_at=None, halt="")
    if not runs.update(due_at=Now()) or (journal := take(run_id)) is None:
        return None
    journal.has_caller = True
    return journal


@asynccontextmanager
async def keep_lease(journal: Journal) -> AsyncIterator[None]:
    global _lookout
    _held[journal] = time.monotonic()
    if _lookout is None or _lookout.done():
        _lookout = asyncio.create_task(_look_out(), context=contextvars.Context())
    try:
        with telemetry.working_on(journal.run):
            async with leases.renewing(journal.lease):
                yield
    finally:
        del _held[journal]


def clear_mark(journal: Journal) -> None:
    """For a holder that is about to look again at all that it waits for. The mark of a halt stands."""
    Run.objects.filter(id=journal.run.id, lease_epoch=journal.run.lease_epoch, halt="").update(due_at=None)


async def until_nothing_is_held() -> None:
    while _held:  # noqa: ASYNC110
        await asyncio.sleep(0.05)


async def _look_out() -> None:
    """One query for all of a process's runs. It only makes things prompt: the commits are what is fenced."""
    while _held:
        await asyncio.sleep(LOOK_SECONDS)
        settled_in = time.monotonic() - LOOK_SECONDS
        journals = [
            journal for journal, since in _held.items() if since < settled_in and not journal.has_caller
        ]
        with suppress(*outages.ERRORS):
            found = await in_database(_read, [journal.run.id for journal in journals]) if journals else {}
            for journal in journals:
                epoch, journal.halt, is_due = found[journal.run.id]
                if is_due:
                    journal.is_due.set()
                if journal.halt in CUT_SHORT or epoch != journal.run.lease_epoch:
                    journal.cancel_reads.set()


def _read(run_ids: list[str]) -> dict[str, tuple[int, str, bool]]:
    rows = Run.objects.filter(id__in=run_ids).values_list(
        "id", "lease_epoch", "halt", "deadline_at", "due_at"
    )
    with unscoped():
        return {
            run_id: (epoch, halt_of(asked, deadline), due_at is not None)
            for run_id, epoch, asked, deadline, due_at in rows
        }
