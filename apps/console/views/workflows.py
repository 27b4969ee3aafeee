import json
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from apps.console.forms.from_schema import SchemaForm
from apps.console.presenters.run_graph import graph_of
from apps.console.views.releases import after_publishing
from apps.core.bounded import work
from apps.core.data import yaml_files
from apps.core.errors import Invalid, SoitError, not_found
from apps.ledger.access import rights
from apps.ledger.access.runs import find_run
from apps.ledger.actions.start import start_run
from apps.ledger.labels import Labels
from apps.ledger.models import Level
from apps.ledger.subjects.publication import Publication
from apps.ledger.subjects.versions import find_version
from apps.observe.runs.details import show_run
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action
from apps.tenancy.submissions import changed_nothing
from apps.workflows import editor, editor_forms
from apps.workflows.definitions import WORKFLOWS, warnings_in
from apps.workflows.models import KIND, Workflow
from apps.workflows.services import try_draft, unsaved


def index(request: HttpRequest) -> HttpResponse:
    rows = WORKFLOWS.visible(actor_of(request)).order_by("name")
    workflows = [(row, WORKFLOWS.has_unpublished_changes(row)) for row in rows]
    return render(request, "console/workflows.html", {"workflows": workflows})


def edit(request: HttpRequest, name: str | None = None) -> HttpResponse:
    actor = actor_of(request)
    workflow = WORKFLOWS.find(actor, name) if name else None
    if request.method == "POST" or workflow is None:
        WORKFLOWS.authorise(actor, workflow)
    if request.method == "POST":
        answer = _check_or_save(request, actor, workflow)
        if "location" not in answer:
            changed_nothing(request)
        return JsonResponse(answer)
    definition = editor.definition_of(workflow)
    may_edit = workflow is None or rights.may(actor, workflow, Level.EDIT)
    state = {
        "definition": definition,
        "warnings": warnings_in(definition) if workflow and may_edit else {},
        "choices": editor.choices_for(actor) if may_edit else None,
        "testUrl": reverse("console:test_workflow", args=[workflow.name]) if workflow and may_edit else None,
    }
    may_restrict = workflow is None or actor.can(Action.MANAGE_MEMBERS)
    context = {
        "workflow": workflow,
        "state": state,
        "editor_forms": editor_forms.describe_forms(is_new=workflow is None, may_restrict=may_restrict),
        "yaml": yaml_files.write(definition),
        "opened": json.dumps(definition),
        "has_draft": workflow is not None and WORKFLOWS.has_unpublished_changes(workflow),
    }
    return render(request, "console/workflow.html", context)


def start(request: HttpRequest, name: str) -> HttpResponse:
    actor = actor_of(request)
    workflow = WORKFLOWS.find(actor, name)
    rights.require(actor, workflow, Level.RUN)
    schema = find_version(workflow, None).spec["input_schema"]
    begin = partial(start_run, actor, workflow, labels=Labels(), sandbox="sandbox" in request.POST)
    form = SchemaForm(schema, request.POST if request.method == "POST" else None, begin, "input")
    if form.is_bound and form.submit():
        return redirect("console:run", form.result.id)
    return render(request, "console/start_workflow.html", {"workflow": workflow, "form": form})


def test(request: HttpRequest, name: str) -> HttpResponse:
    """Asks for an input, and runs the draft with it.

    The editor posts the `definition` that it shows, to run in the draft's place. With `unfilled` too, it only
    asks for the form.
    """
    actor = actor_of(request)
    workflow = WORKFLOWS.find(actor, name)
    WORKFLOWS.authorise(actor, workflow)
    definition = editor.read(request.POST["definition"]) if "definition" in request.POST else None
    schema = (workflow if definition is None else unsaved(workflow, definition)).input_schema
    begin = partial(try_draft, actor, workflow, labels=Labels(), definition=definition)
    is_filled = request.method == "POST" and "unfilled" not in request.POST
    form = SchemaForm(schema, request.POST if is_filled else None, begin, "input")
    if form.is_bound and form.submit():
        return redirect("console:run_graph", form.result.id)
    changed_nothing(request)
    return render(
        request, "console/start_workflow.html", {"workflow": workflow, "form": form, "is_test": True}
    )


def run_graph(request: HttpRequest, run_id: str) -> HttpResponse:
    """A run's graph and its outcome, and nothing else. The editor shows a test from this page's parts."""
    actor = actor_of(request)
    if (run := find_run(actor, run_id)).mode != KIND:
        raise not_found("run of a workflow", run_id)
    shown = show_run(actor, run)
    graph = graph_of(shown, request.GET.get("loop", ""), request.GET.get("item", ""))
    return render(request, "console/run_graph_page.html", {"shown": shown, "run": run, "graph": graph})


def _check_or_save(request: HttpRequest, actor: Actor, workflow: Workflow | None) -> dict[str, Any]:
    """Checks or saves the posted definition, and returns the JSON reply for the editor.

    The reply has `location` and what is now stored, as `opened`, after a save. Otherwise it has `problems`,
    with `definition` if that could be parsed.
    If someone else has saved meanwhile, it has `conflict`, and `definition` has both people's changes.
    """
    action, answer = request.POST.get("action", "check"), {}
    try:
        definition = editor.read(request.POST.get("definition", ""))
        answer = _report_on(definition, workflow)
        if action == "check":
            return answer
        if isinstance(stored := _store(request, actor, workflow, definition, answer), dict):
            return stored
        saved, publication = stored
    except Invalid as error:
        return {**answer, "problems": error.problems}
    except SoitError as error:
        return {**answer, "problems": {"": error.message}}
    # The editor lists its warnings itself, but a release's page leads away from it.
    if publication and publication.release_id:
        for warning in answer["warnings"].values():
            messages.warning(request, warning)
    if publication is not None:
        location = after_publishing(request, saved, publication.release_id)
    else:
        messages.success(request, "Saved the draft.")
        location = reverse("console:workflow", args=[saved.name]) + ("#test" if action == "test" else "")
    return {"location": location, "opened": json.dumps(editor.definition_of(saved))}


@work.atomic
def _store(
    request: HttpRequest,
    actor: Actor,
    workflow: Workflow | None,
    definition: dict[str, Any],
    report: dict[str, Any],
) -> tuple[Workflow, Publication | None] | dict[str, Any]:
    """Saves, and publishes if asked to. For a conflict or a problem it returns the editor's reply instead."""
    actor.workspace.lock()
    opened = editor.read(request.POST.get("opened", "{}"))
    if workflow and (conflict := editor.conflict_in(workflow, opened, definition)):
        told = {
            "lines": conflict.lines,
            "contested": conflict.merge.contested,
            "opened": json.dumps(conflict.stored),
        }
        return {**_report_on(conflict.merge.definition, workflow), "conflict": told}
    if report["problems"]:
        return report
    saved, _ = WORKFLOWS.save(actor, definition, workflow)
    return saved, WORKFLOWS.submit(actor, saved) if request.POST.get("action") == "publish" else None


def _report_on(definition: dict[str, Any], workflow: Workflow | None) -> dict[str, Any]:
    problems = editor.problems_in(definition, workflow)
    warnings = {
        place: text for place, text in editor.warnings_for(definition).items() if place not in problems
    }
    return {
        "definition": definition,
        "yaml": yaml_files.write(definition),
        "problems": problems,
        "warnings": warnings,
    }
