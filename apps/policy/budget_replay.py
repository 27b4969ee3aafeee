"""Holds past calls to a draft's budgets, for a backtest."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal

from apps.core.errors import Code, SoitError
from apps.ledger.models import SUMS, Step
from apps.policy.budget_definitions import BUDGETS
from apps.policy.budgets import Claim, Coverage, title_of
from apps.policy.meters import Sums, share_of

#: A budget, the first day of its period, and a share.
_Bucket = tuple[str, date, str]


class BudgetReplay:
    """Give it the calls oldest first. A tenant's budget needs those of all the tenant's workspaces."""

    def __init__(self) -> None:
        self._spent: dict[_Bucket, Decimal] = {}
        #: By budget and period: what each share had spent before the day of the first call.
        self._earlier: dict[tuple[str, date], dict[str, Sums]] = {}

    def count(self, step: Step, budgets: Sequence[Coverage]) -> None:
        """Raises if the call does not fit, and otherwise adds its cost."""
        claims = [claim for one in budgets if (claim := one.claim_on(step.run, step.target))]
        buckets = {self._bucket(claim, step.created_at.date()): claim.budget for claim in claims}
        amounts = [cost.amount for cost in step.costs.all()]
        amount = sum(filter(None, amounts), Decimal(0))
        for bucket, budget in buckets.items():
            if None in amounts:
                raise SoitError(
                    Code.PRICE_REQUIRED, f"It has no price, and the {title_of(budget)} covers it."
                )
            worst_case = Decimal(step.decisions["policy"]["worst_case"] or amount)
            if self._spent[bucket] + worst_case > budget.ceiling:
                raise SoitError(
                    Code.BUDGET_EXCEEDED, f"The {title_of(budget)} had no room for its worst case."
                )
        for bucket in buckets:
            self._spent[bucket] += amount

    def _bucket(self, claim: Claim, day: date) -> _Bucket:
        period = f"{claim.budget.workspace_id} {claim.budget.name}", claim.coverage.first_day(day)
        if (bucket := (*period, claim.share)) not in self._spent:
            earlier = Sums()
            if claim.budget.has_a_total:
                meter = claim.coverage.meter(day)
                if period not in self._earlier:
                    self._earlier[period] = meter.sums_of_rows(SUMS, day__lt=day)
                earlier = self._earlier[period][share_of(claim.dimensions[column] for column in meter.per)]
            self._spent[bucket] = earlier.rounded().amount
        return bucket


def changed(draft: Sequence[Coverage], present: Sequence[Coverage]) -> list[Coverage]:
    """The draft's new and changed budgets. The calls have already passed the others."""
    same = [(one.tenant_id, BUDGETS.describe(one.budget)) for one in present]
    return [one for one in draft if (one.tenant_id, BUDGETS.describe(one.budget)) not in same]
