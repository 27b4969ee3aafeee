from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.console.presenters import waterfall
from apps.console.presenters.run_graph import graph_of
from apps.core.drf.filters import filled_in
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http.request_context import Source
from apps.ledger.access import explain, rights
from apps.ledger.access.runs import find_run, visible_runs
from apps.ledger.actions import feedback
from apps.ledger.decisions import LISTED_GATES
from apps.ledger.models import Subject
from apps.ledger.statuses import Status
from apps.llm.models import Model
from apps.observe.runs import totals, transcript
from apps.observe.runs.details import show_run, show_runs
from apps.observe.runs.filters import narrow
from apps.observe.runs.shares import Shares
from apps.secrets.resolver import scrub_all
from apps.tenancy.actors import Actor
from apps.tenancy.models import Group
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action
from apps.workflows.models import KIND

PAGE_SIZE = 50
MAX_COSTS = 500
#: The fields that are in view before "More filters" is opened.
_MAIN_FILTERS = ("status", "agent", "from", "to")


def index(request: HttpRequest) -> HttpResponse:
    actor, filters = actor_of(request), filled_in(request.GET.dict())
    before, fields, problem = filters.pop("before", ""), _fields(actor, filters), ""
    try:
        listing = _listing(actor, filters, before)
    except Invalid as error:
        listing, problem = {}, error.message
    context = {
        **listing,
        "filters": filters,
        "query": urlencode(filters),
        "problem": problem,
        "first_fields": [field for field in fields if field["name"] in _MAIN_FILTERS],
        "more_fields": [field for field in fields if field["name"] not in _MAIN_FILTERS],
        "has_more": bool(filters.keys() - {*_MAIN_FILTERS}),
    }
    return render(request, "console/runs.html", context, status=400 if problem else 200)


def _listing(actor: Actor, filters: dict[str, str], before: str) -> dict[str, Any]:
    runs, shares = narrow(visible_runs(actor), filters), Shares(filters)
    found = list(runs.filter(**({"id__lt": before} if before else {})).order_by("-id")[: PAGE_SIZE + 1])
    page = found[:PAGE_SIZE]
    by_run = shares.of_each(page)
    return {
        "runs": [(shown, by_run[shown.run.id]) for shown in show_runs(actor, page)],
        "older": page[-1].id if len(found) > PAGE_SIZE else None,
        "shares": shares,
        "total": shares.of_all(runs) if filters else None,
        "has_evidence": any(run.has_ended for run in page) or runs.exclude(ended_at=None).exists(),
    }


def detail(request: HttpRequest, run_id: str) -> HttpResponse:
    actor = actor_of(request)
    shown = show_run(actor, find_run(actor, run_id))
    turns = transcript.of_run(actor, shown.run)
    rows = waterfall.rows_of(actor, shown)
    context: dict[str, object] = {
        "shown": shown,
        "turns": turns,
        "cause": turns[0].cause,
        "setbacks": [] if shown.run.error else [call for turn in turns for call in turn.setbacks],
        "tokens": totals.tokens_of(shown.all_costs),
        "evidence_lacking": sum(item.status == "fail" for item in shown.evidence),
        "timeline": rows,
        "steps_left_out": len(shown.record.steps) - sum(not row.depth for row in rows),
        "costs": shown.all_costs[:MAX_COSTS],
    }
    if shown.run.is_run_by_its_client:
        context["own_call"] = next((row.item.tool_call for row in rows if row.item), None)
    if shown.run.mode == KIND:
        context["graph"] = graph_of(shown, request.GET.get("loop", ""), request.GET.get("item", ""))
    return render(request, "console/run.html", context)


@require_POST
def rate(request: HttpRequest, run_id: str) -> HttpResponse:
    actor = actor_of(request)
    run, given = find_run(actor, run_id), {name: request.POST.get(name, "") for name in ("rating", "comment")}
    try:
        feedback.give(actor, run, given, scrub_all)
    except SoitError as error:
        if error.code is not Code.CONFLICT:
            raise
        messages.error(request, error.message)
    if "in_chat" in request.POST and run.thread_id:
        return redirect(f"{reverse('console:chat', args=[run.name])}?thread={run.thread_id}")
    return redirect("console:run", run.id)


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
