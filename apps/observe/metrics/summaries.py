"""Sums the metrics of one period, over the runs that the reader may see."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

from django.utils import timezone
from rest_framework import serializers

from apps.core.data import money
from apps.core.data.text import as_utc
from apps.core.db.transactions import repeatable_read
from apps.core.drf.serializers import Strict
from apps.core.http.request_context import Source
from apps.ledger.access import rights
from apps.observe.metrics import rollups
from apps.observe.metrics.dimensions import DIMENSIONS, OF_CALLERS, OF_SUBJECTS, OF_TARGETS, Names
from apps.observe.metrics.rollups import DAY, HOUR
from apps.observe.metrics.run_counts import FINEST, OF_RUNS, REFUSED, Counts, Key, floored, percentile
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

#: Each period's grain and number of time buckets. The last bucket is the current one.
PERIODS = {"1h": (FINEST, 12), "24h": (HOUR, 24), "7d": (DAY, 7), "30d": (DAY, 30), "90d": (DAY, 90)}
MOST_GROUPS = 200


class FiguresQuery(Strict):
    period = serializers.ChoiceField(list(PERIODS), default="24h")
    group_by = serializers.ChoiceField(DIMENSIONS, default="agent")
    sandbox = serializers.BooleanField(default=False, help_text="Sandbox runs, in place of the others.")
    agent = serializers.CharField(required=False)
    workflow = serializers.CharField(required=False)
    model = serializers.CharField(required=False)
    tool = serializers.CharField(required=False, help_text="A ref.")
    source = serializers.ChoiceField([one.value for one in Source], required=False)  # type: ignore[assignment]
    key_id = serializers.CharField(
        required=False, help_text="An API key's id. It stands for those that it replaced too."
    )
    group = serializers.CharField(required=False)
    member = serializers.CharField(required=False, help_text="An address.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "model" in attrs and "tool" in attrs:
            raise serializers.ValidationError(
                {"tool": "A call is to a model or to a tool. Give one of the two."}
            )
        return attrs


class SumSerializer(serializers.Serializer[Any]):
    runs = serializers.IntegerField(help_text="With a model or a tool, those that called it.")
    failed = serializers.IntegerField(help_text="Those that failed or expired.")
    failure_rate = serializers.FloatField(allow_null=True, help_text="Among those that have ended.")
    waiting = serializers.IntegerField(help_text="Those that wait for a person now, whenever they began.")
    p50_ms = serializers.IntegerField(
        allow_null=True, help_text="Of runs. With a model or a tool, of its calls."
    )
    p95_ms = serializers.IntegerField(allow_null=True)
    calls = serializers.IntegerField()
    failed_calls = serializers.IntegerField()
    tokens = serializers.IntegerField()
    cost = serializers.CharField(help_text="USD, of the entries that have a price.")
    unpriced_entries = serializers.IntegerField()
    refusals = serializers.DictField(child=serializers.IntegerField(), help_text="By gate.")


class StepSumSerializer(SumSerializer):
    since = serializers.DateTimeField()


class GroupSumSerializer(SumSerializer):
    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        told = "If `group_by` names it."
        values = {name: serializers.CharField(required=False, help_text=told) for name in DIMENSIONS}
        return {**values, "label": serializers.CharField(), **super().get_fields()}


class FiguresSerializer(serializers.Serializer[Any]):
    since = serializers.DateTimeField()
    step_seconds = serializers.IntegerField()
    uncounted_runs = serializers.IntegerField(help_text="Above 0, the figures fall short for the moment.")
    total = SumSerializer()
    series = StepSumSerializer(many=True)
    results = GroupSumSerializer(many=True, help_text="The dearest 200.")


@dataclass
class Sum:
    counts: Counts = field(default_factory=Counter)

    @property
    def cost(self) -> Decimal:
        return Decimal(self.counts["cost"]).scaleb(-money.PLACES)

    @property
    def refusals(self) -> dict[str, int]:
        gates = {name.removeprefix(REFUSED): n for name, n in self.counts.items() if name.startswith(REFUSED)}
        return dict(sorted(gates.items(), key=lambda item: (-item[1], item[0])))

    def as_json(self) -> dict[str, Any]:
        counts = self.counts
        return {
            **{
                name: counts[name]
                for name in ("runs", "failed", "waiting", "calls", "failed_calls", "tokens")
            },
            "failure_rate": counts["failed"] / counts["ended"] if counts["ended"] else None,
            "p50_ms": percentile(counts, 0.5),
            "p95_ms": percentile(counts, 0.95),
            "cost": money.as_text(self.cost),
            "unpriced_entries": counts["unpriced"],
            "refusals": self.refusals,
        }


def metrics_for(actor: Actor, query: dict[str, Any]) -> dict[str, Any]:
    actor.require(Action.READ)
    (grain, steps), split, names = PERIODS[query["period"]], query["group_by"], Names(actor)
    asked = names.asked_in(query)
    hidden, involved = set(rights.hidden_from(actor)), {*asked, split}
    total, series, groups = Sum(), defaultdict[datetime, Sum](Sum), defaultdict[str, Sum](Sum)
    with repeatable_read():
        live, uncounted = rollups.not_rolled_up()
        since = floored(timezone.now(), grain) - timedelta(seconds=grain * (steps - 1))
        stored = rollups.stored(
            grain,
            since,
            sandbox=query["sandbox"],
            is_detailed=bool(involved & {*OF_CALLERS}),
            with_targets=bool(involved & {*OF_TARGETS}),
        )
        for key, counts in chain(stored, live):
            if (
                key.start < since
                or key.sandbox != query["sandbox"]
                or hidden.intersection(key.lineage.split())
            ):
                continue
            if not all(value in names.values(name, key) for name, value in asked.items()):
                continue
            if matching := _matching_counts(key, counts, asked, names):
                total.counts.update(matching)
                series[floored(key.start, grain)].counts.update(matching)
            for value in names.values(split, key):
                if matching := _matching_counts(key, counts, {**asked, split: value}, names):
                    groups[value].counts.update(matching)
    starts = [since + timedelta(seconds=grain * step) for step in range(steps)]
    ranked = sorted(groups, key=lambda value: (-groups[value].cost, -groups[value].counts["runs"], value))
    return {
        "since": as_utc(since),
        "step_seconds": grain,
        "uncounted_runs": uncounted,
        "total": total.as_json(),
        "series": [{"since": as_utc(start), **series[start].as_json()} for start in starts],
        "results": [
            {split: value, "label": names.label(split, value), **groups[value].as_json()}
            for value in ranked[:MOST_GROUPS]
        ],
    }


def _matching_counts(key: Key, counts: Counts, asked: dict[str, str], names: Names) -> dict[str, int]:
    """Returns the part of a row's counts that applies under the filters.

    Each call is in two rows, its target's and its run's, so only one kind is used. A child run adds its calls
    and costs to its ancestors, but does not count as a run of theirs.
    """
    if bool(key.target) != any(name in asked for name in OF_TARGETS):
        return {}
    subjects = [(name, asked[name]) for name in OF_SUBJECTS if name in asked]
    if key.target or not subjects or names.own_subject(key) in subjects:
        return counts
    return {name: n for name, n in counts.items() if not name.startswith(OF_RUNS) or name == "failed_calls"}
