"""Decides which of a stopped run's outcomes its retry reuses. No I/O."""

from collections.abc import Callable, Mapping, Sequence

from apps.core.errors import Code
from apps.ledger.models import Effect, Resolution, Run, Step, StepType
from apps.ledger.outcomes import AttemptResult, Outcome
from apps.ledger.statuses import CUT_SHORT, Status

#: Takes a run, its steps and the outcomes of those that it made itself. Returns the keys to reuse.
Rule = Callable[[Run, Sequence[Step], Mapping[str, Outcome]], set[str]]

#: Rules by run mode, for executors whose order of steps does not show which outcomes they acted on.
rules: dict[str, Rule] = {}


def inherited_keys(run: Run, steps: Sequence[Step], outcomes: Mapping[str, Outcome]) -> set[str]:
    if rule := rules.get(run.mode):
        return rule(run, steps, outcomes)
    return {
        one.key for one in steps if one.key in outcomes and is_inherited(run, steps, one, outcomes[one.key])
    }


def was_failed_by_a_person(step: Step) -> bool:
    # A step that is still paused has an outcome only because a person answered after the run had ended.
    return step.status == Status.PAUSED or any(
        attempt.get("resolution") == Resolution.Answer.FAIL for attempt in step.attempts[-1:]
    )


def is_inherited(run: Run, steps: Sequence[Step], step: Step, outcome: Outcome) -> bool:
    """Whether a retry reuses the step's outcome.

    It does if the executor acted on the outcome, or if the call may have changed something and did not end
    the run.
    """
    if step.status in CUT_SHORT:
        return False
    later = [
        other for other in steps if step.ended_at and other.created_at >= step.ended_at and other != step
    ]
    if step.type == StepType.MODEL:
        if outcome.error:
            # A fallback that failed too is no reason to leave the first choice out.
            return any(other.status == Status.SUCCEEDED for other in later)
        # A failed run's last answer may be the very thing that it could not use.
        return bool(later) or run.status != Status.FAILED
    if outcome.error is None or AttemptResult.UNUSABLE in step.attempt_results:
        return True
    # No executor continues after this error, so later steps are only other branches' work.
    if outcome.error.code is Code.BUDGET_EXCEEDED:
        return False
    ended_the_run = (run.error_code, run.error_message) == (step.error_code, step.error_message)
    return bool(later) or (_reached_upstream(step) and not ended_the_run)


def _reached_upstream(step: Step) -> bool:
    if step.type != StepType.TOOL or not step.attempts:
        return False
    got_an_error = step.attempts[-1].get("outcome") in (AttemptResult.ERRORED, AttemptResult.REJECTED)
    return was_failed_by_a_person(step) or (step.tool_call.effect == Effect.WRITE and got_an_error)
