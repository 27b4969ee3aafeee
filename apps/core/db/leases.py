"""Leases, which give one worker at a time a row of background work.

Taking a lease raises the row's epoch. Each write by the lease owner is conditional on that epoch, which
shuts out the previous owner.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from typing import Any, Generic, TypeVar

from django.conf import settings
from django.db import DatabaseError, InterfaceError, models, transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from apps.core.loop import in_threads

logger = logging.getLogger(__name__)

RENEW_AGAIN_SECONDS = 0.5

# Renewals have their own threads, so that commits waiting for a lock cannot make a lease expire.
_renewers = ThreadPoolExecutor(2, thread_name_prefix="lease")


class LeaseLost(Exception):
    """Another process may own the lease now, so this process must neither send nor record anything more."""


class Leased(models.Model):
    lease_epoch = models.PositiveIntegerField(default=0)
    lease_expires_at = models.DateTimeField(null=True)
    #: When the row next needs a worker. Taking the lease clears this, so a later wake-up is not missed.
    due_at = models.DateTimeField(null=True)
    #: How many workers in a row let the lease expire without releasing it.
    lapses = models.PositiveSmallIntegerField(default=0)

    class Meta:
        abstract = True


L = TypeVar("L", bound=Leased)


def duration() -> timedelta:
    return timedelta(seconds=settings.SOIT_LEASE_SECONDS)


def expiry() -> models.Expression:
    """The expiry of a lease taken now, by the database's clock, the only one that all processes share."""
    return _after(settings.SOIT_LEASE_SECONDS)


@cache
def _after(seconds: float) -> models.Expression:
    return Now() + timedelta(seconds=seconds)


def lapsed() -> Q:
    return Q(lease_expires_at__lt=Now())


def takeable() -> Q:
    """A filter for rows that are due and not leased, or whose lease has expired."""
    return Q(lease_expires_at=None, due_at__lte=Now()) | lapsed()


def unlocked(rows: QuerySet[L]) -> QuerySet[L]:
    """Locks the rows, skipping any that are already locked: their worker may be stalled in mid-commit."""
    return rows.select_for_update(skip_locked=True, no_key=True, of=["self"])


@dataclass
class Lease(Generic[L]):
    """A worker's view of its lease. `renewed` is read before the query, so the lease seems to end early."""

    row: L
    renewed: float = field(default_factory=time.monotonic)
    #: If the previous owner's lease expired, the time since that owner last renewed it.
    silence: timedelta | None = None

    def check(self) -> None:
        if time.monotonic() - self.renewed >= duration().total_seconds():
            raise LeaseLost

    def update(self, **fields: Any) -> None:
        held = type(self.row)._default_manager.filter(
            pk=self.row.pk, lease_epoch=self.row.lease_epoch, lease_expires_at__isnull=False
        )
        if not held.update(**fields):
            raise LeaseLost

    def renew(self) -> None:
        asked = time.monotonic()
        # A row that is not saved yet has nothing to lose.
        if not self.row._state.adding:
            self.update(lease_expires_at=expiry())
        self.renewed = asked


@transaction.atomic(savepoint=False)
def take(rows: QuerySet[L], **changes: Any) -> Lease[L] | None:
    """Leases the first of `rows` that is available."""
    asked = time.monotonic()
    if (found := to_take(rows).first()) is None:
        return None
    lease, changes = claim(found, asked, **changes)
    rows.model._default_manager.filter(pk=found.pk).update(**changes)
    return lease


def to_take(rows: QuerySet[L]) -> QuerySet[Any]:
    """Locks the rows that are available to lease."""
    return unlocked(rows.filter(takeable())).annotate(now=Now())


def claim(found: Any, asked: float, **changes: Any) -> tuple[Lease[Any], dict[str, Any]]:
    """Builds the lease for a row from `to_take`. Also returns the changes that the transaction must save."""
    silence = found.lease_expires_at and found.now - found.lease_expires_at + duration()
    changes |= {
        "lease_epoch": found.lease_epoch + 1,
        "lease_expires_at": found.now + duration(),
        "due_at": None,
        "lapses": found.lapses + 1 if silence else 0,
    }
    vars(found).update(changes)
    return Lease(found, asked, silence), changes


@contextmanager
def renewing(lease: Lease[Any]) -> Iterator[None]:
    """Use it on the event loop. Most work ends before the first renewal, and so never needs a task."""
    tasks: list[asyncio.Task[None]] = []
    timer = asyncio.get_running_loop().call_later(
        _seconds_until_due(lease), lambda: tasks.append(asyncio.create_task(_keep_renewing(lease)))
    )
    try:
        yield
    finally:
        timer.cancel()
        for task in tasks:
            task.cancel()


def _seconds_until_due(lease: Lease[Any]) -> float:
    return max(lease.renewed + duration().total_seconds() / 3 - time.monotonic(), RENEW_AGAIN_SECONDS)


async def _keep_renewing(lease: Lease[Any]) -> None:
    while True:
        try:
            await in_threads(_renewers, lease.renew)
        except (LeaseLost, DatabaseError, InterfaceError) as error:
            # Even a lease that seems lost is tried again: its row may be just about to be committed.
            logger.debug("The lease of %s could not be renewed: %r", lease.row.pk, error)
        await asyncio.sleep(_seconds_until_due(lease))
