"""What a budget covers, what has been spent under it, and whether one more call fits."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

from django.db.models import DecimalField, Func, Q, QuerySet, Sum
from django.utils import timezone

from apps.core.data import money
from apps.core.db.reads import read
from apps.core.db.statements import CompiledQuery
from apps.core.errors import Code, SoitError
from apps.ledger.charges import Charge
from apps.ledger.commit.checks import Check
from apps.ledger.models import KINDS, CostEntry, Run, Spend, Step, Subject
from apps.policy.models import Budget
from apps.tenancy.models import ApiKey, Group, Membership

_MAX_SURPLUS_FRACTION = Decimal("0.2")
_AMPLE_ROOM_FACTOR = 100
_NOTHING = Func(template="0", output_field=DecimalField())


@dataclass(frozen=True)
class Usage:
    spent: Decimal
    reserved: Decimal

    @classmethod
    def of(cls, sums: list[Any]) -> "Usage":
        return cls(*(exact(sum(row[column] or 0 for row in sums)) for column in (0, 1)))


@dataclass(frozen=True)
class Coverage:
    """A budget with its names resolved to ids. A filter of None matches all; an empty one matches nothing."""

    budget: Budget
    #: A run is covered only if each of these subjects is its own or an ancestor's.
    subject_ids: Collection[str]
    principal_ids: Collection[str] | None
    key_lines: Collection[str] | None
    _queries: dict[tuple[date, bool], CompiledQuery] = field(default_factory=dict, compare=False, repr=False)
    #: The remainder that this process last saw, by share. It only saves a read: admission checks for itself.
    last_left: dict[str, Decimal] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, budget: Budget) -> "Coverage":
        principal_ids = key_lines = None
        subject_ids = [
            Subject.present().filter(kind=kind, name=name).values_list("id", flat=True).first() or "gone"
            for kind in KINDS
            if (name := getattr(budget, kind))
        ]
        if budget.group or budget.member or budget.service_account:
            members = Membership.objects.filter(**({"user__email": budget.member} if budget.member else {}))
            if budget.group:
                members = members.filter(user__email__in=Group.find(budget.group).members)
            if budget.service_account:
                members = members.filter(service_account__name=budget.service_account)
            principal_ids = set(members.values_list("user_id", flat=True))
        if budget.api_key:
            key_lines = set(keys_named(budget.api_key).values_list("line", flat=True))
        return cls(budget, subject_ids, principal_ids, key_lines)

    def covers(self, run: Run) -> bool:
        return (
            all(subject_id in run.lineage for subject_id in self.subject_ids)
            and (self.principal_ids is None or run.principal_id in self.principal_ids)
            and (self.key_lines is None or run.key_line in self.key_lines)
        )

    def share_of(self, run: Run) -> str:
        """Returns the share that the run is charged to: its root run, its principal, or "" if undivided."""
        if self.budget.period == Budget.Period.RUN:
            return run.root_id or run.id
        return run.principal_id if self.budget.per else ""

    def first_day(self, today: date) -> date:
        starts: dict[str, date] = {Budget.Period.DAY: today, Budget.Period.MONTH: today.replace(day=1)}
        return starts.get(self.budget.period, date.min)

    def rows(self, today: date) -> QuerySet[Spend]:
        return Spend.objects.filter(self._coverage_filter(), day__gte=self.first_day(today))

    def usage(self, share: str = "") -> Usage:
        return Usage.of(self.query(timezone.now().date(), bool(share)).all(share))

    def query(self, today: date, is_per_share: bool) -> CompiledQuery:
        """Returns the query for the spent and reserved totals, whose parameter is a share.

        It is one statement, so that a call which settles meanwhile is counted exactly once.
        """
        key = today, is_per_share
        if (query := self._queries.get(key)) is None:
            self._queries.clear()
            is_per_run = self.budget.period == Budget.Period.RUN
            build = self._sums_of_run if is_per_run else partial(self._sums, *key)
            query = self._queries[key] = CompiledQuery(build, 1)
        return query

    def _sums(self, today: date, is_per_share: bool, share: str) -> QuerySet[Any, Any]:
        rows = self.rows(today).filter(**({"principal_id": share} if is_per_share else {}))
        return _summed(rows, Sum("amount"), Sum("reserved"))

    def _sums_of_run(self, run_id: str) -> QuerySet[Any, Any]:
        runs = Run.objects.filter(Q(id=run_id) | Q(root_id=run_id), self._coverage_filter())
        spent = _summed(CostEntry.objects.filter(run__in=runs), Sum("amount"), _NOTHING)
        held = _summed(Step.objects.filter(run__in=runs).exclude(reserved=None), _NOTHING, Sum("reserved"))
        return spent.union(held, all=True)

    def _coverage_filter(self) -> Q:
        """The filter for what the budget covers. `Run` and `Spend` both have these columns."""
        parts = [
            *(("lineage__contains", subject_id) for subject_id in self.subject_ids),
            ("principal_id__in", self.principal_ids),
            ("key_line__in", self.key_lines),
        ]
        return Q(*(part for part in parts if part[1] is not None))


def keys_named(name_or_id: str) -> QuerySet[ApiKey]:
    return ApiKey.objects.filter(Q(id=name_or_id) | Q(name=name_or_id))


def exact(amount: Decimal | int | None) -> Decimal:
    return money.rounded(Decimal(amount or 0))


class Exceeded(SoitError):
    def __init__(self, coverage: Coverage, share: str, usage: Usage, worst_case: Decimal) -> None:
        budget = coverage.budget
        self.coverage, self.share = coverage, share
        #: True if the call would not fit even if every call in flight cost nothing.
        self.is_spent = usage.spent + worst_case > budget.ceiling
        held = f", ${money.as_text(usage.reserved)} is reserved" if usage.reserved else ""
        super().__init__(
            Code.BUDGET_EXCEEDED,
            f"The budget {budget.name!r} is ${budget.amount}. ${money.as_text(usage.spent)} is "
            f"spent{held}, and "
            f"this call could cost ${money.as_text(worst_case)}. An owner can raise it under "
            "Admin > Budgets.",
            {"budget": budget.name},
        )


def require_price(coverage: Coverage, ref: str, worst_case: Charge) -> Decimal:
    if worst_case.amount is None:
        name = coverage.budget.name
        message = (
            f"{ref} has no known price, so it cannot be held to the budget {name!r}. An owner can set "
            "one, or 0."
        )
        raise SoitError(Code.PRICE_REQUIRED, message, {"budget": name})
    return worst_case.amount


def had_ample_room(covering: Collection[Coverage], run: Run, amount: Decimal) -> bool:
    """Whether each budget had so much left at its last admission that the exact remainder cannot matter."""
    return all(one.last_left.get(one.share_of(run), 0) > amount * _AMPLE_ROOM_FACTOR for one in covering)


async def remainder(covering: Collection[Coverage], run: Run) -> Decimal:
    """The least that any of these budgets has left for the run, beyond what is spent and reserved."""
    left, today = [], timezone.now().date()
    for coverage in covering:
        share = coverage.share_of(run)
        usage = Usage.of(await read(coverage.query(today, bool(share)), share))
        left.append(coverage.budget.ceiling - usage.spent - usage.reserved)
    return min(left)


def check(coverage: Coverage, run: Run, day: date, worst_case: Decimal, surplus: Decimal) -> Check:
    """Builds the budget check for the admission commit, which has reserved `worst_case` on `day`.

    `surplus` is the part of `worst_case` that the call sized from the budget's remainder. Concurrent calls
    that read the same remainder could take all of it, so a call whose surplus is now too large a fraction is
    refused, and sizes itself again.
    """
    share = coverage.share_of(run)

    def judge(rows: list[Any]) -> None:
        usage = Usage.of(rows)
        left = coverage.budget.ceiling - usage.spent - usage.reserved
        if coverage.budget.period != Budget.Period.RUN:
            coverage.last_left[share] = left
        if left < 0 or surplus > (left + worst_case) * _MAX_SURPLUS_FRACTION:
            raise Exceeded(coverage, share, Usage(usage.spent, usage.reserved - worst_case), worst_case)

    # Lock by name, so that processes with different revisions of a budget still take turns.
    return Check(
        coverage.query(day, bool(share)),
        (share,),
        judge,
        f"{run.workspace_id} {coverage.budget.name} {share}",
    )


def _summed(rows: QuerySet[Any], spent: Any, held: Any) -> QuerySet[Any, Any]:
    sums: QuerySet[Any, Any] = rows.values("workspace_id").annotate(spent=spent, held=held)
    return sums.values_list("spent", "held")
