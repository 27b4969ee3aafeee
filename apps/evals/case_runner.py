"""Takes one case through its sandbox run and its judge to a verdict.

The caller locks the report and saves the result.
"""

import logging
from typing import Any

from django.db import transaction

from apps.agents.pins import CLIENT
from apps.core.data.text import clip, storable
from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.http import request_context
from apps.evals import case_access, earlier_turns, expectations, facts
from apps.evals import judge as evals_judge
from apps.evals.models import Report, Result
from apps.knowledge import disclosures
from apps.ledger.access import readings
from apps.ledger.actions import control, start
from apps.ledger.journal.recordings import RECORDED
from apps.ledger.labels import Labels
from apps.ledger.models import Run
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents
from apps.tenancy.identity import require_actor_behind

logger = logging.getLogger(__name__)

State = Result.State
#: The key in a run's metadata that holds its report's id.
REPORT = "report"


def move_on(report: Report, result: Result) -> None:
    """Moves a result to its next stage. Call it when the result is waiting, or its run has stopped."""
    stage = {State.WAITING: _begin, State.RUNNING: _check, State.JUDGING: _read_verdict}[State(result.status)]
    try:
        with (
            request_context.setting(request_context.source, request_context.Source.SUITE.value),
            transaction.atomic(),
        ):
            stage(report, result)
    except SoitError as error:
        give_up(result, error)
    except outages.ERRORS:
        raise
    except Exception:
        logger.exception("The case %s of %s broke", result.id, report.id)
        give_up(result, SoitError(Code.INTERNAL_ERROR, f"The log has the details, under {result.id}."))


def give_up(result: Result, error: SoitError) -> None:
    run_id = result.judge_run_id or result.run_id
    if (run := Run.objects.filter(id=run_id, ended_at=None).first()) is not None:
        control.withdraw(run.id)
        setattr(result, "judge_cost" if result.judge_run_id else "cost", facts.cost_of(run))
    result.status, result.case = State.ERROR, None
    result.error = {"code": error.code.value, "message": storable(clip(error.message, 2000))}


def _begin(report: Report, result: Result) -> None:
    actor = require_actor_behind(report.principal_id, report.api_key_id)
    name = case_access.public_name(result.source_run_id) if result.source_run_id else result.name
    # A unique end user keeps real users' memory notes out of the run.
    labels = Labels(
        end_user=report.end_user or report.id,
        metadata={**report.metadata, REPORT: report.id, "suite": report.suite_name, "case": name},
        tags=tuple(report.tags),
    )
    [is_readable] = case_access.may_read(actor, [result.case])
    if is_readable and result.source_run_id:
        # The new run is the actor's own, and so is its copy of the source's content.
        readings.record_copies(actor, [result.source_run_id], readings.Via.SUITE)
        earlier_turns.record_reading(actor, [result.case])
    brought = {RECORDED: result.case[RECORDED]} if RECORDED in result.case else {}
    if "earlier" in result.case:
        brought[CLIENT] = {"earlier": list(earlier_turns.as_messages(result.case["earlier"]))}
    run = start.start_run(
        actor,
        report.subject,
        result.case["input"],
        labels,
        version=report.baseline if result.is_baseline else report.version,
        sandbox=True,
        is_withheld=not is_readable,
        deadline_seconds=report.timeout_seconds,
        is_untrusted=result.case.get("untrusted", False),
        brought=brought,
    )
    disclosures.carry(Run.objects.filter(id=result.source_run_id), run)
    result.status, result.run_id = State.RUNNING, run.id


def _check(report: Report, result: Result) -> None:
    run, case = _find(result.run_id), result.case
    result.cost, result.latency_ms = facts.cost_of(run), run.duration_ms
    _require_success(run, "")
    if failed_call := next(
        (step for step in facts.environment_failures_of(run) if step.target not in case.get("may_fail", ())),
        None,
    ):
        # Give no details of the call, which may belong to a restricted child run.
        message = (
            "One of its calls could not be made. Mend what its run says, or list the tool under may_fail."
        )
        raise SoitError(Code(failed_call.error_code), message)
    found = facts.facts_of(run, result.cost)
    result.checks = [
        _checked(source, expectations.holds(source, found), model_judged=False)
        for source in case.get("expect", ())
    ]
    if "rubric" not in case:
        return _conclude(result)
    assert report.judge is not None
    actor = require_actor_behind(report.principal_id, report.api_key_id)
    judge = evals_judge.start(actor, run, report.judge, case, found, report.timeout_seconds)
    result.status, result.judge_run_id = State.JUDGING, judge.id
    return None


def _read_verdict(report: Report, result: Result) -> None:
    run = _find(result.judge_run_id)
    result.judge_cost = facts.cost_of(run)
    check = _checked(result.case["rubric"], None, model_judged=True)
    result.checks = [*result.checks, check]
    _require_success(run, "The judge gave no verdict. ")
    check["passed"] = evals_judge.verdict_in(
        Contents([run], [run.output_digest]).value(run.id, run.output_digest)
    )
    _conclude(result)


def _checked(expectation: str, passed: bool | None, *, model_judged: bool) -> dict[str, Any]:
    return {"expectation": expectation, "model_judged": model_judged, "passed": passed}


def _find(run_id: str) -> Run:
    if (run := Run.objects.filter(id=run_id).first()) is None:
        raise SoitError(Code.SNAPSHOT_MISSING, "Its run has been removed.")
    return run


def _require_success(run: Run, prefix: str) -> None:
    if not run.has_ended and run.wait_reason == "hold":
        raise SoitError(Code.ON_HOLD, f"{prefix}A hold stopped the run. Try again once that is lifted.")
    if not run.has_ended:
        raise SoitError(
            Code.INPUT_REQUIRED,
            f"{prefix}The run stopped for a person ({run.status}), which a case cannot wait for. "
            "Record the result of that call or node in the case.",
        )
    if run.status != Status.SUCCEEDED:
        raise SoitError(Code(run.error_code), prefix + run.error_message)


def _conclude(result: Result) -> None:
    unclear = next((check for check in result.checks if check["passed"] is None), None)
    if any(check["passed"] is False for check in result.checks):
        result.status = State.FAILED
    elif unclear is None:
        result.status = State.PASSED
    elif unclear["model_judged"]:
        raise SoitError(Code.PROVIDER_ERROR, "The judge's reply was neither a clear PASS nor a clear FAIL.")
    else:
        is_unpriced = result.cost is None and "cost" in unclear["expectation"]
        cause = "A model or tool has no price." if is_unpriced else "Check its fields and their types."
        raise SoitError(Code.VALIDATION_ERROR, f"{unclear['expectation']} cannot be worked out. {cause}")
    result.case = None
