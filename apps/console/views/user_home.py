"""A user's home page: what they have been given, and what they have spent."""

from collections import defaultdict
from decimal import Decimal
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from apps.console.templatetags.soit_transcript import plain_name
from apps.ledger.access import explain
from apps.ledger.models import Subject
from apps.observe.metrics import own_spend, periods
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    given = explain.open_to(actor)
    given["tool"] = [tool for tool in given["tool"] if tool.is_enabled]
    context = {"given": given, "has_any": any(given.values()), **_spend_of(actor)}
    return render(request, "console/user_home.html", context)


def _spend_of(actor: Actor) -> dict[str, Any]:
    """In the reader's days. The month's is split by what was asked: an agent, or else a model or a tool."""
    zone, now = timezone.get_current_timezone(), timezone.now()
    today, month = own_spend.in_periods(actor, [periods.named(one, zone, now) for one in ("today", "month")])
    subjects = Subject.objects.in_bulk({lineage.split()[0] for lineage, _ in month if lineage})
    by_name = defaultdict[str, Decimal](Decimal)
    for (lineage, target), amount in month.items():
        by_name[subjects[lineage.split()[0]].name if lineage else plain_name(target)] += amount
    return {
        "spent_today": sum(today.values(), Decimal(0)),
        "spent": sum(by_name.values(), Decimal(0)),
        "spent_on": sorted(by_name.items(), key=lambda one: -one[1]),
    }
