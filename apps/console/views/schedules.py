"""Schedules and triggers."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from apps.console import confirmations
from apps.console.forms.recurrence import RecurrenceForm
from apps.console.forms.schedules import ScheduleForm, TriggerForm
from apps.console.presenters import removals
from apps.core.errors import Invalid, SoitError
from apps.ledger.labels import Labels
from apps.schedules import principals, problems, recurrence, scheduler
from apps.schedules.definitions import SCHEDULES, TRIGGERS, preview_of, status_of, url_of
from apps.schedules.models import Schedule
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Section
from apps.tenancy.pages import actor_of

_FORMS = {"schedule": ScheduleForm, "trigger": TriggerForm}
_SHOWN = 30


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    context = {
        "schedules": [
            (
                row,
                recurrence.sentence(row.cron),
                status_of(row),
                problems.of(row),
                row.firings.select_related("run").order_by("id").last(),
            )
            for row in SCHEDULES.visible(actor).order_by("name")
        ],
        "triggers": [
            (row, status_of(row), problems.of(row)) for row in TRIGGERS.visible(actor).order_by("name")
        ],
        "may_add": _may_change(actor, SCHEDULES, None),
    }
    return render(request, "console/schedules.html", context)


def preview(request: HttpRequest) -> HttpResponse:
    form = RecurrenceForm(request.GET)
    context: dict[str, Any] = {"problems": [f"{one.label}: {one.errors[0]}" for one in form if one.errors]}
    if form.is_valid():
        cron, zone = form.chosen_cron(), form.cleaned_data["timezone"]
        try:
            found = preview_of({"cron": cron, "timezone": zone})
            context = {"times": found["times"], "sentence": recurrence.sentence(cron), "zone": zone}
        except Invalid as error:
            context = {"problems": error.problems.values()}
    return render(request, "console/schedule_preview.html", context)


def edit(request: HttpRequest, kind: str, name: str | None = None) -> HttpResponse:
    actor, is_post, section = actor_of(request), request.method == "POST", _FORMS[kind].section
    row = section.find(actor, name) if name else None
    if is_post or row is None:
        section.authorise(actor, row)
    if row is not None and (action := request.POST.get("action")):
        try:
            return _act(request, section, row, action)
        except SoitError as error:
            messages.error(request, error.message)
            return redirect(f"console:{kind}", row.name)
    form = _FORMS[kind](actor, row, request.POST if is_post else None)
    if is_post and form.submit():
        messages.success(request, f"Saved {form.result}.")
        return redirect(f"console:{kind}", form.result.name)
    may_change = _may_change(actor, section, row)
    for field in form.fields.values():
        field.disabled |= not may_change
    context = {"kind": kind, "row": row, "form": form, "may_change": may_change}
    if row is not None:
        past = row.firings if kind == "schedule" else row.receipts
        context |= {
            "status": status_of(row),
            "problem": problems.of(row),
            "may_start": principals.may_act_for(actor, row),
            "past": past.select_related("run").order_by("-id")[:_SHOWN],
            "zone": row.timezone if kind == "schedule" else timezone.get_current_timezone_name(),
            "url": url_of(row) if kind == "trigger" else "",
        }
    return render(request, "console/schedule.html", context)


def _act(request: HttpRequest, section: Section[Any], row: Any, action: str) -> HttpResponse:
    actor = actor_of(request)
    if action == "run" and isinstance(row, Schedule):
        return redirect("console:run", scheduler.run_now(actor, row, Labels()).id)
    if action == "delete":
        asked = removals.of_removing(actor, row)
        confirmations.carry_out(request, asked, lambda: section.delete(actor, row), back=request.path)
        messages.success(request, f"Deleted {row}. Its runs stay in the ledger.")
        return redirect("console:schedules")
    if action == "resume" and isinstance(row, Schedule):
        scheduler.resume(actor, row)
    elif action in ("pause", "resume"):
        section.save(actor, {"enabled": action == "resume"}, row, partial=True)
    else:
        raise Invalid({"action": "Use one of: run, pause, resume, delete."})
    return redirect(f"console:{section.kind}", row.name)


def _may_change(actor: Actor, section: Section[Any], row: Any) -> bool:
    try:
        section.authorise(actor, row)
    except SoitError:
        return False
    return True
