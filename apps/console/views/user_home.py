"""A user's home page: what they have been given, and what they have spent."""

from collections import defaultdict
from decimal import Decimal
from typing import Any

from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from apps.core.data import money
from apps.ledger.access import explain, targets
from apps.ledger.models import Spend, Subject
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    given = explain.open_to(actor)
    given["tool"] = [tool for tool in given["tool"] if tool.is_enabled]
    context = {"given": given, "has_any": any(given.values()), **_spend_of(actor)}
    return render(request, "console/user_home.html", context)


def _spend_of(actor: Actor) -> dict[str, Any]:
    """This month's spend as budgets count it, by what was asked: an agent, or else a model or a tool."""
    today = timezone.now().date()
    rows = Spend.objects.filter(principal_id=actor.user_id, day__gte=today.replace(day=1), amount__gt=0)
    sums = list(rows.values_list("day", "lineage", "target").annotate(Sum("amount")).order_by())
    subjects = Subject.objects.in_bulk({lineage.split()[0] for _, lineage, _, _ in sums if lineage})
    by_name, of_today = defaultdict[str, Decimal](Decimal), Decimal(0)
    for day, lineage, target, amount in sums:
        name = subjects[lineage.split()[0]].name if lineage else targets.name_in(target)
        by_name[name] += money.rounded(amount)
        of_today += money.rounded(amount) if day == today else 0
    return {
        "spent_today": of_today,
        "spent": sum(by_name.values(), Decimal(0)),
        "spent_on": sorted(by_name.items(), key=lambda one: -one[1]),
    }
