"""A workspace's costs, split by one of their columns."""

from decimal import Decimal
from typing import Any

from django.db.models import Count, F, Q, Sum
from django.db.models.functions import TruncDate
from rest_framework import serializers

from apps.core import money
from apps.core.filters import PeriodQuery, within
from apps.ledger.access import hidden_run
from apps.ledger.models import CostEntry
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

_GROUPS = {"source_kind": F("source_kind"), "source": F("source"), "day": TruncDate("created_at")}


class CostQuery(PeriodQuery):
    limit = before = None  # type: ignore[assignment]
    group_by = serializers.ChoiceField(list(_GROUPS), default="source_kind")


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
    sums = costs.values(key=_GROUPS[name]).annotate(
        sum=Sum("amount"), entries=Count("id"), unpriced=Count("id", filter=Q(amount=None))
    )
    rows = [(row, money.rounded(row["sum"] or Decimal(0))) for row in sums.order_by("key")]
    return {
        "total": money.as_text(sum((amount for _, amount in rows), Decimal(0))),
        "results": [
            {
                name: str(row["key"]),
                "amount": money.as_text(amount),
                "entries": row["entries"],
                "unpriced_entries": row["unpriced"],
            }
            for row, amount in rows
        ],
    }
