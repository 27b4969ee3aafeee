"""The list of runs, with its search, its filters and its total."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from rest_framework.serializers import DateTimeField, ValidationError

from apps.console.presenters.run_rows import rows_of
from apps.console.templatetags.soit import shown
from apps.console.time_zone import query_for_the_api
from apps.core.drf.filters import filled_in
from apps.core.errors import Invalid
from apps.core.http.request_context import Source
from apps.ledger.access import explain, rights
from apps.ledger.decisions import LISTED_GATES
from apps.ledger.models import Subject
from apps.ledger.statuses import Status
from apps.llm.models import Model
from apps.observe.retention.periods import is_content_free
from apps.observe.runs.listing import NEWEST, Listing
from apps.tenancy.actors import Actor
from apps.tenancy.models import Group
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action
from apps.workflows.models import KIND

#: The fields that are in view before "More filters" is opened.
_MAIN_FILTERS = ("status", "agent")
_NOT_FILTERS = ("q", "sort", "total", "before")
_TIMES = ("from", "to", "active_from")
_SORTS = {NEWEST: "Newest", "cost": "Highest cost", "duration": "Slowest", "tokens": "Most tokens"}


def index(request: HttpRequest) -> HttpResponse:
    actor, given = actor_of(request), filled_in(request.GET.dict())
    filters = {name: value for name, value in given.items() if name not in _NOT_FILTERS}
    search = {**filters, "q": given["q"]} if "q" in given else filters
    fields, problem = _fields(actor, filters), ""
    try:
        results = _results(actor, Listing(actor, given))
    except Invalid as error:
        results, problem = {}, error.message
    context = {
        **results,
        "filters": search,
        "query": query_for_the_api(search),
        "problem": problem,
        "sorts": _SORTS,
        "sort": given.get("sort", NEWEST),
        "first_fields": [field for field in fields if field["name"] in _MAIN_FILTERS],
        "more_fields": [field for field in fields if field["name"] not in _MAIN_FILTERS],
        "chips": _chips(fields, given),
    }
    return render(request, "console/runs.html", context, status=400 if problem else 200)


def _results(actor: Actor, listing: Listing) -> dict[str, Any]:
    page = listing.page
    return {
        "listing": listing,
        "rows": rows_of(actor, listing),
        "total": listing.total(by_default="quick"),
        "has_evidence": any(run.has_ended for run in page)
        or (listing.has_more and listing.all_runs().exclude(ended_at=None).exists()),
        "is_content_free": bool(listing.words) and is_content_free(),
    }


def _chips(fields: list[dict[str, Any]], given: dict[str, str]) -> list[dict[str, str]]:
    """The folded filters that are in use, each with the query that leaves it out."""
    described, chips = {field["name"]: field for field in fields}, []
    for name in (name for name in given if name not in (*_MAIN_FILTERS, *_NOT_FILTERS)):
        field, value = described.get(name, {"label": name.capitalize()}), given[name]
        if name in _TIMES:
            with suppress(ValidationError):
                value = shown(DateTimeField().run_validation(value))
        others = {other: one for other, one in given.items() if other not in (name, "before")}
        value = dict(field.get("choices") or ()).get(value, value)
        chips.append({"label": field["label"], "value": value, "without": urlencode(others)})
    return chips


def _fields(actor: Actor, filters: dict[str, str]) -> list[dict[str, Any]]:
    """Describes the search form's fields. Any filter in the URL gets one, so that it can be changed."""
    subjects = list(rights.visible(actor, Subject.present()).order_by("name").values_list("kind", "name"))
    pickers: dict[str, Any] = {
        "status": [status for status in Status.values if status != Status.SKIPPED],
        **{kind: [name for its_kind, name in subjects if its_kind == kind] for kind in ("agent", KIND)},
        "model": Model.objects.order_by("name").values_list("name", flat=True),
        "source": [one.value for one in Source],
        "group": Group.objects.order_by("name").values_list("name", flat=True),
        "gate": ["any", *map(str, LISTED_GATES)],
    }
    if not actor.can(Action.READ):
        given = explain.open_to(actor)
        pickers |= {kind: [one.name for one in given[kind]] for kind in ("agent", KIND, "model")}
        del pickers["group"]
    choices = {name: {one: one for one in found} for name, found in pickers.items()}
    choices["status"] = {one: one.replace("_", " ").capitalize() for one in choices["status"]}
    choices |= {
        "sandbox": {"false": "Real runs", "true": "Sandbox runs"},
        "rating": {"1": "Good", "-1": "Bad"},
    }
    choices["gate"] |= {"": "Refused or not", "any": "Any gate"}
    labels = {
        "gate": "Refused by",
        "key_id": "API key",
        "cost_center": "Cost centre",
        "sandbox": "Kind",
        "min_duration_ms": "At least, in ms",
    }
    names = dict.fromkeys(
        [
            *choices,
            "tool",
            *(["member"] if actor.can(Action.READ) else []),
            "key_id",
            "end_user",
            "cost_center",
            "tag",
            "min_duration_ms",
            "trace_id",
            *filters,
        ]
    )
    return [
        {
            "name": name,
            "label": labels.get(name, name.replace("_", " ").capitalize()),
            "value": (value := filters.get(name, "")),
            "choices": [*{"": "Any", value: value or "Any", **choices[name]}.items()]
            if name in choices
            else None,
        }
        for name in names
        if name not in ("from", "to")
    ]
