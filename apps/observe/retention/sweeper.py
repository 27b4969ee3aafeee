"""The clock's retention and erasure passes. Each yields after every batch, so that they take turns."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.audit.models import AuditEvent
from apps.core.db import outages
from apps.core.scope import in_workspace, unscoped
from apps.ledger.models import Run
from apps.observe.models import Erasure, Retention, Tombstone
from apps.observe.retention import eraser, erasures, periods, still_needed
from apps.observe.retention.batches import BATCH, bounded
from apps.observe.seal import logs, records
from apps.policy import holds
from apps.tenancy.models import Workspace

logger = logging.getLogger(__name__)

Taken = Tombstone.Taken


@dataclass
class _Pass:
    workspace_id: str
    begin: Callable[[], Iterator[None]]
    #: Between the end of one pass and the next.
    pause_seconds: float
    under_way: Iterator[None] | None = None
    due: float = 0

    def advance(self) -> bool:
        """Runs the next batch if the pass is due, and returns whether there is more to do."""
        if time.monotonic() < self.due:
            return False
        work, self.under_way, started = self.under_way or self.begin(), None, time.monotonic()
        try:
            with in_workspace(self.workspace_id):
                for _ in work:
                    self.under_way = work
                    return True
        except outages.ERRORS:
            raise
        except logs.SealingStopped:
            pass
        except Exception:
            logger.exception("Retention failed in %s, and will be tried again", self.workspace_id)
        self.due = time.monotonic() + max(self.pause_seconds, 20 * (time.monotonic() - started))
        return False


#: Keyed by all that a pass depends on, so that changing the retention periods ends the pass in progress.
_passes: dict[object, _Pass] = {}


def sweep_due() -> bool:
    """Runs one batch of each pass, and returns whether any has more to do."""
    global _passes
    _passes = {key: _passes.get(key, fresh) for key, fresh in _wanted_passes()}
    return any([one.advance() for one in _passes.values()])  # noqa: C419


def erase_due(retention: Retention, now: datetime) -> Iterator[None]:
    if retention.content_free:
        age, reason = timedelta(seconds=retention.grace_seconds), "content_free"
    elif days := retention.content_days or retention.records_days:
        age, reason = (
            timedelta(days=days),
            f"{'content' if retention.content_days else 'records'}_days={days}",
        )
    else:
        return
    for root_ids in _intact_trees(
        Run.objects.filter(erased_at=None, ended_at__isnull=False), now - age, Taken.CONTENT
    ):
        if root_ids:
            eraser.erase_content(root_ids, reason, now)
        yield


def remove_due(retention: Retention, now: datetime) -> Iterator[None]:
    if not retention.records_days:
        return
    before, reason, after = (
        now - timedelta(days=retention.records_days),
        f"records_days={retention.records_days}",
        "",
    )
    for root_ids in _intact_trees(Run.objects.all(), before, Taken.RECORDS):
        if root_ids:
            eraser.remove_runs(root_ids, reason, now)
        yield
    # Ids sort by age, so the first batch with nothing that is due is the last.
    events = AuditEvent.objects.order_by("id").values_list("id", "created_at")
    while due := [one for one, created_at in events.filter(id__gt=after)[:BATCH] if created_at < before]:
        eraser.remove_events(eraser.intact_ids(due, Taken.RECORDS), reason, now)
        after = due[-1]
        yield


def _intact_trees(runs: QuerySet[Run], before: datetime, taken: str) -> Iterator[list[str]]:
    """Yields, in batches, the roots of the trees that ended before `before` and still match the seal."""
    due, after = runs.filter(depth=0, ended_at__lt=before).order_by("ended_at", "id"), Q()
    while found := list(due.filter(after).values_list("id", "ended_at")[:BATCH]):
        last_id, last_end = found[-1]
        after = Q(ended_at__gte=last_end) & (Q(ended_at__gt=last_end) | Q(id__gt=last_id))
        for root_ids in bounded([one for one, _ in found]):
            trees = still_needed.trees_of(root_ids)
            trees |= {
                one: trees[run]
                for one, run in records.late_record_ids(still_needed.runs_of(root_ids)).items()
            }
            tampered = {trees[one] for one in trees.keys() - eraser.intact_ids(trees, taken)}
            yield [root_id for root_id in root_ids if root_id not in tampered]


def _periods_in_force() -> list[Retention]:
    rows = {row.workspace_id: row for row in Retention.objects.all()}
    tenants = Workspace.objects.filter(id__in=rows, is_management=True).values("tenant_id")
    governed = Workspace.objects.filter(Q(id__in=rows) | Q(tenant_id__in=tenants))
    # Skip workspaces on a restore hold: the backup may have shorter periods than were set later.
    held = {hold["workspace_id"] for hold in holds.restored_workspaces()} if rows else set()
    for workspace_id in held & rows.keys():
        # A held tenant's periods wait too, but for the one that keeps records.
        rows[workspace_id] = Retention(min_records_days=rows[workspace_id].min_records_days)
    return [
        periods.joined(one.id, [rows[source] for source in {one.id, one.management_id} & rows.keys()])
        for one in governed.exclude(id__in=held)
    ]


def _wanted_passes() -> Iterator[tuple[object, _Pass]]:
    with unscoped():
        retentions = _periods_in_force()
        asked = list(Erasure.objects.filter(finished_at=None))
    for retention in retentions:
        key = (
            retention.workspace_id,
            retention.content_days,
            retention.records_days,
            retention.content_free,
            retention.grace_seconds,
        )
        for job, pause in ((erase_due, 0.5 if retention.content_free else 60), (remove_due, 600)):
            yield (job, key), _Pass(retention.workspace_id, partial(_from_now, job, retention), pause)
    for erasure in asked:
        age = (timezone.now() - erasure.created_at).total_seconds()
        fresh = _Pass(erasure.workspace_id, partial(erasures.carry_out, erasure), 1 if age < 60 else 30)
        yield (erasure.id, age < 60), fresh


def _from_now(job: Callable[[Retention, datetime], Iterator[None]], retention: Retention) -> Iterator[None]:
    return job(retention, timezone.now())
