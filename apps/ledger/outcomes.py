"""How attempts and steps end, and reading a step's outcome back from the ledger."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from apps.core.errors import Code, SoitError
from apps.ledger.models import Resolution, Step
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents


class AttemptResult(StrEnum):
    """How an attempt ended."""

    SUCCEEDED = "succeeded"
    #: No connection was made.
    UNSENT = "unsent"
    #: The worker did not send it, being no longer sure of its lease or its token.
    WITHDRAWN = "withdrawn"
    #: The upstream said that it did nothing: 429 or 503.
    DECLINED = "declined"
    #: An error that may be temporary, such as a 500.
    ERRORED = "errored"
    #: A permanent error.
    REJECTED = "rejected"
    #: It was carried out, but its result could not be kept.
    UNUSABLE = "unusable"
    #: The request was sent, and no answer came that says whether it was carried out.
    UNKNOWN = "unknown"
    #: The upstream wants input first, and then the call again.
    ASKED = "asked"
    #: The upstream wants input in the middle of the call, and keeps the call open meanwhile.
    HELD_OPEN = "held_open"


#: After these failures, the request is taken to have been worked on, and is charged.
BILLED = (AttemptResult.UNKNOWN, AttemptResult.UNUSABLE)
#: These results do not count towards a call's `max_attempts`.
UNCOUNTED = (AttemptResult.WITHDRAWN, AttemptResult.ASKED, AttemptResult.HELD_OPEN)


@dataclass(frozen=True)
class Outcome:
    """How a step ended, in the form in which it is stored."""

    result: Any = None
    error: SoitError | None = None
    #: A gate refused the call, as opposed to the upstream failing.
    refused: bool = False
    #: The executor skipped this step.
    skipped: bool = False
    #: The fields that its request could not carry. Only `with_left_out` fills this in.
    left_out: tuple[str, ...] = ()

    @property
    def stored(self) -> Any:
        return self.error.as_json() if self.error else self.result

    @property
    def status(self) -> Status:
        return Status.FAILED if self.error else Status.SKIPPED if self.skipped else Status.SUCCEEDED


#: How a call ends that its client is to run.
HANDED_OVER = Outcome({"handed_over": True})


def outcome_of(step: Step, contents: Contents) -> Outcome:
    if step.status == Status.SKIPPED:
        return Outcome(skipped=True)
    output = contents.value(step.run_id, step.output_digest)
    if step.status == Status.SUCCEEDED:
        return Outcome(output)
    return Outcome(error=SoitError.from_json(output), refused=bool(step.refused_at))


def with_left_out(outcome: Outcome, step: Step) -> Outcome:
    """A replayed step reports what its source did, so that a model is asked exactly the same again."""
    names = () if outcome.refused else (step.source or step).decisions.get("left_out", ())
    return replace(outcome, left_out=tuple(names)) if names else outcome


def resolution_of(step: Step) -> Resolution | None:
    """Returns a person's resolution that has not been applied to the step yet, if there is one."""
    if step.status != Status.PAUSED:
        return None
    return Resolution.objects.filter(tool_call__step=step, attempt=len(step.attempts)).first()


def outcome_given(resolution: Resolution, step: Step, contents: Contents) -> Outcome | None:
    """Returns the outcome that a resolution gives the step, or None if the call is to be sent again."""
    if resolution.outcome == Resolution.Answer.HAPPENED:
        return Outcome(contents.value(step.run_id, resolution.digest))
    if resolution.outcome == Resolution.Answer.FAIL:
        message = f"{step.target} got no answer, and a person marked it as failed. It was not sent again."
        return Outcome(error=SoitError(Code.TOOL_ERROR, message, {"tool_call_id": resolution.tool_call_id}))
    return None
