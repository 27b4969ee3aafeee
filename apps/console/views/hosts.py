"""The page that asks owners to allow a host which egress refused."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from apps.console.forms.base import RowForm
from apps.core.errors import Code, SoitError
from apps.ledger.access import readings, rights
from apps.ledger.access.runs import find_run, require_content
from apps.ledger.models import Step
from apps.policy import host_requests
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of


class AskForm(RowForm):
    reason = forms.CharField(
        required=False, max_length=2000, help_text="What it is for. Owners and admins read this."
    )

    def __init__(self, actor: Actor, step: Step, data: Any) -> None:
        super().__init__(actor, None, data)
        self.step = step

    def perform(self) -> Any:
        return host_requests.ask(self.actor, {"step_id": self.step.id, **self.cleaned_data})


def ask(request: HttpRequest, run_id: str, step_id: str) -> HttpResponse:
    actor = actor_of(request)
    run = find_run(actor, run_id)
    rights.permit(actor, run)
    require_content(actor, run)
    step = get_object_or_404(run.steps, id=step_id)
    if (entry := host_requests.entry_for(step)) is None:
        raise SoitError(Code.CONFLICT, "This step was not refused for a host that an owner could list.")
    readings.record(actor, [run], readings.Via.RUN)
    form = AskForm(actor, step, request.POST if request.method == "POST" else None)
    if form.is_bound and form.submit():
        messages.success(request, f"Owners and admins have been asked for {entry[0]}.")
        return redirect(request.path)
    earlier = (
        host_requests.visible_requests(actor)
        .filter(host=entry[0], asked_by=actor.email)
        .order_by("id")
        .last()
    )
    return render(
        request, "console/ask_for_host.html", {"form": form, "host": entry[0], "run": run, "earlier": earlier}
    )
