"""What each run of a list adds to the figure that the list was opened from.

A figure counts each cost and each refusal once: for the run that made the call, at the call's own time. So a
row's share leaves out its children's calls, calls to other models or tools, and calls outside the period.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from django.db.models import BigIntegerField, Count, Q, QuerySet, Sum
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from apps.core.data import money
from apps.core.drf.filters import within
from apps.ledger.models import CostEntry, Run, Step, StepType
from apps.observe.runs.filters import query_in
from apps.observe.runs.totals import TOKENS


@dataclass
class Share:
    #: Of the entries that have a price.
    cost: Decimal = field(default_factory=Decimal)
    unpriced: int = 0
    tokens: int = 0
    refusals: int = 0


class Shares:
    def __init__(self, filters: Mapping[str, str]) -> None:
        self._query = query = query_in(filters)
        #: If so, a run counts for what it did in that period. Otherwise it counts whole.
        self.is_of_a_period = "active_from" in query
        self.target = query.get("model") or query.get("tool") or ""

    def of_each(self, runs: Sequence[Run]) -> dict[str, Share]:
        shares = {run.id: Share() for run in runs}
        for row in self._costs(list(shares)).values("run_id").annotate(**_cost_sums()).order_by():
            shares[row["run_id"]] = _share_of(row)
        for run_id, count in (
            self._refusals(list(shares)).values_list("run_id").annotate(Count("id")).order_by()
        ):
            shares[run_id].refusals = count
        return shares

    def of_all(self, run_ids: Sequence[str]) -> Share:
        total = _share_of(self._costs(run_ids).aggregate(**_cost_sums()))
        total.refusals = self._refusals(run_ids).count()
        return total

    def _costs(self, run_ids: Any) -> QuerySet[CostEntry]:
        return CostEntry.objects.filter(self._calls("source"), run_id__in=run_ids)

    def _refusals(self, run_ids: Any) -> QuerySet[Step]:
        if not (gate := self._query.get("gate")):
            return Step.objects.none()
        steps = Step.objects.filter(self._calls("target"), run_id__in=run_ids).exclude(type=StepType.NODE)
        return steps.exclude(refused_at="") if gate == "any" else steps.filter(refused_at=gate)

    def _calls(self, column: str) -> Q:
        """Matches the calls that the filters are about. `column` holds the ref that was called."""
        query, targets = self._query, Q()
        if model := query.get("model"):
            targets |= Q(**{column: f"model:{model}"})
        if tool := query.get("tool"):
            targets |= Q(**{column: tool}) | Q(**{f"{column}__endswith": f":{tool}"})
        period = {"from": query["active_from"], "to": query.get("to")} if self.is_of_a_period else {}
        return targets & within(period)


def _cost_sums() -> dict[str, Any]:
    tokens = {name: Sum(Cast(KT(f"quantities__{name}"), BigIntegerField())) for name in TOKENS}
    return {"cost": Sum("amount"), "unpriced": Count("id", filter=Q(amount=None)), **tokens}


def _share_of(sums: Mapping[str, Any]) -> Share:
    tokens = sum(int(sums[name] or 0) for name in TOKENS)
    return Share(money.rounded(sums["cost"] or Decimal(0)), sums["unpriced"], tokens)
