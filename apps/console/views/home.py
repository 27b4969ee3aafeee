"""The home dashboard. Each metric links to the runs behind it."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from apps.console.presenters import checklist
from apps.console.presenters.charts import Chart, Plot, Point
from apps.console.templatetags.soit import duration, percent, short_usd
from apps.console.views import user_home
from apps.core.data.text import as_utc
from apps.core.drf.filters import filled_in
from apps.core.drf.serializers import validated
from apps.ledger.access import rights
from apps.ledger.access.runs import visible_runs
from apps.ledger.statuses import Status
from apps.llm.models import Model
from apps.observe.metrics import budget_forecast, run_counts, summaries
from apps.observe.metrics.dimensions import DIMENSIONS, OF_SUBJECTS, OF_TARGETS, Names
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


def index(request: HttpRequest) -> HttpResponse:
    if actor_of(request).role == Role.USER:
        return user_home.index(request)
    actor, known = actor_of(request), summaries.FiguresQuery().fields
    given = {name: value for name, value in filled_in(request.GET.dict()).items() if name in known}
    query = validated(summaries.FiguresQuery, given)
    found, split, names = summaries.metrics_for(actor, query), query["group_by"], Names(actor)
    asked = names.asked_in(query)
    links = _Links({**asked, "sandbox": str(query["sandbox"]).lower()}, found["since"])
    context = {
        **found,
        "query": query,
        "periods": list(summaries.PERIODS),
        "dimensions": [(name, _label(name)) for name in DIMENSIONS if _is_compatible(name, asked)],
        "split": _label(split),
        "narrowings": [
            (_label(name), names.label(name, value), _home_url({**given, name: ""}))
            for name, value in asked.items()
        ],
        "of_calls": any(name in asked for name in OF_TARGETS),
        "links": links.of(found["total"]),
        "charts": list(_charts(found, links)),
        "gates": _gates(found["total"]["refusals"], links),
        "budgets": [
            (one, _budget_runs_url(one)) for one in budget_forecast.of_budgets(rights.hidden_from(actor))
        ],
        "rows": [
            (
                row,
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


class _Links:
    """Builds links to the list of runs, with the dashboard's filters and period."""

    def __init__(self, filters: dict[str, str], since: str) -> None:
        self.filters, self._since = filters, since

    def narrowed(self, name: str, value: str) -> "_Links":
        return _Links({**self.filters, name: value}, self._since)

    def run_filters(self, *, with_children: bool = False) -> dict[str, str]:
        """Returns the filters, widened to child runs where their calls count for a parent subject."""
        names = self.filters.keys()
        is_wider = names & {*OF_SUBJECTS} and (with_children or names & {*OF_TARGETS})
        return {**self.filters, **({"with_children": "true"} if is_wider else {})}

    def to(self, **more: Any) -> str:
        return _runs_url({**self.run_filters(), "from": self._since, **more})

    def active(self, since: str = "", **more: Any) -> str:
        """Links to the runs that were active in the period, even those that began before it.

        A cost or a refusal is counted when it happens, not when its run began.
        """
        return _runs_url(
            {**self.run_filters(with_children=True), "active_from": since or self._since, **more}
        )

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


def _charts(found: dict[str, Any], links: _Links) -> Iterator[Chart]:
    plot = Plot(found["series"], found["step_seconds"])

    def during(point: Point) -> dict[str, str]:
        end = datetime.fromisoformat(point["since"]) + timedelta(seconds=plot.step_seconds)
        return {"from": point["since"], "to": as_utc(end)}

    def cost_url(point: Point) -> str:
        return links.active(point["since"], to=during(point)["to"])

    yield plot.chart(
        "Runs", lambda point: point["runs"], "{:,}".format, lambda point: links.to(**during(point))
    )
    yield plot.chart(
        "Failure rate",
        lambda point: point["failure_rate"],
        percent,
        lambda point: links.to(failed="true", **during(point)),
    )
    yield plot.chart(
        "Latency, 95th percentile and median",
        lambda point: point["p95_ms"],
        duration,
        lambda point: links.slow(point, **during(point)),
        ("median", lambda point: point["p50_ms"]),
    )
    yield plot.chart("Cost", lambda point: Decimal(point["cost"]), short_usd, cost_url)


def _gates(refusals: dict[str, int], links: _Links) -> list[tuple[str, int, str, str]]:
    most = max(refusals.values(), default=1)
    return [
        (gate, count, f"{100 * count / most:.1f}", links.active(gate=gate))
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


def _label(dimension: str) -> str:
    return dimension.removesuffix("_id").capitalize()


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
