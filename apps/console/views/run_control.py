"""The buttons on a run, and the pages for replaying and comparing it."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.console.forms.runs import ReplayForm
from apps.core.errors import Code, Invalid, SoitError
from apps.core.form_errors import message_for_a_page
from apps.ledger.access import readings
from apps.ledger.access.runs import find_run, require_to_rerun, visible_runs
from apps.ledger.actions import control, reruns
from apps.ledger.labels import Labels
from apps.observe.runs import comparison, transcript
from apps.observe.runs.calls import show_calls
from apps.tenancy.pages import actor_of

_CHANGES = {"cancel": control.cancel, "pause": control.pause, "resume": control.resume}


@require_POST
def steer(request: HttpRequest, run_id: str) -> HttpResponse:
    actor = actor_of(request)
    run, asked = find_run(actor, run_id), request.POST.get("action", "")
    try:
        if asked == "retry":
            run = reruns.retry(actor, run, Labels())
        elif asked in _CHANGES:
            _CHANGES[asked](actor, run)
        else:
            raise Invalid({"action": f"Use one of: retry, {', '.join(_CHANGES)}."})
    except SoitError as error:
        if error.code.status != Code.CONFLICT.status:
            raise
        messages.error(request, message_for_a_page(error))
    if "in_chat" in request.POST and run.thread_id:
        return redirect(f"{reverse('console:chat', args=[run.name])}?thread={run.thread_id}")
    return redirect("console:run", run.id)


def replay(request: HttpRequest, run_id: str) -> HttpResponse:
    actor = actor_of(request)
    source = find_run(actor, run_id)
    require_to_rerun(actor, source)
    readings.record(actor, [source], readings.Via.REPLAY)
    data = request.POST if request.method == "POST" else None
    form = ReplayForm(actor, source, data, request.GET.get("mode", ""))
    if form.is_bound and form.submit() and form.result is not None:
        return redirect("console:compare_runs", form.result.id)
    context = {"run": source, "form": form, "writes": show_calls(actor, form.writes)}
    return render(request, "console/replay.html", context)


def compare(request: HttpRequest, run_id: str) -> HttpResponse:
    actor, other = actor_of(request), request.GET.get("with", "").strip()
    run = find_run(actor, run_id)
    context = {
        "run": run,
        "other": other or run.source_id or "",
        "successors": visible_runs(actor).filter(source=run).order_by("-id")[:20],
    }
    try:
        found = comparison.compare(actor, run, other) if context["other"] else None
    except SoitError as error:
        return render(request, "console/compare.html", {**context, "problem": error.message}, status=404)
    turns = [transcript.of_run(actor, side.run) for side in (found.left, found.right)] if found else []
    return render(request, "console/compare.html", {**context, "comparison": found, "turns": turns})
