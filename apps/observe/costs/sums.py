"""Keeps `CostSum` up to date. A run's costs are added once, in the commit that seals the run.

Whoever changes the sums must have locked the seal's log.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date
from decimal import Decimal
from typing import Any, NamedTuple, Self

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet, Sum
from django.db.models.functions import TruncDate

from apps.core.crypto import keyring
from apps.core.data import money
from apps.core.scope import current_workspace_id
from apps.ledger.models import CostEntry, Run
from apps.observe.models import CostSum, Leaf
from apps.observe.seal.records import in_batches

Kind = CostSum.Kind

#: Stands for the end users of runs whose records retention has removed.
REMOVED = "(removed)"


@dataclass(slots=True)
class Total:
    amount: Decimal = Decimal(0)
    entries: int = 0
    unpriced: int = 0

    @classmethod
    def of(cls, amount: Decimal | None, entries: int, unpriced: int) -> Self:
        """From a database's sums. SQLite adds decimals as floats."""
        return cls(money.rounded(amount or Decimal(0)), int(entries), int(unpriced))

    def add(self, other: "Total", sign: int = 1) -> None:
        self.amount += sign * other.amount
        self.entries += sign * other.entries
        self.unpriced += sign * other.unpriced

    def as_json(self) -> dict[str, Any]:
        return {
            "amount": money.as_text(self.amount),
            "entries": self.entries,
            "unpriced_entries": self.unpriced,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(Decimal(data["amount"]), data["entries"], data["unpriced_entries"])


class Key(NamedTuple):
    """The columns that tell one `CostSum` from another."""

    kind: int
    is_month: bool
    day: date
    source: str
    source_kind: str
    sandbox: bool
    lineage: str
    door: str
    principal_id: str
    principal: str
    key_line: str
    cost_center: str
    groups: tuple[str, ...]
    tags: tuple[str, ...]
    end_user: str

    @classmethod
    def of(cls, *values: Any) -> Self:
        *others, groups, tags, end_user = values
        return cls._make([*others, tuple(groups), tuple(tags), str(end_user)])


def stamped_costs() -> QuerySet[Any]:
    """The cost entries, under the same column names as `CostSum`."""
    of_run = {name: F(f"run__{name}") for name in Key._fields[Key._fields.index("sandbox") :]}
    return CostEntry.objects.annotate(day=TruncDate("created_at", tzinfo=UTC), **of_run)


def added_up(rows: QuerySet[Any], columns: Sequence[Any]) -> QuerySet[Any]:
    """Groups `stamped_costs` or sums by the columns. Each row ends with the arguments of `Total.of`."""
    counts: list[Any] = [Sum("entries"), Sum("unpriced")]
    if rows.model is CostEntry:
        counts = [Count("*"), Count("id", filter=Q(amount=None))]
    grouped = rows.order_by().values_list(*columns)
    summed: QuerySet[Any] = grouped.annotate(
        its_amount=Sum("amount"), its_entries=counts[0], its_unpriced=counts[1]
    )
    return summed


def add(run_ids: Collection[str]) -> None:
    totals = defaultdict[Key, Total](Total)
    for key, total in _shares(stamped_costs().filter(run_id__among=run_ids)):
        totals[key].add(total)
    _store(totals)


def rename_end_users(runs: QuerySet[Run], new_name: Callable[[str], str]) -> None:
    """Moves these runs' costs to other names. A name that is left with no costs is stored no longer."""
    sealed = runs.exclude(end_user="").filter(Exists(Leaf.objects.filter(id=OuterRef("id"))))
    moving = defaultdict[Key, Total](Total)
    for run_ids in in_batches(list(sealed.values_list("id", flat=True))):
        for key, total in _shares(stamped_costs().filter(run_id__in=run_ids)):
            if key.kind == Kind.ONE_END_USER:
                moving[key].add(total)
    totals, replaced = defaultdict[Key, Total](Total), list[str]()
    for key, (ids, stored) in _stored(moving).items():
        replaced += ids
        totals[key].add(stored)
        totals[key].add(moving[key], -1)
        totals[key._replace(end_user=new_name(key.end_user))].add(moving[key])
    for ids in in_batches(replaced):
        CostSum.objects.filter(id__in=ids).delete()
    _store({key: total for key, total in totals.items() if total.entries})


def _shares(costs: QuerySet[Any]) -> Iterator[tuple[Key, Total]]:
    """Yields what the costs add to each row that they belong in."""
    for *values, amount, entries, unpriced in added_up(costs, Key._fields[2:]):
        daily, total = Key.of(Kind.NO_END_USER, False, *values), Total.of(amount, entries, unpriced)
        for key in (daily, daily._replace(is_month=True, day=daily.day.replace(day=1))):
            if key.end_user:
                yield key._replace(kind=Kind.ONE_END_USER), total
                yield key._replace(kind=Kind.ALL_END_USERS, end_user=""), total
            else:
                yield key, total


def _stored(keys: Collection[Key]) -> dict[Key, tuple[list[str], Total]]:
    """Finds end users' rows by their columns, since their ids differ from one encryption key to the next."""
    found: dict[Key, tuple[list[str], Total]] = {}
    days = sorted({key.day for key in keys})
    for names in in_batches(sorted({key.end_user for key in keys})):
        rows = CostSum.objects.filter(end_user__in=names, day__in=days)
        for row_id, *values in rows.values_list("id", *Key._fields, "amount", "entries", "unpriced"):
            if (key := Key.of(*values[:-3])) in keys:
                ids, total = found.setdefault(key, ([], Total()))
                ids.append(row_id)
                total.add(Total.of(*values[-3:]))
    return found


def _store(totals: dict[Key, Total]) -> None:
    """Adds to the rows with these keys, or creates them."""
    keys = {_id_of(key): key for key in totals}
    for ids in in_batches(list(keys)):
        rows = CostSum.objects.filter(id__in=ids).values_list("id", "amount", "entries", "unpriced")
        for row_id, amount, entries, unpriced in rows:
            totals[keys[row_id]].add(Total.of(amount, entries, unpriced))
    CostSum.objects.bulk_create(
        (
            CostSum(id=row_id, amount=one.amount, entries=one.entries, unpriced=one.unpriced, **key._asdict())
            for row_id, key in keys.items()
            for one in [totals[key]]
        ),
        batch_size=500,
        update_conflicts=True,
        unique_fields=["id"],
        update_fields=["amount", "entries", "unpriced"],
    )


def _id_of(key: Key) -> str:
    """A keyed digest, so that it confirms no guess at an end user."""
    return keyring.digests(json.dumps([current_workspace_id(), *key], default=str).encode())[0][:32]
