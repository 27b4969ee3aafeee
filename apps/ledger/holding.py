"""Takes a run's lease, and keeps it."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from django.db import DatabaseError, InterfaceError, transaction
from django.db.models import F, Q
from django.db.models.functions import Now

from apps.core import leases
from apps.core.loop import in_database
from apps.ledger.commits import Commit
from apps.ledger.journal import Journal
from apps.ledger.models import Run
from apps.ledger.statuses import Status

logger = logging.getLogger(__name__)


def takeable() -> Q:
    """Runs that are due and free, or whose holder has gone quiet."""
    return Q(ended_at=None) & (Q(lease_expires_at=None, due_at__lte=Now()) | leases.lapsed())


@transaction.atomic
def take(run_id: str) -> Journal | None:
    asked = time.monotonic()
    # The mark is cleared before the journal is read, so that whatever sets it later is not missed.
    taken = Run.objects.filter(takeable(), id=run_id).update(
        lease_epoch=F("lease_epoch") + 1, lease_expires_at=leases.expiry(), due_at=None, waiting_on=None
    )
    if not taken:
        return None
    run = Run.objects.select_related("version").get(id=run_id)
    if run.status != Status.RUNNING:
        commit = Commit(run)
        commit.move(run, Status.RUNNING)
        commit.apply()
    return Journal(run, leases.Lease(run.lease_epoch, asked))


@asynccontextmanager
async def holding(journal: Journal) -> AsyncIterator[None]:
    renewing = asyncio.create_task(_keep_renewing(journal))
    try:
        yield
    finally:
        renewing.cancel()


async def _keep_renewing(journal: Journal) -> None:
    while True:
        await asyncio.sleep(leases.duration().total_seconds() / 3)
        try:
            await in_database(_renew, journal)
        except (DatabaseError, InterfaceError) as error:
            logger.warning("The lease of %s could not be renewed: %s", journal.run.id, error)


def _renew(journal: Journal) -> None:
    asked = time.monotonic()
    held = Run.objects.filter(
        id=journal.run.id, lease_epoch=journal.lease.epoch, lease_expires_at__isnull=False
    )
    # A direct call has no row, and so nothing to lose, until it is admitted.
    if journal.run._state.adding or held.update(lease_expires_at=leases.expiry()):
        journal.lease.renewed = asked
