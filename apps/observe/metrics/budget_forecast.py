"""How much of each budget is spent, and a forecast for the end of its period."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

from django.utils import timezone

from apps.policy.budgets import Coverage, Usage, days_of, exact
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
    reserved: Decimal = Decimal(0)
    #: When its period ends.
    until: datetime | None = None

    @property
    def percent(self) -> int:
        return int(100 * self.spent / self.budget.ceiling) if self.budget.ceiling else 100

    @property
    def percent_with_reserved(self) -> int:
        return int(100 * (self.spent + self.reserved) / self.budget.ceiling) if self.budget.ceiling else 100

    @property
    def left(self) -> Decimal:
        return max(self.budget.ceiling - self.spent - self.reserved, Decimal(0))

    @property
    def runs_out_at(self) -> datetime | None:
        """When the amount will be spent at the current rate, if that is still to come in this period."""
        is_of_all_shares = self.budget.per and not self.share
        if is_of_all_shares or self.percent >= 100 or not (self.since and self.until and self.projected):
            return None
        share_of_period = float(self.budget.ceiling / self.projected)
        return self.since + (self.until - self.since) * share_of_period if share_of_period < 1 else None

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
    if not coverage.budget.per:
        return usage_now(coverage.budget, coverage.usage())
    share, usage = next(iter(coverage.largest_shares(1).items()), ("", Usage(exact(0), exact(0))))
    return usage_now(coverage.budget, usage, share)


def usage_now(budget: Budget, usage: Usage, share: str = "") -> BudgetUsage:
    """Places a usage in the budget's present period."""
    since = until = elapsed = None
    if budget.period != Budget.Period.TOTAL:
        now = timezone.now()
        first, last = days_of(budget.period, now.date())
        since, until = (datetime.combine(day, time(), UTC) for day in (first, last + timedelta(days=1)))
        elapsed = (now - since) / (until - since)
    return BudgetUsage(
        budget=budget,
        spent=usage.spent,
        reserved=usage.reserved,
        share=share,
        since=since,
        until=until,
        elapsed=elapsed,
    )
