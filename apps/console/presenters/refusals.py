"""The budgets and limits that are refusing calls, and whose calls those are."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.urls import reverse
from django.utils import timezone
from django.utils.timezone import localtime

from apps.accounts.models import name_for_reading
from apps.console.presenters.attention import Notice
from apps.core.errors import Code
from apps.core.ids import first_id
from apps.ledger.decisions import Gate
from apps.ledger.models import Run, Step
from apps.llm.models import Model
from apps.observe.metrics import budget_forecast
from apps.policy.budgets import binding
from apps.policy.models import Limit
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import Workspace
from apps.tools.models import Tool

#: A refusal counts for this long, unless what refused it has been changed or a new period has begun.
RECENT = timedelta(days=1)
_RECENT_FOR_A_MINUTES_LIMIT = timedelta(minutes=15)
_MOST_READ = 2000
_CALLERS_NAMED = 5


class _Refusal(NamedTuple):
    at: datetime
    principal: str
    target: str
    code: str
    is_inherited: bool


def by_budgets(workspace: Workspace) -> Iterator[Notice]:
    """Also warns of a budget that is nearly spent, before it refuses anything."""
    refusals, today = _recent(Gate.BUDGET), timezone.now().date()
    percents = {one.budget.id: one.percent for one in budget_forecast.of_budgets()}
    for coverage in binding(workspace):
        budget, title = coverage.budget, f"The budget {coverage.budget}"
        url, percent = reverse("admin:policy_budget_change", args=[budget.id]), percents.get(budget.id)
        if budget.is_inherited:
            title, url = f"The tenant's budget {budget}", reverse("admin:policy_budget_changelist")
        found = [
            one
            for one in refusals[budget.name]
            if one.at >= budget.updated_at and one.is_inherited == budget.is_inherited
        ]
        unpriced = [one for one in found if one.code == Code.PRICE_REQUIRED]
        first_day = coverage.first_day(today)
        if over := [one for one in found if one.code != Code.PRICE_REQUIRED and one.at.date() >= first_day]:
            spent = "" if percent is None else f"It is {percent}% spent. "
            text = f" is refusing {_whose(over)} {spent}A call is sent only if its worst case fits."
            yield Notice(title, url, text, "error")
        elif percent is not None and percent >= 80:
            tone = "error" if percent >= 100 else "warning"
            yield Notice(title, url, f" is {percent}% spent.", tone)
        if unpriced := _not_changed_since(unpriced):
            targets = ", ".join(sorted({one.target for one in unpriced}))
            text = f" is refusing {_whose(unpriced)} No price is known for {targets}."
            yield Notice(title, url, text, "error")


def by_limits(workspace: Workspace) -> Iterator[Notice]:
    """A limit refuses a direct call, and makes a run wait."""
    refusals, now, waiting = _recent(Gate.LIMIT), timezone.now(), defaultdict[str, list[str]](list)
    runs = Run.objects.filter(ended_at=None, waiting_on__kind="gate")
    for waiting_on, principal in runs.values_list("waiting_on", "principal")[:_MOST_READ]:
        if waiting_on and "limit" in waiting_on:
            waiting[waiting_on["limit"]].append(principal)
    own = {limit.name: limit for limit in Limit.objects.all()}
    tenants = {limit.name for limit in inherited(Limit, workspace)}
    for name in sorted({*refusals, *waiting}):
        since, url = now - _RECENT_FOR_A_MINUTES_LIMIT, reverse("admin:policy_limit_changelist")
        if (limit := own.get(name)) is not None:
            midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
            since = max(limit.updated_at, midnight if limit.per_day or limit.tokens_per_day else since)
            url = reverse("admin:policy_limit_change", args=[limit.id])
        elif name not in tenants:
            continue
        if found := [one for one in refusals[name] if one.at >= since]:
            yield Notice(f"The limit {name}", url, f" is refusing {_whose(found)}")
        if principals := waiting[name]:
            yield Notice(f"The limit {name}", url, f" keeps runs by {_named(principals)} waiting.")


def _recent(gate: Gate) -> defaultdict[str, list[_Refusal]]:
    """The gate's refusals, newest first, by the name of the budget or limit."""
    oldest = first_id(Step.id_prefix, (timezone.now() - RECENT).timestamp())
    # A step with a source only repeats an earlier run's refusal.
    steps = Step.objects.filter(refused_at=gate.value, id__gte=oldest, source=None).order_by("-id")
    found = defaultdict(list)
    for decisions, created_at, ended_at, principal, target in steps.values_list(
        "decisions", "created_at", "ended_at", "run__principal", "target"
    )[:_MOST_READ]:
        if name := (refusal := decisions.get("refusal", {})).get(gate.value):
            at, is_inherited = ended_at or created_at, refusal.get("inherited", False)
            found[str(name)].append(_Refusal(at, principal, target, refusal["code"], is_inherited))
    return found


def _not_changed_since(refusals: Sequence[_Refusal]) -> list[_Refusal]:
    """Leaves out the calls to a model or a tool that has been changed since, as by giving it a price."""
    changed = {row.ref: row.updated_at for row in (*Model.present(), *Tool.present())} if refusals else {}
    return [one for one in refusals if one.target in changed and changed[one.target] <= one.at]


def _whose(refusals: Sequence[_Refusal]) -> str:
    last = f"{localtime(max(one.at for one in refusals)):%H:%M %Z}"
    return f"calls by {_named([one.principal for one in refusals])}, most recently at {last}."


def _named(principals: Sequence[str]) -> str:
    names = list(dict.fromkeys(map(name_for_reading, principals)))
    more = f" and {len(names) - _CALLERS_NAMED} more" if len(names) > _CALLERS_NAMED else ""
    return ", ".join(names[:_CALLERS_NAMED]) + more
