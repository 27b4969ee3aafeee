"""Gives a call under a budget a worst case that it cannot exceed."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from apps.core.loop import offload_unless
from apps.ledger.charges import Charge
from apps.policy import budgets
from apps.ports.targets import Target


class Bound(NamedTuple):
    target: Target
    worst_case: Charge
    #: How much of the worst case the call could do without, if its budgets turn out to have less left.
    surplus: Decimal = Decimal(0)


async def bound(
    target: Target, arguments: Any, covering: Sequence[budgets.Claim], *, is_quick: bool
) -> Bound:
    async def worst_case_of(one: Target) -> Charge:
        return await offload_unless(is_quick, one.worst_case, arguments)

    target = target.bounded() if covering else target
    if not target.takes_allowance:
        return Bound(target, await worst_case_of(target))
    largest = target.within(None)
    worst_case = await worst_case_of(largest)
    most = worst_case.amount or Decimal(0)
    if budgets.had_ample_room(covering, most):
        return Bound(largest, worst_case, most)
    fitted = target.within(await budgets.remainder(covering))
    worst_case, least = await worst_case_of(fitted), await worst_case_of(target)
    return Bound(fitted, worst_case, (worst_case.amount or Decimal(0)) - (least.amount or Decimal(0)))
