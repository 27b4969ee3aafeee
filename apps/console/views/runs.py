from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from apps.console.run_graph import graph_of
from apps.ledger.access import find_run, visible_runs
from apps.ledger.models import Step
from apps.ledger.statuses import Status
from apps.observe.filters import narrow
from apps.observe.reading import ShownRun, show_run, show_runs
from apps.tenancy.pages import actor_of
from apps.workflows.models import KIND

PAGE_SIZE = 50
#: Of a run's timeline, and of its costs.
MAX_ROWS = 500


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    filters = {name: value for name, value in request.GET.dict().items() if value.strip()}
    runs = narrow(visible_runs(actor), filters)
    if before := filters.get("before"):
        runs = runs.filter(id__lt=before)
    found = list(runs.order_by("-id")[: PAGE_SIZE + 1])
    context = {
        "runs": show_runs(actor, found[:PAGE_SIZE]),
        "older": found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None,
        "filters": filters,
        "statuses": [status for status in Status.values if status != Status.SKIPPED],
    }
    return render(request, "console/runs.html", context)


def detail(request: HttpRequest, run_id: str) -> HttpResponse:
    actor = actor_of(request)
    shown = show_run(actor, find_run(actor, run_id))
    steps = _worth_showing(shown.record.steps)
    context: dict[str, object] = {
        "shown": shown,
        "timeline": zip(shown.show(steps), _bars(shown, steps), strict=True),
        "steps_left_out": len(shown.record.steps) - len(steps),
        "costs": shown.all_costs[:MAX_ROWS],
    }
    if shown.run.mode == KIND:
        context["graph"] = graph_of(shown, request.GET.get("loop", ""), request.GET.get("item", ""))
    return render(request, "console/run.html", context)


def _worth_showing(steps: list[Step]) -> list[Step]:
    """Of very many, first those that did not go well, and then the earliest."""
    ranked = sorted(steps, key=lambda step: step.status in (Status.SUCCEEDED, Status.SKIPPED))
    return sorted(ranked[:MAX_ROWS], key=lambda step: step.id)


def _bars(shown: ShownRun, steps: list[Step]) -> list[dict[str, str]]:
    """Where each step lies in the run's time, in percent."""
    start, end = shown.run.created_at, shown.run.ended_at or timezone.now()
    scale = 100 / max((end - start).total_seconds(), 0.001)
    return [
        {
            "left": f"{min((step.created_at - start).total_seconds() * scale, 99):.1f}",
            "width": f"{max(((step.ended_at or end) - step.created_at).total_seconds() * scale, 1):.1f}",
        }
        for step in steps
    ]
