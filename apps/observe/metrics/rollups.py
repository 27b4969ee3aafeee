"""Rollups: counts stored as `Tally` rows. A run is added exactly once, in the commit that seals it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import accumulate

from django.db.models import Q
from django.utils import timezone

from apps.core.data.canonical import digest
from apps.core.scope import current_workspace_id, unscoped
from apps.ledger.models import Run
from apps.observe.metrics import run_counts
from apps.observe.metrics.run_counts import FINEST, Counts, Key, Part, floored
from apps.observe.models import Tally, Unsealed
from apps.observe.seal.records import in_batches
from apps.tenancy.models import Workspace

HOUR, DAY = 3600, 86400
#: How long rollups are kept, by grain (the length of a time bucket, in seconds).
KEPT = {FINEST: timedelta(hours=2), HOUR: timedelta(days=2), DAY: timedelta(days=100)}
#: Runs that are not rolled up yet are counted from their own rows, smallest first, up to these limits.
MAX_LIVE_RUNS, MOST_EVENTS = 2000, 20_000
PRUNED_AT_ONCE = 5000


def add(parts: Iterable[Part]) -> None:
    """Adds counts to the stored rollups. The caller must have locked the seal's log."""
    now, sums = timezone.now(), defaultdict[Key, Counts](Counter)
    for key, counts in parts:
        sums[key].update(counts)
    wider = defaultdict[tuple[int, bool, Key], Counts](Counter)
    for key, counts in sums.items():
        for grain in (grain for grain, kept in KEPT.items() if key.start > now - kept):
            detailed = key._replace(start=floored(key.start, grain))
            wider[grain, True, detailed].update(counts)
            wider[grain, False, detailed._replace(principal_id="", key_line="", groups="")].update(counts)
    rows = {}
    for (grain, is_detailed, key), counts in wider.items():
        row_id = digest([current_workspace_id(), grain, is_detailed, key.start.timestamp(), *key[1:]])[:40]
        rows[row_id] = Tally(id=row_id, grain=grain, is_detailed=is_detailed, counts=counts, **key._asdict())
    for batch in in_batches(list(rows)):
        for row_id, stored in Tally.objects.filter(id__in=batch).values_list("id", "counts"):
            rows[row_id].counts.update(stored)
    Tally.objects.bulk_create(
        rows.values(), update_conflicts=True, unique_fields=["id"], update_fields=["counts"]
    )


def stored(
    grain: int, since: datetime, *, sandbox: bool, is_detailed: bool, with_targets: bool
) -> Iterator[Part]:
    rows = Tally.objects.filter(grain=grain, is_detailed__in=[is_detailed], start__gte=since, sandbox=sandbox)
    for *key, counts in (rows if with_targets else rows.filter(target="")).values_list(
        *Key._fields, "counts"
    ):
        yield Key._make(key), counts


def not_rolled_up() -> tuple[list[Part], int]:
    """Counts the runs that are not rolled up yet, because they are still running or unsealed.

    Also returns how many runs were left out for being over the limits.
    """
    queued = Unsealed.objects.filter(id__startswith=f"{Run.id_prefix}_").values("id")
    tables = [Run.objects.filter(ended_at=None), Run.objects.filter(id__in=queued[:MAX_LIVE_RUNS])]
    found = [row for runs in tables for row in runs.values_list("event_count", "id")[:MAX_LIVE_RUNS]]
    sizes = accumulate(events for events, _ in sorted(found))
    ids = [one for (_, one), size in zip(sorted(found), sizes, strict=True) if size <= MOST_EVENTS]
    left_out = (tables[0].count() + queued.count() if len(found) >= MAX_LIVE_RUNS else len(found)) - len(ids)
    counted = (parts for batch in in_batches(ids) for parts in run_counts.of_runs(batch).values())
    return [part for parts in counted for part in parts], left_out


def prune() -> None:
    now, old = timezone.now(), Q()
    for grain, kept in KEPT.items():
        old |= Q(grain=grain, is_detailed__in=[False, True], start__lt=now - kept)
    with unscoped():
        rows = Tally.objects.filter(old, workspace_id__in=Workspace.objects.values("id"))
        for batch in in_batches(list(rows.values_list("id", flat=True)[:PRUNED_AT_ONCE])):
            Tally.objects.filter(id__in=batch).delete()
