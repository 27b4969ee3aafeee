"""Announces, once in each period, that a budget has reached 50, 80 or 100%.

A tenant's budget is announced in the management workspace, and so to the tenant's admins.
"""

import time
from decimal import Decimal

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit import services as audit
from apps.core.data import money
from apps.core.data.canonical import digest
from apps.core.scope import in_workspace, unscoped
from apps.outbox import services as outbox
from apps.policy.budgets import Coverage, Exceeded
from apps.policy.models import Alert, Budget
from apps.tenancy.cost_centers import UNALLOCATED
from apps.tenancy.models import Workspace

PERCENTS = (50, 80, 100)
#: The largest fraction of the clock's time to spend checking budgets, however many there are.
MAX_TIME_FRACTION = 0.05

_next_look = 0.0


def announce_thresholds() -> None:
    global _next_look
    if (started := time.monotonic()) < _next_look:
        return
    with unscoped():
        budgets = list(Budget.objects.exclude(period__in=Budget.WITHOUT_A_TOTAL).select_related("workspace"))
    for budget in budgets:
        with in_workspace(budget.workspace_id):
            _check_thresholds(Coverage.of(budget))
    _next_look = started + min((time.monotonic() - started) / MAX_TIME_FRACTION, 10)


def announce_refusal(refusal: Exceeded) -> None:
    """Announces 100% when a budget has no room for a call, since spend seldom lands exactly on the amount."""
    if refusal.is_spent and (claim := refusal.claim).budget.has_a_total:
        with in_workspace(claim.budget.workspace_id):
            _announce(claim.coverage, claim.share, 100, refusal.spent)


def _check_thresholds(coverage: Coverage) -> None:
    budget = coverage.budget
    known = set(Alert.objects.filter(budget=budget).values_list("span", "percent"))
    for share, spent in coverage.spent_by_share().items():
        for percent in PERCENTS:
            is_reached = spent and 100 * spent >= percent * budget.ceiling
            if is_reached and (_span(coverage, share), percent) not in known:
                _announce(coverage, share, percent, spent)


def _span(coverage: Coverage, share: str) -> str:
    budget = coverage.budget
    if budget.per == Budget.Per.END_USER:
        # An alert may not name an end user, so one for each would be a flood of equal messages.
        share = Budget.Per.END_USER
    elif budget.per not in (None, Budget.Per.MEMBER):
        share = digest([budget.per, share])[:32]
    span = f"{budget.period} {coverage.first_day(timezone.now().date())} {budget.amount} {share}"
    return f"{span} alert" if budget.only_alerts else span


def _whose(budget: Budget, share: str) -> dict[str, str | None]:
    """The event's fields that say which share it is about."""
    whose = dict.fromkeys(["member", "cost_center", "model", "workspace"])
    match budget.per:
        case Budget.Per.MEMBER:
            whose["member"] = User.objects.filter(id=share).values_list("email", flat=True).first()
        case Budget.Per.COST_CENTER:
            whose["cost_center"] = share or UNALLOCATED
        case Budget.Per.MODEL:
            whose["model"] = share.removeprefix("model:")
        case Budget.Per.WORKSPACE:
            whose["workspace"] = Workspace.objects.get(id=share).name
    return whose


@transaction.atomic
def _announce(coverage: Coverage, share: str, percent: int, spent: Decimal) -> None:
    budget = coverage.budget
    if not Budget.objects.select_for_update(no_key=True).filter(id=budget.id).exists():
        return
    if Alert.objects.get_or_create(budget=budget, span=_span(coverage, share), percent=percent)[1]:
        facts = {
            "budget": budget.name,
            "percent": percent,
            "spent": money.as_text(spent),
            "amount": budget.amount,
            "period": budget.period,
            "mode": budget.mode,
            "per": budget.per,
            **_whose(budget, share),
        }
        audit.record(audit.SYSTEM, "budget.alert", budget, facts)
        outbox.publish("budget.alert", facts)
