"""The clock's work on runs."""

from datetime import timedelta

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now

from apps.core.db import leases
from apps.core.scope import unscoped
from apps.ledger.commit.wakeups import wake
from apps.ledger.models import Run
from apps.ledger.statuses import CUT_SHORT, Status

BATCH = 500
# A run that became due a moment ago has its own message on the way.
GRACE = timedelta(seconds=1)


def wake_stalled_runs() -> None:
    """Wakes a worker for each run whose lease lapsed or whose message never arrived."""
    stalled = Run.objects.filter(
        leases.lapsed() | Q(lease_expires_at=None, due_at__lt=Now() - GRACE),
        # A backlog is not sent again on every tick, nor by every clock.
        Q(woken_at=None) | Q(woken_at__lt=Now() - leases.duration() / 5),
        ended_at=None,
    )
    _mark_and_wake(stalled.order_by(F("woken_at").asc(nulls_first=True), "id"), woken_at=Now())


def expire_overdue_runs() -> None:
    """Marks overdue runs to expire.

    A child's deadline is never later than its parent's, so nothing needs to cascade.
    """
    overdue = Run.objects.filter(deadline_at__lte=Now(), ended_at=None).exclude(halt__in=CUT_SHORT)
    _mark_and_wake(overdue, halt=Status.EXPIRED, due_at=Now())


def _mark_and_wake(runs: QuerySet[Run], **marks: object) -> None:
    with unscoped():
        # Looking first spares SQLite a write lock on every tick.
        if not runs.exists():
            return
        with transaction.atomic():
            found = dict(leases.unlocked(runs).values_list("id", "workspace_id")[:BATCH])
            Run.objects.filter(id__in=found).update(**marks)
    for run_id, workspace_id in found.items():
        wake(workspace_id, run_id)
