"""A lease with an epoch. Whoever takes it raises the epoch, which shuts out the holder before."""

import time
from dataclasses import dataclass, field
from datetime import timedelta

from django.conf import settings
from django.db import models
from django.db.models.functions import Now


class LeaseLost(Exception):
    """Another process may hold the work now, so this one must neither send nor record anything more."""


class Leased(models.Model):
    lease_epoch = models.PositiveIntegerField(default=0)
    lease_expires_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True


def duration() -> timedelta:
    return timedelta(seconds=settings.SOIT_LEASE_SECONDS)


def expiry() -> models.Expression:
    """By the database's clock, the only one that all processes share."""
    return Now() + duration()


def lapsed() -> models.Q:
    return models.Q(lease_expires_at__lt=Now())


@dataclass
class Lease:
    """The holder's own view. `renewed` is read before the database is asked, so it errs on the short side."""

    epoch: int
    renewed: float = field(default_factory=time.monotonic)

    def check(self) -> None:
        if time.monotonic() - self.renewed >= duration().total_seconds():
            raise LeaseLost
