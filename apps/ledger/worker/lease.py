"""Takes and renews a run's lease, and tells the lease owner when the run is due, halted or lost."""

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
from apps.core.scope import in_workspace, unscoped
from apps.core.telemetry import metrics
from apps.ledger.commit import sql, telemetry
from apps.ledger.commit.commits import Commit
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Run
from apps.ledger.statuses import CUT_SHORT, Status, halt_of

POLL_SECONDS = 0.5

#: The runs that this process has leased, each with the monotonic time when it began.
_leased: dict[Journal, float] = {}
_poller: asyncio.Task[None] | None = None

_TO_TAKE = CompiledQuery(
    lambda run_id: leases.to_take(Run.objects.filter(id=run_id, ended_at=None).select_related("version")), 1
)

metrics.HELD.set_function(_leased.__len__)


def begin(run: Run, asked: float) -> Journal:
    """Leases a run that this transaction has locked, with a query that began at the time `asked`."""
    # The commit is fenced with the epoch that the row still has.
    commit, is_first = Commit(run), (run.status, run.lease_epoch) == (Status.QUEUED, 0)
    lease, changes = leases.claim(run, asked, woken_at=None)
    journal = Journal(lease, halt=halt_of(run.halt, run.deadline_at), is_first_lease=is_first)
    if journal.halt and not lease.silence:
        statements.run([sql.update(statements.database(), run, changes, {}, None)])
        return journal
    commit.set(run, **changes, waiting_on=None)
    recovery = {"recovered_after_seconds": round(lease.silence.total_seconds(), 3)} if lease.silence else {}
    if run.status != Status.RUNNING:
        commit.move(run, Status.RUNNING, None, **recovery)
    elif recovery:
        commit.event(run, **recovery)
    commit.apply()
    return journal


@transaction.atomic
def take_for_caller(run_id: str) -> Journal | None:
    """Leases a direct call that awaited approval, for the request that repeats it. No worker sends it."""
    runs = Run.objects.filter(id=run_id, status=Status.WAITING_APPROVAL, lease_expires_at=None, halt="")
    asked = time.monotonic()
    if not runs.update(due_at=Now()) or (run := _TO_TAKE.first(run_id)) is None:
        return None
    journal = begin(run, asked)
    journal.has_caller = True
    return journal


@asynccontextmanager
async def keep_lease(journal: Journal) -> AsyncIterator[None]:
    global _poller
    _leased[journal] = time.monotonic()
    if _poller is None or _poller.done():
        _poller = asyncio.create_task(_poll_leased_runs(), context=contextvars.Context())
    try:
        with telemetry.working_on(journal.run), leases.renewing(journal.lease):
            yield
    finally:
        del _leased[journal]


def clear_due(journal: Journal) -> None:
    """Clears `due_at` before the lease owner rechecks all that it waits for. A halted run stays due."""
    Run.objects.filter(id=journal.run.id, lease_epoch=journal.run.lease_epoch, halt="").update(due_at=None)


def hand_back(journal: Journal) -> None:
    """Gives up a lease with calls in flight. The next worker recovers them, as after a crash but at once."""
    epoch = journal.run.lease_epoch
    with in_workspace(journal.run.workspace_id), suppress(leases.LeaseLost):
        journal.lease.update(lease_epoch=epoch + 1, lease_expires_at=None, due_at=Now())


async def until_no_leases() -> None:
    while _leased:  # noqa: ASYNC110
        await asyncio.sleep(0.05)


async def _poll_leased_runs() -> None:
    """Polls all of this process's leased runs in one query, for halts, wake-ups and lost leases.

    It only makes reactions prompt: correctness comes from the fenced commits.
    """
    while _leased:
        await asyncio.sleep(POLL_SECONDS)
        leased_before = time.monotonic() - POLL_SECONDS
        journals = [
            journal for journal, since in _leased.items() if since < leased_before and not journal.has_caller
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
