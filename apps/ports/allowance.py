"""Gives a call under a budget a worst case that it cannot exceed."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from apps.ledger.charges import Charge
from apps.ledger.models import Run
from apps.policy import budgets
from apps.ports.targets import Target


class Bound(NamedTuple):
    target: Target
    worst_case: Charge
    #: How much of the worst case the call could do without, if its budgets turn out to have less left.
    surplus: Decimal = Decimal(0)


async def bound(target: Target, arguments: Any, run: Run, covering: Sequence[budgets.Coverage]) -> Bound:
    target = target.bounded() if covering else target
    if not target.takes_allowance:
        return Bound(target, target.worst_case(arguments))
    largest = target.within(None)
    worst_case = largest.worst_case(arguments)
    most = worst_case.amount or Decimal(0)
    if budgets.had_ample_room(covering, run, most):
        return Bound(largest, worst_case, most)
    fitted = target.within(await budgets.remainder(covering, run))
    worst_case, least = fitted.worst_case(arguments), target.worst_case(arguments)
    return Bound(fitted, worst_case, (worst_case.amount or Decimal(0)) - (least.amount or Decimal(0)))
