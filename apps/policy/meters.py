"""Adds up what a budget or a daily limit has seen, in a time that does not grow with that.

A total is a `Counter`, plus the few `Spend` rows that have changed since `counters.py` last added them to
it. One statement reads both, so the total is exact at any moment. Without a counter, every row is added up.

A tenant's meter covers the rows of all its workspaces, and has its counters in the management workspace.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import astuple, dataclass
from datetime import date
from decimal import Decimal
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from django.db.models import BooleanField, CharField, Func, Q, QuerySet, Sum, TextField, Value
from django.db.models.functions import StrIndex
from django.db.models.lookups import GreaterThan
from django.utils.functional import cached_property

from apps.core.data import money
from apps.core.data.canonical import digest
from apps.core.db.statements import CompiledQuery, UnscopedCompiledQuery
from apps.core.scope import current_workspace_id, unscoped
from apps.ledger.commit.checks import CheckFailed
from apps.ledger.models import HANDED_OVER_PREFIX, SUMS, Spend
from apps.policy.models import Counter, is_targeted
from apps.tenancy.models import Workspace, management_id_of

COUNTED = tuple(f"counted_{name}" for name in SUMS)
#: The share of the row that says in what state a meter's counters are. It counts nothing.
HEAD = ""

#: By workspace, the keys of the meters whose counters were complete when this process last looked.
_complete: dict[str, set[str]] = defaultdict(set)

_MOST_RIVALS = 1000

_ADDED, _TAKEN_AWAY = slice(2, 2 + len(SUMS)), slice(2 + len(SUMS), 2 + 2 * len(SUMS))
_GROUPS = slice(_TAKEN_AWAY.stop, None)


class Sums(NamedTuple):
    """The columns in `SUMS`."""

    calls: int = 0
    tokens: int = 0
    amount: Decimal = Decimal(0)
    reserved_tokens: int = 0
    reserved: Decimal = Decimal(0)

    def plus(self, other: Sequence[Any]) -> "Sums":
        return Sums._make([mine + theirs for mine, theirs in zip(self, other, strict=True)])

    def minus(self, other: Sequence[Any]) -> "Sums":
        return Sums._make([mine - theirs for mine, theirs in zip(self, other, strict=True)])

    def rounded(self) -> "Sums":
        return self._replace(amount=money.rounded(self.amount), reserved=money.rounded(self.reserved))


class CounterGone(CheckFailed):
    """The counter that a query relied on has been deleted. The meter's next query does without it."""


@dataclass(frozen=True, eq=False)
class Meter:
    """Which `Spend` rows to add up, and how to divide them. Any change to that makes it another meter."""

    first_day: date
    last_day: date
    #: Pairs of a column and the values that it may have.
    among: tuple[tuple[str, tuple[str, ...]], ...] = ()
    #: Pairs of a column and a text that it must contain.
    containing: tuple[tuple[str, str], ...] = ()
    #: Patterns for the target, as a limit has them.
    tools: tuple[str, ...] = ()
    model_patterns: tuple[str, ...] = ()
    #: The columns that divide it into shares.
    per: tuple[str, ...] = ()
    #: The tenant whose workspaces it covers, or "" for only the workspace in scope.
    tenant_id: str = ""

    @cached_property
    def key(self) -> str:
        return digest([str(self.first_day), str(self.last_day), *astuple(self)[2:]])

    @property
    def home(self) -> str:
        """The id of the workspace that has its counters."""
        return management_id_of(self.tenant_id) if self.tenant_id else current_workspace_id()

    def scope(self) -> AbstractContextManager[None]:
        """Where to evaluate `rows` and `counters`, which keep to the tenant by their own filters."""
        return unscoped() if self.tenant_id else nullcontext()

    def rows(self) -> QuerySet[Spend]:
        """The rows that it covers if their target matches, which only Python can tell."""
        rows = Spend.objects.all()
        if self.tenant_id:
            rows = rows.filter(workspace__in=Workspace.objects.filter(tenant_id=self.tenant_id))
        if not self._judges_targets:
            # Python never sees these rows' targets. Only a pattern covers the calls that clients run.
            rows = rows.exclude(target__startswith=HANDED_OVER_PREFIX)
        return rows.filter(
            Q(*((f"{column}__in", values) for column, values in self.among)),
            # SQLite's `contains` ignores case, and `covers` does not.
            *(GreaterThan(StrIndex(column, Value(text)), 0) for column, text in self.containing),
            day__range=(self.first_day, self.last_day),
        )

    def covers(self, row: Mapping[str, Any]) -> bool:
        return (
            self.first_day <= row["day"] <= self.last_day
            and all(row[column] in values for column, values in self._among)
            and all(text in row[column] for column, text in self.containing)
            and self.covers_target(row["target"])
        )

    def reads(self, column: str) -> bool:
        return column in self.per or column in dict((*self.among, *self.containing))

    def covers_target(self, ref: str) -> bool:
        return is_targeted(ref, self.tools, self.model_patterns)

    def counters(self) -> QuerySet[Counter]:
        counters = Counter.objects.filter(meter=self.key)
        return counters.filter(workspace_id=self.home) if self.tenant_id else counters

    def by_share(self) -> dict[str, Sums]:
        """The present total of each share that has seen a call."""
        return self._totals(None)

    def largest_shares(self, count: int) -> dict[str, Sums]:
        """The shares that have spent most, in falling order, without reading every share's counter."""
        with self.scope():
            ahead = self.counters().exclude(share=HEAD).order_by("-amount").values_list("share", flat=True)
            pending = self.rows().filter(is_pending=True).values_list("is_pending", *self.per).distinct()
            rivals = {*ahead[:count], *(share_of(row[1:]) for row in pending[:_MOST_RIVALS])}
        totals = self._totals(rivals if len(rivals) < _MOST_RIVALS else None)
        return dict(sorted(totals.items(), key=lambda one: (-one[1].amount, one[0]))[:count])

    def _totals(self, shares: Collection[str] | None) -> dict[str, Sums]:
        """With `shares`, the totals of the others may be too low."""
        with self.scope():
            rows = list(_query(self, uses_counter=True, shares=shares))
            return _add_up(self, rows if _has_counter(rows) else list(_query(self, uses_counter=False)))

    def sums_of_rows(self, columns: Sequence[str], **filters: Any) -> dict[str, Sums]:
        """Adds up `SUMS` or `COUNTED` by share, from every row."""
        found: dict[str, Sums] = defaultdict(Sums)
        rows = self.rows().filter(**filters).values_list(*self.groups).annotate(*sums_of(columns))
        with self.scope():
            for row in rows:
                if share := self.share_in(row[: len(self.groups)]):
                    found[share] = found[share].plus(row[len(self.groups) :])
        return found

    def total(self) -> Sums:
        return reduce(Sums.plus, self.by_share().values(), Sums())

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """The columns by which SQL adds up rows: `per`, and the target if Python must judge it."""
        wanted = ("target", *self.per) if self._judges_targets else self.per
        return tuple(dict.fromkeys(wanted)) or ("workspace_id",)

    def share_in(self, group: Sequence[str]) -> str | None:
        """The share of the rows that have these values of `groups`, or None if it does not cover them."""
        values = dict(zip(self.groups, group, strict=True))
        is_covered = not self._judges_targets or self.covers_target(values["target"])
        return share_of(values[column] for column in self.per) if is_covered else None

    @property
    def _judges_targets(self) -> bool:
        return bool(self.tools or self.model_patterns)

    @cached_property
    def _among(self) -> list[tuple[str, frozenset[str]]]:
        return [(column, frozenset(values)) for column, values in self.among]

    def __eq__(self, other: object) -> bool:
        """Comparing the fields would cost each call as many steps as a group has members."""
        return isinstance(other, Meter) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def share_of(values: Iterable[str]) -> str:
    """Spells the values of `Meter.per` as `Counter.share`. It is never `HEAD`, whatever they are."""
    return json.dumps(list(values), ensure_ascii=False)


def values_of(share: str) -> list[str]:
    values: list[str] = json.loads(share)
    return values


def note_complete_counters() -> None:
    """Learns which of the workspace's meters have counters, so that no first call adds up all rows."""
    heads = Counter.objects.filter(share=HEAD, is_complete=True)
    _complete[current_workspace_id()] = set(heads.values_list("meter", flat=True))


class Reading:
    """One statement that reads a share's total: from its counter if it is known to have one, else from rows.

    Both kinds also look for the counter, so a process learns that it came or went with no query of its own.
    """

    def __init__(self, meter: Meter, dimensions: Mapping[str, str]) -> None:
        self._meter, self._complete = meter, _complete[meter.home]
        self._uses_counter = meter.key in self._complete
        self.query = _compiled(meter, self._uses_counter)
        values = [dimensions[column] for column in meter.per]
        self.parameters = (share_of(values), *values)

    def total(self, rows: list[Any]) -> Sums:
        if _has_counter(rows):
            self._complete.add(self._meter.key)
        else:
            self._complete.discard(self._meter.key)
            if self._uses_counter:
                raise CounterGone
        return _add_up(self._meter, rows).get(self.parameters[0], Sums())


@lru_cache(maxsize=4096)
def _compiled(meter: Meter, uses_counter: bool) -> CompiledQuery:
    def build(share: str, *values: str) -> QuerySet[Any, Any]:
        return _query(meter, uses_counter, [share], dict(zip(meter.per, values, strict=True)))

    return (UnscopedCompiledQuery if meter.tenant_id else CompiledQuery)(build, 1 + len(meter.per))


def _query(
    meter: Meter,
    uses_counter: bool,
    shares: Collection[str] | None = None,
    columns_of_share: Mapping[str, str] | None = None,
) -> QuerySet[Any, Any]:
    """Reads counters and sums of rows in one statement, for some shares or else for all.

    Its columns are a counter's share (else null), `is_complete`, the sums to add, the sums to take away,
    and `Meter.groups`. Python subtracts, since SQLite would do it in floats.
    """
    counters, rows = meter.counters(), meter.rows().filter(**columns_of_share or {})
    if not uses_counter:
        counters = counters.filter(share=HEAD)
    elif shares is not None:
        counters = counters.filter(share__in=[HEAD, *shares])
    if uses_counter:
        rows = rows.filter(is_pending=True)
    groups = meter.groups
    taken_away = sums_of(COUNTED) if uses_counter else _zeros()
    selected = [
        _constant("NULL", TextField()),
        _constant("(1 = 0)", BooleanField()),
        *sums_of(SUMS),
        *taken_away,
    ]
    columns = {f"column_{place}": one for place, one in enumerate(selected)}
    sums = rows.values(*groups).annotate(**columns).values_list(*columns, *groups)
    blanks = [_constant("''", CharField()) for _ in groups]
    return counters.values_list("share", "is_complete", *SUMS, *_zeros(), *blanks).union(sums, all=True)


def _has_counter(rows: list[Any]) -> bool:
    return any(row[1] for row in rows)


def _add_up(meter: Meter, rows: list[Any]) -> dict[str, Sums]:
    found: dict[str, Sums] = defaultdict(Sums)
    for row in rows:
        if share := (meter.share_in(row[_GROUPS]) if row[0] is None else row[0]):
            found[share] = found[share].plus(row[_ADDED]).minus(row[_TAKEN_AWAY])
    totals = {share: sums.rounded() for share, sums in found.items()}
    return {share: sums for share, sums in totals.items() if any(sums)}


def sums_of(columns: Iterable[str]) -> list[Func]:
    return [Sum(column) for column in columns]


def _zeros() -> list[Func]:
    return [_constant("0", Spend._meta.get_field(name)) for name in SUMS]


def _constant(sql: str, field: Any) -> Func:
    """Unlike a `Value`, this is no parameter, so PostgreSQL need not be told its type."""
    return Func(template=sql, output_field=field)
