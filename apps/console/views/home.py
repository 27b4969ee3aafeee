"""The home dashboard. Each metric links to the runs behind it."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from operator import itemgetter
from typing import Any
from urllib.parse import urlencode

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from apps.console.presenters import checklist
from apps.console.presenters.charts import Chart, Layer, Plot, Point
from apps.console.templatetags.soit import duration, percent, short_usd
from apps.console.views import user_home
from apps.core.data.text import as_utc
from apps.core.drf.filters import filled_in
from apps.core.drf.serializers import validated
from apps.core.errors import Invalid
from apps.ledger.access import rights
from apps.ledger.access.audited_refusals import GATE_NAMES
from apps.ledger.access.runs import visible_runs
from apps.ledger.statuses import Status
from apps.llm.models import Model
from apps.observe.metrics import budget_forecast, periods, run_counts, summaries
from apps.observe.metrics.dimensions import OF_SUBJECTS, OF_TARGETS, Names
from apps.observe.runs.filters import narrow
from apps.policy.models import Budget
from apps.tenancy.actors import Actor
from apps.tenancy.models import ServiceAccount
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Role

_WAITS = {
    Status.WAITING_APPROVAL: "For approval",
    Status.WAITING_INPUT: "For input",
    Status.PAUSED: "Paused, held or in doubt",
}
_DIMENSIONS = {
    "agent": "Agent",
    "model": "Model",
    "group": "Team (group)",
    "cost_center": "Cost centre",
    "member": "Member",
    "workflow": "Workflow",
    "tool": "Tool",
    "source": "Source",
    "key_id": "Key",
}
_SOURCES = {"api": "API", "mcp": "MCP", "ag_ui": "AG-UI"}
#: How many parts of the cost have a colour of their own.
_COLOURS = 5
_RANGE = ("first_day", "last_day")


def index(request: HttpRequest) -> HttpResponse:
    if actor_of(request).role == Role.USER:
        return user_home.index(request)
    actor, known = actor_of(request), summaries.FiguresQuery().fields.keys() - {"timezone"}
    given = {name: value for name, value in filled_in(request.GET.dict()).items() if name in known}
    query, problems = _query_in(given)
    found, split, names = summaries.metrics_for(actor, query), query["group_by"], Names(actor)
    asked = names.asked_in(query)
    filters = {**asked, "sandbox": str(query["sandbox"]).lower()}
    links = _Links(filters, found["since"], "" if "period" in query else found["until"])
    plot, most = Plot(found["series"], found["step_seconds"]), Decimal(found["total"]["cost"])
    first, end = (timezone.localtime(datetime.fromisoformat(found[name])) for name in ("since", "until"))
    cost_chart = _cost_chart(plot, links, split)
    context = {
        **found,
        "query": query,
        "periods": periods.NAMES.items(),
        "first_day": given.get("first_day", first.date().isoformat()),
        "last_day": given.get("last_day", (end - timedelta(seconds=1)).date().isoformat()),
        "kept": [(name, value) for name, value in given.items() if name not in ("period", *_RANGE)],
        "problems": problems,
        "dimensions": [(name, label) for name, label in _DIMENSIONS.items() if _is_compatible(name, asked)],
        "split": _DIMENSIONS[split],
        "narrowings": [
            (_DIMENSIONS[name], _in_words(name, names.label(name, value)), _home_url({**given, name: ""}))
            for name, value in asked.items()
        ],
        "of_calls": any(name in asked for name in OF_TARGETS),
        "links": links.of(found["total"]),
        "cost_chart": cost_chart,
        "charts": list(_charts(plot, links)),
        "steps": [
            (plot.label(point), point, [layer.value(point) for layer in cost_chart.layers])
            for point in found["series"]
        ],
        "gates": _gates(found["total"]["refusals"], links),
        "budgets": [
            (one, _budget_runs_url(one)) for one in budget_forecast.of_budgets(rights.hidden_from(actor))
        ],
        "rows": [
            (
                {**row, "label": _in_words(split, row["label"])},
                float(Decimal(row["cost"]) / most) if most else None,
                links.narrowed(split, row[split]).of(row),
                _home_url({**given, split: row[split], "group_by": _next_dimension(split, asked)}),
            )
            for row in found["results"]
        ],
        # A refresh replaces only the metrics.
        "checklist": None if "X-Soit-Refresh" in request.headers else checklist.unless_closed(actor),
        **_unfinished_runs(actor, links),
    }
    return render(request, "console/home.html", context)


def _query_in(given: dict[str, str]) -> tuple[dict[str, Any], list[str]]:
    """Validates the query. A wrong range of days is reported beside its fields, over the default period."""
    given = {**given, "timezone": timezone.get_current_timezone_name()}
    try:
        return validated(summaries.FiguresQuery, given), []
    except Invalid as error:
        others = {name: value for name, value in given.items() if name not in _RANGE}
        return validated(summaries.FiguresQuery, others), list(error.problems.values())


class _Links:
    """Builds links to the list of runs, with the dashboard's filters and period."""

    def __init__(self, filters: dict[str, str], since: str, until: str) -> None:
        self.filters, self._since, self._until = filters, since, until

    def narrowed(self, name: str, value: str) -> "_Links":
        return _Links({**self.filters, name: value}, self._since, self._until)

    def run_filters(self, *, with_children: bool = False) -> dict[str, str]:
        """Returns the filters, widened to child runs where their calls count for a parent subject."""
        names = self.filters.keys()
        is_wider = names & {*OF_SUBJECTS} and (with_children or names & {*OF_TARGETS})
        return {**self.filters, **({"with_children": "true"} if is_wider else {})}

    def to(self, **more: Any) -> str:
        return _runs_url({**self.run_filters(), "from": self._since, "to": self._until, **more})

    def active(self, since: str = "", **more: Any) -> str:
        """Links to the runs that were active in the period, even those that began before it.

        A cost or a refusal is counted when it happens, not when its run began.
        """
        period = {"active_from": since or self._since, "to": self._until}
        return _runs_url({**self.run_filters(with_children=True), **period, **more})

    def of(self, sums: Point) -> dict[str, str]:
        return {
            "runs": self.to(),
            "failed": self.to(failed="true"),
            "slow": self.slow(sums),
            "cost": self.active(),
            "refused": self.active(gate="any"),
            "waiting": _runs_url({**self.run_filters(with_children=True), "waiting": "true"}),
        }

    def slow(self, sums: Point, **more: Any) -> str:
        return self.to(min_duration_ms=run_counts.bucket_floor_ms(sums["p95_ms"] or 0), **more)


def _cost_chart(plot: Plot, links: _Links, split: str) -> Chart:
    totals = defaultdict[str, Decimal](Decimal)
    for point in plot.series:
        for name, cost in point["cost_by"].items():
            totals[name] += Decimal(cost)
    dearest = sorted(totals, key=lambda name: (-totals[name], name))[:_COLOURS]

    def cost_of(name: str, point: Point) -> Decimal:
        return Decimal(point["cost_by"].get(name, 0))

    def rest(point: Point) -> Decimal:
        return Decimal(point["cost"]) - sum(cost_of(name, point) for name in dearest)

    layers = [
        Layer(_in_words(split, name), partial(cost_of, name), f"part-{place}")
        for place, name in enumerate(dearest)
    ]
    if layers and any(map(rest, plot.series)):
        layers.append(Layer("Everything else", rest, "rest"))
    return plot.chart(
        "Cost",
        lambda point: Decimal(point["cost"]),
        written=short_usd,
        url=lambda point: links.active(point["since"], to=point["until"]),
        layers=layers,
    )


def _charts(plot: Plot, links: _Links) -> Iterator[Chart]:
    def during(point: Point) -> dict[str, str]:
        return {"from": point["since"], "to": point["until"]}

    yield plot.chart(
        "Runs",
        itemgetter("runs"),
        written="{:,.0f}".format,
        url=lambda point: links.to(**during(point)),
        whole_numbers=True,
    )
    yield plot.chart(
        "Failure rate",
        itemgetter("failure_rate"),
        written=percent,
        url=lambda point: links.to(failed="true", **during(point)),
        colour="bad",
    )
    yield plot.chart(
        "Latency, 95th percentile",
        itemgetter("p95_ms"),
        written=lambda milliseconds: duration(int(milliseconds)),
        url=lambda point: links.slow(point, **during(point)),
        layers=[Layer("Median", itemgetter("p50_ms"), "part-0")],
        colour="faint",
        whole_numbers=True,
    )


def _gates(refusals: dict[str, int], links: _Links) -> list[tuple[str, int, str, str]]:
    most = max(refusals.values(), default=1)
    return [
        (GATE_NAMES.get(gate, gate), count, f"{100 * count / most:.1f}", links.active(gate=gate))
        for gate, count in refusals.items()
    ]


def _unfinished_runs(actor: Actor, links: _Links) -> dict[str, Any]:
    """Counts the unfinished runs by status, including those that began before the period."""

    def by_status(filters: dict[str, str]) -> dict[str, int]:
        runs = narrow(visible_runs(actor), filters).filter(ended_at=None)
        return dict(runs.values_list("status").annotate(Count("id")).order_by())

    waiting, any_run = {**links.run_filters(with_children=True), "waiting": "true"}, links.run_filters()
    waits, going = by_status(waiting), by_status(any_run)
    return {
        "waits": [
            (label, waits.get(one, 0), _runs_url({**waiting, "status": one})) for one, label in _WAITS.items()
        ],
        "busy": [
            (one.capitalize(), going[one], _runs_url({**any_run, "status": one}))
            for one in sorted(going.keys() - _WAITS.keys())
        ],
    }


def _budget_runs_url(one: budget_forecast.BudgetUsage) -> str:
    budget = one.budget
    account = ServiceAccount.lookup(budget.service_account) if budget.service_account else None
    names = (*OF_SUBJECTS, "group", "cost_center", "tag", "end_user")
    filters = {name: getattr(budget, name) for name in names}
    filters["member"] = account.member.user_id if account else budget.member
    if len(budget.model_patterns) == 1 and (model := Model.lookup(budget.model_patterns[0])):
        filters["model"] = model.name
    # The runs cannot be found by an end user's digest.
    if one.share and budget.per and budget.per != Budget.Per.END_USER:
        filters[budget.per] = (
            one.share.removeprefix("model:") if budget.per == Budget.Per.MODEL else one.share
        )
    return _runs_url(
        {
            **filters,
            "with_children": "true" if budget.agent or budget.workflow else "",
            "key_id": budget.api_key,
            "active_from": one.since and as_utc(one.since),
        }
    )


def _in_words(dimension: str, label: str) -> str:
    return _SOURCES.get(label, label.capitalize()) if dimension == "source" else label


def _is_compatible(dimension: str, asked: dict[str, str]) -> bool:
    """Whether the dimension can be combined with the active filters."""
    return dimension in asked or not (dimension in OF_TARGETS and asked.keys() & {*OF_TARGETS})


def _next_dimension(split: str, asked: dict[str, str]) -> str:
    """Returns the dimension to group by after the reader drills down into one of the rows."""
    taken = {**asked, split: ""}
    return next(
        (
            one
            for one in ("agent", "model", "member", "source")
            if one not in taken and _is_compatible(one, taken)
        ),
        split,
    )


def _home_url(parameters: dict[str, str]) -> str:
    return f"{reverse('console:home')}?{urlencode(filled_in(parameters))}"


def _runs_url(filters: dict[str, Any]) -> str:
    return f"{reverse('console:runs')}?{urlencode({name: value for name, value in filters.items() if value})}"
