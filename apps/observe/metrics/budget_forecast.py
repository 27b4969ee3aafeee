"""How much of each budget is spent, and a forecast for the end of its period."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

from django.utils import timezone

from apps.policy.budgets import Coverage, days_of, exact
from apps.policy.models import Budget

#: No forecast is made until this share of the period has passed.
_MIN_ELAPSED_SHARE = 0.05


@dataclass(frozen=True)
class BudgetUsage:
    budget: Budget
    #: For a budget with `per`, the amount of the share that has spent most.
    spent: Decimal
    since: datetime | None
    #: The share of its period that has passed.
    elapsed: float | None
    #: For a budget with `per`, that share.
    share: str = ""

    @property
    def percent(self) -> int:
        return int(100 * self.spent / self.budget.ceiling) if self.budget.ceiling else 100

    @property
    def projected(self) -> Decimal | None:
        """The spend by the end of the period, at the current rate."""
        return (
            exact(self.spent / Decimal(self.elapsed))
            if self.elapsed and self.elapsed >= _MIN_ELAPSED_SHARE
            else None
        )

    @property
    def will_run_out(self) -> bool:
        return self.percent >= 100 or (self.projected or 0) > self.budget.ceiling


def of_budgets(hidden_subjects: Collection[str] = ()) -> list[BudgetUsage]:
    """Returns each budget's usage, the fullest first. Sandbox runs count against budgets too."""
    coverages = map(Coverage.of, Budget.objects.exclude(period__in=Budget.WITHOUT_A_TOTAL).order_by("name"))
    burns = (_burn(one) for one in coverages if not {*one.subject_ids} & {*hidden_subjects})
    return sorted(burns, key=lambda burn: -burn.percent)


def _burn(coverage: Coverage) -> BudgetUsage:
    budget, now = coverage.budget, timezone.now()
    shares = coverage.spent_by_share().items()
    share, spent = max(shares, key=lambda one: one[1], default=("", exact(0)))
    if budget.period == Budget.Period.TOTAL:
        return BudgetUsage(budget, spent, None, None, share)
    first, last = days_of(budget.period, now.date())
    since = datetime.combine(first, time(), UTC)
    return BudgetUsage(budget, spent, since, (now - since) / (last - first + timedelta(days=1)), share)
