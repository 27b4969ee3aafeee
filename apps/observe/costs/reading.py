"""Adds up any period's costs, in time that depends on how many kinds of cost there are, and not how many.

Whole months and days come from `CostSum`. Cost entries are read only for the parts of days at the period's
ends, and for the runs that are not sealed yet.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import Any

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from apps.core.errors import Invalid
from apps.core.ids import first_id
from apps.ledger.models import CostEntry, Run
from apps.observe.costs.sums import Kind, Total, added_up, stamped_costs
from apps.observe.models import CostSum, Leaf, Tombstone, Unsealed
from apps.observe.seal.records import in_batches

EARLIEST, LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
#: An id has the time at which it was made. This allows for a clock that was set back.
_ID_SLACK_SECONDS = 3600


class TooManySums(Invalid):
    def __init__(self, most: int) -> None:
        message = f"That makes over {most:,} rows. Group by less, or add a filter or a shorter period."
        super().__init__({"group_by": message})


@dataclass(frozen=True)
class Selection:
    """Which costs to add up. The conditions name columns of `CostSum`."""

    workspace_ids: Collection[str]
    since: datetime = EARLIEST
    until: datetime = LATEST
    conditions: Sequence[Any] = ()
    #: Whether a condition is about the end user.
    names_an_end_user: bool = False


def totals(
    selection: Selection, columns: Collection[str], *, most: int | None = None
) -> Iterator[tuple[dict[str, Any], Total]]:
    """Yields values of `columns`, each with a part of its total. Call it under `repeatable_read`.

    The columns are those of `CostSum`, and `month`. The values always have `workspace_id` too.
    Raises `TooManySums` if one query has over `most`.
    """
    names = sorted({"workspace_id", *("day" if name == "month" else name for name in columns)})
    # Left encrypted, so that each name is decrypted once however many rows have it.
    selected = [Cast(name, TextField()) if name == "end_user" else name for name in names]
    by_end_user = selection.names_an_end_user or "end_user" in columns
    decrypt = {model: cache(model._meta.get_field("end_user").decrypt) for model in (CostSum, Run)}
    for rows in _sources(selection, by_day="day" in columns, by_end_user=by_end_user):
        found = list(added_up(_chosen(rows, selection), selected)[: most and most + 1])
        if most and len(found) > most:
            raise TooManySums(most)
        for row in found:
            values = dict(zip(names, row, strict=False))
            if "end_user" in values:
                values["end_user"] = decrypt[CostSum if rows.model is CostSum else Run](values["end_user"])
            if "month" in columns:
                values["month"] = values["day"].isoformat()[:7]
            yield values, Total.of(*row[-3:])


def end_users(selection: Selection) -> Iterator[dict[str, Any]]:
    """Yields the `workspace_id` and `end_user` of the period's costs, a few at a time, and with repeats."""
    for rows in _sources(selection, by_day=False, by_end_user=True):
        named = rows.filter(workspace_id__in=selection.workspace_ids).exclude(end_user="")
        yield from named.order_by().values("workspace_id", "end_user").distinct().iterator()


def left_out(selection: Selection) -> Iterator[tuple[date, Total]]:
    """Yields, for a day that the period has only a part of, the costs that `totals` could not place.

    Retention has removed their entries, so only their day is known.
    """
    since, until = _bounds(selection)
    days = sorted({end.date() for end in (since, until) if since < until and end != midnight(end.date())})
    removals = Tombstone.objects.filter(
        workspace_id__in=selection.workspace_ids, taken=Tombstone.Taken.RECORDS
    )
    for day in days if days and removals.exists() else ():
        whole_day = replace(selection, since=midnight(day), until=midnight(day + timedelta(days=1)))
        removed = Total()
        for _, total in totals(whole_day, []):
            removed.add(total)
        for entries in _entries_between(whole_day.since, whole_day.until):
            for _, *sums in added_up(_chosen(entries, selection), ["workspace_id"]):
                removed.add(Total.of(*sums), -1)
        if removed.entries > 0:
            yield day, removed


def next_month(day: date) -> date:
    return (day.replace(day=1) + timedelta(days=31)).replace(day=1)


def midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _chosen(rows: QuerySet[Any], selection: Selection) -> QuerySet[Any]:
    return rows.filter(*selection.conditions, workspace_id__in=selection.workspace_ids)


def _bounds(selection: Selection) -> list[datetime]:
    return [min(max(one, EARLIEST), LATEST).astimezone(UTC) for one in (selection.since, selection.until)]


def _sources(selection: Selection, *, by_day: bool, by_end_user: bool) -> Iterator[QuerySet[Any]]:
    """Yields sums and cost entries that have each of the period's costs exactly once between them."""
    since, until = _bounds(selection)
    first, end = (since + timedelta(days=1, microseconds=-1)).date(), until.date()
    if first >= end:
        yield from _entries_between(since, until)
        return
    yield from _entries_between(since, midnight(first))
    yield from _entries_between(midnight(end), until)
    kinds = [Kind.NO_END_USER, Kind.ONE_END_USER if by_end_user else Kind.ALL_END_USERS]
    for is_month, start, stop in _stretches(first, end, by_day=by_day):
        if start < stop:
            yield CostSum.objects.filter(
                kind__in=kinds, is_month__in=[is_month], day__gte=start, day__lt=stop
            )
    whole_days = Q(created_at__gte=midnight(first), created_at__lt=midnight(end))
    for run_ids in _unsealed_runs(selection.workspace_ids):
        yield stamped_costs().filter(whole_days, run_id__in=run_ids)


def _stretches(first: date, end: date, *, by_day: bool) -> list[tuple[bool, date, date]]:
    """Splits days into whole months, and the days before and after those."""
    first_month, end_month = next_month(first - timedelta(days=1)), end.replace(day=1)
    if by_day or first_month >= end_month:
        return [(False, first, end)]
    return [(False, first, first_month), (True, first_month, end_month), (False, end_month, end)]


def _entries_between(since: datetime, until: datetime) -> Iterator[QuerySet[Any]]:
    if since < until:
        # No index has their times, but their ids sort by age.
        yield stamped_costs().filter(
            id__gte=first_id(CostEntry.id_prefix, since.timestamp() - _ID_SLACK_SECONDS),
            id__lt=first_id(CostEntry.id_prefix, until.timestamp() + _ID_SLACK_SECONDS),
            created_at__gte=since,
            created_at__lt=until,
        )


def _unsealed_runs(workspace_ids: Collection[str]) -> Iterator[list[str]]:
    """Yields their ids, in batches."""
    unended = Run.objects.filter(workspace_id__in=workspace_ids, ended_at=None)
    queued = Unsealed.objects.filter(workspace_id__in=workspace_ids, id__startswith=f"{Run.id_prefix}_")
    for ids in in_batches(
        sorted({*unended.values_list("id", flat=True), *queued.values_list("id", flat=True)})
    ):
        # The sealer does not add a run again that was queued twice.
        yield sorted({*ids} - {*Leaf.objects.filter(id__in=ids).values_list("id", flat=True)})
