"""Answers or declines a question that a run is waiting on."""

from functools import partial

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.console.forms.from_schema import SchemaForm
from apps.core.data.text import storable
from apps.ledger.access.runs import find_run
from apps.tenancy.pages import actor_of
from apps.tools import questions


@require_POST
def answer(request: HttpRequest, run_id: str) -> HttpResponse:
    actor = actor_of(request)
    run = find_run(actor, run_id)
    asked = questions.find(actor, run, storable(request.POST.get("question", "none")))
    form = SchemaForm(asked.schema, request.POST, partial(questions.answer, actor, asked), "input")
    in_chat = "in_chat" in request.POST
    if "decline" in request.POST:
        questions.answer(actor, asked, None)
    elif not form.submit():
        return render(
            request, "console/answer.html", {"run": run, "asked": asked, "form": form, "in_chat": in_chat}
        )
    if in_chat and run.thread_id:
        return redirect(f"{reverse('console:chat', args=[run.name])}?thread={run.thread_id}")
    return redirect("console:run", run.id)
