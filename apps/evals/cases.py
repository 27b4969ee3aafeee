"""Adds, changes and removes a suite's cases one by one, and makes one from a run."""

import json
from collections.abc import Sequence
from typing import Any

from django.db import transaction

from apps.agents.models import KIND as AGENT
from apps.audit import services as audit
from apps.core.bounded import work
from apps.core.data.expressions import as_text
from apps.core.data.redaction import redact
from apps.core.data.refs import INVENTED_TOOL
from apps.core.data.text import clip, storable
from apps.core.drf.serializers import validated
from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.evals import earlier_turns, facts, reports
from apps.evals.case_access import WITHHELD
from apps.evals.definitions import SUITES, CaseSerializer, checked_input
from apps.evals.models import Suite
from apps.evals.recordings import recording_of
from apps.ledger.access import readings, rights, runs
from apps.ledger.models import CLIENT_TOOL_PREFIX, KINDS, Level, Run, StepType, Subject, ToolCall
from apps.ledger.storage.content import Contents
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action
from apps.tools.schemas.validation import checked_object

Case = dict[str, Any]


def schema_of(suite: Suite) -> dict[str, Any] | None:
    """Returns the input schema of the draft of the suite's workflow, or None for an agent's suite."""
    workflow = reports.SECTIONS["workflow"].model.lookup(suite.workflow) if suite.workflow else None
    return workflow and workflow.input_schema


def checked(suite: Suite, given: Any, schema: dict[str, Any] | None) -> Case:
    try:
        case = checked_input(suite.subject_kind, validated(CaseSerializer, given))
    except ValueError as error:
        raise Invalid({"input": str(error)}) from None
    if schema is not None:
        checked_object(schema, case["input"], "input")
    return case


def find(suite: Suite, name: str) -> Case:
    if (case := next((case for case in suite.cases if case["name"] == name), None)) is None:
        raise not_found("case", name)
    return dict(case)


@work.atomic
def save(actor: Actor, suite: Suite, given: Any, replacing: str | None = None) -> Case:
    suite = locked(actor, suite)
    case, old = checked(suite, given, schema_of(suite)), replacing and find(suite, replacing)
    if case.get("withheld") or (old and old.get("withheld")):
        raise SoitError(Code.FORBIDDEN, WITHHELD)
    if case["name"] != replacing and any(one["name"] == case["name"] for one in suite.cases):
        message = f"There is already a case named {case['name']!r}. Pick another name."
        raise SoitError(Code.CONFLICT, message, {"field": "name"})
    store(actor, suite, [case if one == old else one for one in suite.cases] if old else [*suite.cases, case])
    return case


@transaction.atomic
def remove(actor: Actor, suite: Suite, name: str) -> None:
    suite = locked(actor, suite)
    old = find(suite, name)
    store(actor, suite, [case for case in suite.cases if case != old])


def locked(actor: Actor, suite: Suite) -> Suite:
    actor.workspace.lock()
    suite = Suite.find(suite.id)
    SUITES.authorise(actor, suite)
    return SUITES.as_seen_by(actor, suite)


def store(actor: Actor, suite: Suite, cases: Sequence[Case]) -> None:
    SUITES.save(actor, {"cases": list(cases)}, suite, partial=True)


def name_for(given: Any) -> str:
    return clip(" ".join(storable(as_text(given)).split()), 60) or "case"


def require_to_save_as_case(actor: Actor, run: Run) -> None:
    if run.is_direct and run.mode == StepType.MODEL:
        if not rights.may_edit_any(actor):
            actor.require(Action.BUILD)
    elif run.subject is None or run.mode not in KINDS or run.subject.deleted_at:
        message = "Only a run of an agent or a workflow, or a call to a chat model, can become a case."
        raise SoitError(Code.CONFLICT, message)
    else:
        rights.require(actor, run.subject, Level.EDIT)
    runs.require_content(actor, run)
    if run.erased_at:
        raise run.erased()
    if run.root_id:
        raise SoitError(Code.CONFLICT, f"This run is part of {run.root_id}. Make a case of that one.")
    if not run.has_ended:
        raise SoitError(Code.CONFLICT, f"The run is {run.status}. Let it end first.")


def subjects_for(actor: Actor, run: Run) -> list[Subject]:
    """What a case of the run could test: its own subject, or for a call from outside any agent."""
    agents = rights.visible(actor, Subject.present().filter(kind=AGENT)).order_by("name")
    return [run.subject] if run.subject else [one for one in agents if rights.may(actor, one, Level.EDIT)]


def draft_of(actor: Actor, run: Run) -> tuple[Case, list[str]]:
    """The case that the run would become, for a person to review, and what it leaves out."""
    require_to_save_as_case(actor, run)
    readings.record_copies(actor, [run.id], readings.Via.SUITE)
    warnings: list[str] = []
    if run.is_direct:
        text, earlier = earlier_turns.of_model_call(run, warnings)
        case: Case = {"input": text, "source_run_id": run.id}
    else:
        case = _case_of(actor, run)
        earlier = earlier_turns.of_agent_run(actor, run, warnings) if run.mode == AGENT else []
    if earlier and earlier_turns.with_an_erased_turn([run.id]):
        earlier = []
        warnings.append("Its earlier turns are all left out, since one of them has been erased.")
    if earlier:
        case["earlier"] = earlier
    if earlier and run.began_untrusted:
        case["untrusted"] = True
        warnings.append("Its earlier turns have untrusted text, so the case's runs start as untrusted too.")
    return {"name": name_for(case["input"]), **case}, warnings


def proposed(actor: Actor, run: Run, suite: Suite, changes: Case) -> tuple[Case, list[str]]:
    """The run's draft with the `changes`, checked as a case of the suite. It saves nothing."""
    case, warnings = draft_of(actor, run)
    if suite.subject not in subjects_for(actor, run):
        which = "this run is not its" if run.subject else "a conversation can test only an agent"
        raise Invalid({"run_id": f"The suite {suite} tests {suite.subject_name}, and {which}."})
    case["name"] = _unused_name(case["name"], {one["name"] for one in Suite.find(suite.id).cases})
    return checked(suite, {**case, **changes, "source_run_id": run.id}, schema_of(suite)), warnings


@work.atomic
def keep_run(actor: Actor, run: Run, place: Suite | Subject, changes: Case) -> tuple[Suite, Case, list[str]]:
    """Saves a run as a case in a suite, or in a new one for a subject. Also returns any warnings."""
    require_to_save_as_case(actor, run)
    actor.workspace.lock()
    suite = locked(actor, place if isinstance(place, Suite) else _new_suite(actor, place))
    case, warnings = proposed(actor, run, suite, changes)
    case = save(actor, suite, case)
    audit.event(actor, "run.kept_as_case", suite, run_id=run.id).save()
    return suite, case, warnings


def _new_suite(actor: Actor, subject: Subject) -> Suite:
    name = _unused_name(f"{subject.name[:52]}-cases", set(Suite.objects.values_list("name", flat=True)), "-")
    return SUITES.save(actor, {"name": name, subject.kind: subject.name})[0]


def _unused_name(name: str, taken: set[str], separator: str = " ") -> str:
    numbered = (f"{name}{separator}{number}" for number in range(2, len(taken) + 3))
    return next(one for one in (name, *numbered) if one not in taken)


def _case_of(actor: Actor, run: Run) -> Case:
    """Builds a case that expects the run's tool calls, with the same statuses, and no other tools.

    It expects nothing of the answer, since only a person knows what that should say.
    """
    family = list(runs.readable_runs(actor).filter(id__in=[one.id for one in facts.family_of(run)]))
    steps, contents = facts.steps_of(family), Contents(family)
    unsent = ToolCall.objects.filter(run__in=family, status=ToolCall.State.DRY_RUN)
    dry = set(unsent.values_list("step_id", flat=True))
    unwanted = (CLIENT_TOOL_PREFIX, INVENTED_TOOL)
    calls = [step for step in steps if facts.is_tool_call(step) and not step.target.startswith(unwanted)]
    called = list(dict.fromkeys(json.dumps(step.target) for step in calls))
    again = [
        f'calls.exists(c, c.tool == {json.dumps(step.target)} && c.status == "{facts.status_of(step)}")'
        for step in calls
    ]
    only = f"tools_called.all(ref, ref in [{', '.join(called)}])" if called else "size(tools_called) == 0"
    kept = [step for step in steps if step.id not in dry or step.decisions.get("recorded")]
    return {
        "input": redact(contents.value(run.id, run.input_digest)),
        "expect": [*dict.fromkeys(again), only],
        "recorded": [one for step in kept if (one := recording_of(step, contents))],
        "may_fail": [
            step.target for step in facts.environment_failures_of(run) if step in calls and step.refused_at
        ],
        "source_run_id": run.id,
    }
