"""Sums the metrics of one period, over the runs that the reader may see."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, pairwise
from typing import Any
from zoneinfo import ZoneInfo

from django.utils import timezone
from rest_framework import serializers

from apps.core.data import money
from apps.core.data.text import as_utc
from apps.core.data.zones import zones
from apps.core.db.transactions import repeatable_read
from apps.core.drf.serializers import Strict
from apps.core.http.request_context import Source
from apps.ledger.access import rights
from apps.observe.metrics import periods, rollups
from apps.observe.metrics.dimensions import DIMENSIONS, OF_CALLERS, OF_SUBJECTS, OF_TARGETS, Names
from apps.observe.metrics.periods import Period
from apps.observe.metrics.run_counts import OF_RUNS, REFUSED, Counts, Key, percentile
from apps.tenancy.actors import Actor
from apps.tenancy.cost_centers import UNALLOCATED
from apps.tenancy.roles import Action

MOST_GROUPS = 200
MOST_DAYS = 3660


class FiguresQuery(Strict):
    period = serializers.ChoiceField(
        list(periods.NAMES), required=False, help_text="By default `24h`. `month` is the calendar's."
    )
    first_day = serializers.DateField(required=False, help_text="With `last_day`, in place of `period`.")
    last_day = serializers.DateField(required=False, help_text="It is included.")
    timezone = serializers.CharField(default="UTC", help_text="Where days begin, such as Europe/Berlin.")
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
    cost_center = serializers.CharField(required=False, help_text=f"A name, or {UNALLOCATED}.")
    member = serializers.CharField(required=False, help_text="An address.")

    def validate_timezone(self, name: str) -> str:
        if name not in zones():
            raise serializers.ValidationError("Give the name of a time zone, such as Europe/Berlin.")
        return name

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "model" in attrs and "tool" in attrs:
            raise serializers.ValidationError(
                {"tool": "A call is to a model or to a tool. Give one of the two."}
            )
        first, last = attrs.get("first_day"), attrs.get("last_day")
        if not (first or last):
            return {"period": "24h", **attrs}
        if "period" in attrs:
            raise serializers.ValidationError({"period": "Give a period, or a first and a last day."})
        if not (first and last and first <= last):
            raise serializers.ValidationError({"last_day": "Give a first day, and a last day not before it."})
        if first.year < 2000 or last.year > 2999 or (last - first).days >= MOST_DAYS:
            raise serializers.ValidationError({"first_day": "Give at most ten years, from 2000 to 2999."})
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
    until = serializers.DateTimeField()
    cost_by = serializers.DictField(
        child=serializers.CharField(),
        help_text="The cost by `group_by`, unless that is about who called. No cost is in it twice: one that "
        "belongs to two rows is under both names, as in `boss + support`.",
    )


class GroupSumSerializer(SumSerializer):
    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        told = "If `group_by` names it."
        values = {name: serializers.CharField(required=False, help_text=told) for name in DIMENSIONS}
        return {**values, "label": serializers.CharField(), **super().get_fields()}


class FiguresSerializer(serializers.Serializer[Any]):
    since = serializers.DateTimeField()
    until = serializers.DateTimeField()
    step_seconds = serializers.IntegerField(help_text="A step's usual length. Each has its own `until`.")
    missing_before = serializers.DateTimeField(
        allow_null=True, help_text="The period has costs before this time, but no figures are kept of them."
    )
    utc_days_before = serializers.DateTimeField(
        allow_null=True, help_text="Before this time only UTC days are known. Each counts where its noon is."
    )
    rows_overlap = serializers.BooleanField(help_text="Something is in several rows, and once in the total.")
    uncounted_runs = serializers.IntegerField(help_text="Above 0, the figures fall short for the moment.")
    total = SumSerializer()
    series = StepSumSerializer(many=True)
    results = GroupSumSerializer(many=True, help_text="The dearest 200.")


@dataclass
class Sum:
    counts: Counts = field(default_factory=Counter)
    cost_by: Counts = field(default_factory=Counter)

    @property
    def cost(self) -> Decimal:
        return _dollars(self.counts["cost"])

    @property
    def refusals(self) -> dict[str, int]:
        counts = +self.counts
        gates = {name.removeprefix(REFUSED): n for name, n in counts.items() if name.startswith(REFUSED)}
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
    period, split, names = _period_of(query), query["group_by"], Names(actor)
    asked, hidden = names.asked_in(query), set(rights.hidden_from(actor))
    total, series, groups = Sum(), [Sum() for _ in period.bounds[1:]], defaultdict[str, Sum](Sum)
    shared = Sum()

    def rows(steps: Period, involved: set[str]) -> Iterator[tuple[int, Key, Counts]]:
        stored = rollups.stored(
            steps,
            sandbox=query["sandbox"],
            is_detailed=bool(involved & {*OF_CALLERS}),
            with_targets=bool(involved & {*OF_TARGETS}),
        )
        unstored = (
            (bisect_right(steps.bounds, key.start) - 1, key, counts)
            for key, counts in live
            if steps.bounds[0] <= key.start < steps.bounds[-1] and key.sandbox == query["sandbox"]
        )
        for step, key, counts in chain(stored, unstored):
            is_visible = hidden.isdisjoint(key.lineage.split())
            if is_visible and all(value in names.values(name, key) for name, value in asked.items()):
                yield step, key, counts

    # There are many more rollups by caller, so those are read for the whole period and not for each step.
    is_stacked = split not in OF_CALLERS
    with repeatable_read():
        live, uncounted = rollups.not_rolled_up()
        for step, key, counts in rows(period, {*asked, split} if is_stacked else {*asked}):
            if matching := _matching_counts(key, counts, asked, names):
                series[step].counts.update(matching)
            if is_stacked and counts.get("cost") and (values := sorted(names.values(split, key))):
                matching = _matching_counts(key, counts, {**asked, split: values[0]}, names)
                series[step].cost_by[" + ".join(values)] += matching.get("cost", 0)
        for _, key, counts in rows(period.as_one_step(), {*asked, split}):
            values = list(names.values(split, key))
            for value in values:
                matching = _matching_counts(key, counts, {**asked, split: value}, names)
                groups[value].counts.update(matching)
                if len(values) > 1:
                    shared.counts.update(matching)
        gaps = rollups.gaps_in(period)
    for one in series:
        total.counts.update(one.counts)
    ranked = sorted(
        (value for value in groups if +groups[value].counts),
        key=lambda value: (-groups[value].cost, -groups[value].counts["runs"], value),
    )
    return {
        "since": as_utc(period.bounds[0]),
        "until": as_utc(period.bounds[-1]),
        "step_seconds": period.step_seconds,
        **{name: time and as_utc(time) for name, time in gaps.items()},
        "rows_overlap": bool(+shared.counts),
        "uncounted_runs": uncounted,
        "total": total.as_json(),
        "series": [
            {
                "since": as_utc(since),
                "until": as_utc(until),
                **one.as_json(),
                "cost_by": {name: money.as_text(_dollars(n)) for name, n in (+one.cost_by).items()},
            }
            for one, (since, until) in zip(series, pairwise(period.bounds), strict=True)
        ],
        "results": [
            {split: value, "label": names.label(split, value), **groups[value].as_json()}
            for value in ranked[:MOST_GROUPS]
        ],
    }


def _period_of(query: dict[str, Any]) -> Period:
    zone = ZoneInfo(query["timezone"])
    if "period" in query:
        return periods.named(query["period"], zone, timezone.now())
    return periods.of_days(query["first_day"], query["last_day"], zone)


def _dollars(count: int) -> Decimal:
    return Decimal(count).scaleb(-money.PLACES)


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
