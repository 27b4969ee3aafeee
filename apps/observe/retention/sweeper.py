"""The clock's passes over what is due to go. Each yields after a batch, so that they take turns."""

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
from apps.observe.retention import eraser, erasures, still_needed
from apps.observe.retention.batches import BATCH, bounded
from apps.observe.seal import logs, records
from apps.policy import holds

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
        """Whether it has more to do."""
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
        except logs.Stopped:
            pass
        except Exception:
            logger.exception("Retention failed in %s, and will be tried again", self.workspace_id)
        self.due = time.monotonic() + max(self.pause_seconds, 20 * (time.monotonic() - started))
        return False


#: By all that each depends on, so that a change of terms ends the pass that was under way.
_passes: dict[object, _Pass] = {}


def sweep_due() -> bool:
    """One batch of each pass. Returns whether any has more to do."""
    global _passes
    _passes = {key: _passes.get(key, fresh) for key, fresh in _wanted()}
    return any([one.advance() for one in _passes.values()])  # noqa: C419


def erase_due(terms: Retention, now: datetime) -> Iterator[None]:
    if terms.content_free:
        age, reason = timedelta(seconds=terms.grace_seconds), "content_free"
    elif days := terms.content_days or terms.records_days:
        age, reason = timedelta(days=days), f"{'content' if terms.content_days else 'records'}_days={days}"
    else:
        return
    for tops in _sound_trees(
        Run.objects.filter(erased_at=None, ended_at__isnull=False), now - age, Taken.CONTENT
    ):
        if tops:
            eraser.erase_content(tops, reason, now)
        yield


def remove_due(terms: Retention, now: datetime) -> Iterator[None]:
    if not terms.records_days:
        return
    before, reason, after = now - timedelta(days=terms.records_days), f"records_days={terms.records_days}", ""
    for tops in _sound_trees(Run.objects.all(), before, Taken.RECORDS):
        if tops:
            eraser.remove_runs(tops, reason, now)
        yield
    # Ids sort by age, so the first batch with nothing that is due is the last.
    events = AuditEvent.objects.order_by("id").values_list("id", "created_at")
    while due := [one for one, created_at in events.filter(id__gt=after)[:BATCH] if created_at < before]:
        eraser.remove_events(eraser.as_sealed(due, Taken.RECORDS), reason)
        after = due[-1]
        yield


def _sound_trees(runs: QuerySet[Run], before: datetime, taken: str) -> Iterator[list[str]]:
    due, after = runs.filter(depth=0, ended_at__lt=before).order_by("ended_at", "id"), Q()
    while found := list(due.filter(after).values_list("id", "ended_at")[:BATCH]):
        last_id, last_end = found[-1]
        after = Q(ended_at__gte=last_end) & (Q(ended_at__gt=last_end) | Q(id__gt=last_id))
        for tops in bounded([one for one, _ in found]):
            trees = still_needed.trees_of(tops)
            trees |= {
                one: trees[run] for one, run in records.afterword_ids(still_needed.runs_of(tops)).items()
            }
            unsound = {trees[one] for one in trees.keys() - eraser.as_sealed(trees, taken)}
            yield [top for top in tops if top not in unsound]


def _wanted() -> Iterator[tuple[object, _Pass]]:
    with unscoped():
        # A restore may have brought back terms that had since been lengthened.
        all_terms = list(Retention.objects.exclude(workspace__in=holds.restored_workspaces()))
        asked = list(Erasure.objects.filter(finished_at=None))
    for terms in all_terms:
        key = terms.id, terms.content_days, terms.records_days, terms.content_free, terms.grace_seconds
        for job, pause in ((erase_due, 0.5 if terms.content_free else 60), (remove_due, 600)):
            yield (job, key), _Pass(terms.workspace_id, partial(_from_now, job, terms), pause)
    for erasure in asked:
        age = (timezone.now() - erasure.created_at).total_seconds()
        fresh = _Pass(erasure.workspace_id, partial(erasures.carry_out, erasure), 1 if age < 60 else 30)
        yield (erasure.id, age < 60), fresh


def _from_now(job: Callable[[Retention, datetime], Iterator[None]], terms: Retention) -> Iterator[None]:
    return job(terms, timezone.now())
