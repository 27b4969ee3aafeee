"""What a budget covers, what has been spent under it, and whether one more call fits."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from django.db.models import Q, QuerySet, Sum, Value
from django.utils import timezone

from apps.core import money
from apps.core.errors import Code, SoitError
from apps.ledger.charges import Charge
from apps.ledger.models import KINDS, CostEntry, Run, Spend, Step, Subject
from apps.policy.models import Budget
from apps.tenancy.models import ApiKey, Group, Membership


@dataclass(frozen=True)
class Usage:
    spent: Decimal
    reserved: Decimal


@dataclass(frozen=True)
class Coverage:
    """A budget with its names looked up. None leaves it open; an empty collection covers nothing."""

    budget: Budget
    #: A run must be of each of these, or have been called by one that is.
    subject_ids: Collection[str]
    principal_ids: Collection[str] | None
    key_lines: Collection[str] | None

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
        """Which of the budget's pots the run draws on."""
        if self.budget.period == Budget.Period.RUN:
            return run.root_id or run.id
        return run.principal_id if self.budget.per else ""

    def first_day(self, today: date) -> date:
        starts: dict[str, date] = {Budget.Period.DAY: today, Budget.Period.MONTH: today.replace(day=1)}
        return starts.get(self.budget.period, date.min)

    def rows(self, today: date) -> QuerySet[Spend]:
        return Spend.objects.filter(self._narrowing(), day__gte=self.first_day(today))

    def usage(self, share: str = "") -> Usage:
        """In one statement, so that a call which settles meanwhile is counted exactly once."""
        if self.budget.period == Budget.Period.RUN:
            runs = Run.objects.filter(Q(id=share) | Q(root_id=share), self._narrowing())
            spent: Any = CostEntry.objects.filter(run__in=runs).values("workspace_id")
            held = Step.objects.filter(run__in=runs).exclude(reserved=None).values("workspace_id")
            sums = dict(
                spent.annotate(total=Sum("amount"))
                .values_list(Value(False), "total")
                .union(held.annotate(total=Sum("reserved")).values_list(Value(True), "total"), all=True)
            )
            return Usage(exact(sums.get(False)), exact(sums.get(True)))
        rows_of_share = self.rows(timezone.now().date()).filter(**({"principal_id": share} if share else {}))
        return Usage(*map(exact, rows_of_share.aggregate(Sum("amount"), Sum("reserved")).values()))

    def _narrowing(self) -> Q:
        """Runs and `Spend` have these columns alike."""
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
        #: It would not fit even if every call in flight came to nothing.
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


def check(coverage: Coverage, run: Run, worst_case: Decimal) -> None:
    """Call it in the admission's transaction, with the budget's share locked."""
    usage = coverage.usage(share := coverage.share_of(run))
    if usage.spent + usage.reserved + worst_case > coverage.budget.ceiling:
        raise Exceeded(coverage, share, usage, worst_case)
