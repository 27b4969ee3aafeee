"""A workspace's costs, grouped by a column or by a dimension of the metrics."""

from decimal import Decimal
from typing import Any

from django.db.models import Count, F, Q, Sum
from django.db.models.functions import TruncDate
from rest_framework import serializers

from apps.core.data import money
from apps.core.drf.filters import PeriodQuery, within
from apps.ledger.access.runs import hidden_run
from apps.ledger.models import CostEntry
from apps.observe.metrics.dimensions import DIMENSIONS, Names
from apps.observe.metrics.run_counts import Key
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

_COLUMNS = {"source_kind": F("source_kind"), "source": F("source"), "day": TruncDate("created_at")}
#: The metrics' dimensions. A cost's `source` is what was called, so the run's is named `run_source`.
_DIMENSIONS = {"run_source" if name == "source" else name: name for name in DIMENSIONS}
_OF_RUN = ("run__sandbox", "run__lineage", "run__door", "run__principal_id", "run__key_line", "source")


class CostQuery(PeriodQuery):
    limit = before = None  # type: ignore[assignment]
    group_by = serializers.ChoiceField([*_COLUMNS, *_DIMENSIONS], default="source_kind")
    sandbox = serializers.BooleanField(required=False, help_text="By default both kinds of run count.")


class CostsSerializer(serializers.Serializer[Any]):
    total = serializers.CharField(help_text="USD, of the entries that have a price.")
    results = serializers.ListField(
        child=serializers.DictField(),
        help_text="Each with its `group_by` value, `amount`, `entries` and `unpriced_entries`.",
    )


def split(actor: Actor, query: dict[str, Any]) -> dict[str, Any]:
    actor.require(Action.READ)
    costs, name = CostEntry.objects.filter(within(query)), query["group_by"]
    if (is_hidden := hidden_run(actor, "run__")) is not None:
        costs = costs.exclude(is_hidden)
    if "sandbox" in query:
        costs = costs.filter(run__sandbox=query["sandbox"])
    keys = costs.values_list(*([_COLUMNS[name]] if name in _COLUMNS else _OF_RUN))
    sums = keys.annotate(sum=Sum("amount"), entries=Count("id"), unpriced=Count("id", filter=Q(amount=None)))
    total, names, groups = Decimal(0), Names(actor), dict[str, tuple[Decimal, int, int]]()
    for *key, amount, entries, unpriced in sums.order_by():
        amount = money.rounded(amount or Decimal(0))
        total += amount
        values = names.values(_DIMENSIONS[name], Key._make([None, *key])) if name in _DIMENSIONS else key
        for value in map(str, values):
            before = groups.get(value, (Decimal(0), 0, 0))
            groups[value] = before[0] + amount, before[1] + entries, before[2] + unpriced
    return {
        "total": money.as_text(total),
        "results": [
            {name: value, "amount": money.as_text(amount), "entries": entries, "unpriced_entries": unpriced}
            for value, (amount, entries, unpriced) in sorted(groups.items())
        ],
    }
