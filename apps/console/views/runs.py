from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.console.presenters import waterfall
from apps.console.presenters.run_graph import graph_of
from apps.core.errors import Code, SoitError
from apps.ledger.access.runs import find_run
from apps.ledger.actions import feedback
from apps.observe.runs import transcript
from apps.observe.runs.details import show_run
from apps.observe.runs.prompts import prompt_of
from apps.secrets.resolver import scrub_all
from apps.tenancy.pages import actor_of
from apps.workflows.models import KIND

MAX_COSTS = 500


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


def prompt(request: HttpRequest, run_id: str, step_id: str) -> HttpResponse:
    actor = actor_of(request)
    run = find_run(actor, run_id)
    return render(request, "console/prompt.html", {"run": run, "prompt": prompt_of(actor, run, step_id)})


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
