"""Rollups: counts stored as `Tally` rows. A run is added exactly once, in the commit that seals it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import accumulate, pairwise

from django.db.models import Q
from django.utils import timezone

from apps.core.data.canonical import digest
from apps.core.scope import current_workspace_id, unscoped
from apps.ledger.models import Run
from apps.observe.metrics import run_counts
from apps.observe.metrics.periods import DAY, HOUR, Period
from apps.observe.metrics.run_counts import FINEST, Counts, Key, Part, floored
from apps.observe.models import CostSum, Tally, Unsealed
from apps.observe.seal.records import in_batches
from apps.tenancy.models import Workspace

#: Every time zone is a whole number of quarter hours from UTC.
QUARTER = 900
#: How long rollups are kept, by grain (the length of a time bucket, in seconds). A day's are kept for good.
KEPT = {FINEST: timedelta(hours=2), QUARTER: timedelta(days=400), HOUR: timedelta(days=400)}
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
        for grain in (DAY, *(grain for grain, kept in KEPT.items() if key.start > now - kept)):
            detailed = key._replace(start=floored(key.start, grain))
            wider[grain, True, detailed].update(counts)
            of_everyone = detailed._replace(principal_id="", key_line="", cost_center="", groups="")
            wider[grain, False, of_everyone].update(counts)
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
    period: Period, *, sandbox: bool, is_detailed: bool, with_targets: bool, **whose: str
) -> Iterator[tuple[int, Key, Counts]]:
    """Yields counts, each with the number of the period's step that it adds to. Some counts are negative."""
    uses = defaultdict[int, dict[datetime, list[tuple[int, int]]]](lambda: defaultdict(list))
    for step, (since, until) in enumerate(pairwise(period.bounds)):
        signs = {(FINEST, since): 1} if period.step_seconds == FINEST else _buckets(since, until)
        for (grain, start), sign in signs.items():
            uses[grain][start].append((step, sign))
    rows = Tally.objects.filter(is_detailed__in=[is_detailed], sandbox=sandbox, **whose)
    rows = rows if with_targets else rows.filter(target="")
    for grain, by_start in uses.items():
        for starts in in_batches(list(by_start)):
            for *key, counts in rows.filter(grain=grain, start__in=starts).values_list(
                *Key._fields, "counts"
            ):
                for step, sign in by_start[key[0]]:
                    signed = counts if sign == 1 else Counter({name: sign * n for name, n in counts.items()})
                    yield step, Key._make(key), signed


def _buckets(since: datetime, until: datetime) -> dict[tuple[int, datetime], int]:
    """The buckets to add (1) and to subtract (-1) for a stretch of time, by grain and start.

    It takes whole UTC days, and corrects each end by hours and then by quarter hours. So a day in Berlin is
    three buckets and not 24, and where only a day's rollups exist, that day still counts exactly once.
    """
    signs = Counter[tuple[int, datetime]]()

    def cover(start: datetime, end: datetime, grain: int, sign: int) -> None:
        for offset in range(0, int(abs(end - start).total_seconds()), grain):
            signs[grain, min(start, end) + timedelta(seconds=offset)] += sign if start < end else -sign

    cover(_nearest(since, DAY), _nearest(until, DAY), DAY, 1)
    for end, sign in ((since, -1), (until, 1)):
        if end >= _oldest_exact_day():
            cover(_nearest(end, DAY), _nearest(end, HOUR), HOUR, sign)
            cover(_nearest(end, HOUR), end, QUARTER, sign)
    return {bucket: sign for bucket, sign in signs.items() if sign}


def _nearest(time: datetime, grain: int) -> datetime:
    return floored(time + timedelta(seconds=grain / 2), grain)


def _oldest_exact_day() -> datetime:
    return floored(timezone.now() - KEPT[QUARTER], DAY) + timedelta(days=1)


def gaps_in(period: Period) -> dict[str, datetime | None]:
    """Says where the rollups cannot answer for the period, as `FiguresSerializer` describes."""
    since, rows = period.bounds[0], Tally.objects.filter(is_detailed__in=[False]).order_by("start")
    first_day, first_quarter = (
        rows.filter(grain=grain).values_list("start", flat=True).first() for grain in (DAY, QUARTER)
    )
    counted = first_day or floored(timezone.now(), DAY)
    costs = CostSum.objects.filter(kind__in=CostSum.Kind.values, is_month__in=[False])
    is_missing = since < counted and costs.filter(day__gte=since.date(), day__lt=counted.date()).exists()
    exact = floored(first_quarter or timezone.now(), DAY)
    exact = max(exact + timedelta(days=1) if counted < exact else counted, _oldest_exact_day())
    cuts = [bound for bound in period.bounds if counted < bound < exact and period.step_seconds != FINEST]
    # Every release has kept the hours of the last two days.
    hours_since = timezone.now() - timedelta(days=1.5)
    is_cut = any(cut != floored(cut, HOUR if cut > hours_since else DAY) for cut in cuts)
    return {"missing_before": counted if is_missing else None, "utc_days_before": exact if is_cut else None}


def not_rolled_up(**whose: str) -> tuple[list[Part], int]:
    """Counts the runs that are not rolled up yet, because they are still running or unsealed.

    Also returns how many runs were left out for being over the limits.
    """
    queued = Unsealed.objects.filter(id__startswith=f"{Run.id_prefix}_").values("id")
    theirs = Run.objects.filter(**whose)
    tables = [theirs.filter(ended_at=None), theirs.filter(id__in=queued[:MAX_LIVE_RUNS])]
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
