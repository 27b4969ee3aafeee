"""What one person has spent, for someone who may not read the workspace's metrics."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from apps.core.data import money
from apps.core.db.transactions import repeatable_read
from apps.observe.metrics import rollups
from apps.observe.metrics.periods import Period
from apps.tenancy.actors import Actor


def in_periods(actor: Actor, periods: Sequence[Period]) -> list[dict[tuple[str, str], Decimal]]:
    """For each period, the cost by lineage and target. It counts sandbox runs too, as budgets do."""
    found = []
    with repeatable_read():
        live, _ = rollups.not_rolled_up(principal_id=actor.user_id)
        for period in periods:
            parts = [part for part in live if period.bounds[0] <= part[0].start < period.bounds[-1]]
            for sandbox in (False, True):
                stored = rollups.stored(
                    period.as_one_step(),
                    sandbox=sandbox,
                    is_detailed=True,
                    with_targets=True,
                    principal_id=actor.user_id,
                )
                parts += [(key, counts) for _, key, counts in stored]
            costs = Counter[tuple[str, str]]()
            for key, counts in (part for part in parts if part[0].target):
                costs[key.lineage, key.target] += counts.get("cost", 0)
            found.append({what: Decimal(units).scaleb(-money.PLACES) for what, units in (+costs).items()})
    return found
