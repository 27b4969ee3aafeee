"""Answers calls that passed the gates but must not be sent: in a sandbox run or a recorded replay."""

from dataclasses import replace

from apps.ledger.decisions import Decisions, Gate
from apps.ledger.journal import recordings
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.journal.replay_source import Recorded, diverged
from apps.ledger.models import Effect, Origin, Run
from apps.ledger.outcomes import Outcome
from apps.ports.clearance import Clearance
from apps.ports.targets import Call, Target

DRY_RUN = {
    "dry_run": True,
    "message": "This is a sandbox run, so the call passed the gates and was not sent.",
}


def stops(run: Run, target: Target) -> bool:
    return run.origin == Origin.RECORDED or (run.sandbox and target.effect != Effect.READ)


def recording_for(recorder: CallRecorder, request: Call) -> Outcome | None:
    if recorder.run.origin == Origin.RECORDED:
        return None
    return recordings.for_call(recorder.journal, recorder.step, request.arguments)


def play(recorder: CallRecorder, clearance: Clearance, recording: Outcome) -> Outcome:
    admission = clearance.admission
    marked: Decisions = {**admission.decisions, "recorded": True}
    return recorder.end_unsent(replace(admission, decisions=marked), recording)


def answer(recorder: CallRecorder, request: Call, clearance: Clearance) -> Outcome:
    record, identity = recorder.journal.replay_source, (request.key, request.ref, request.arguments)
    admission = clearance.admission
    if recorder.run.origin == Origin.RECORDED:
        if difference := record.difference(*identity) or _judged_otherwise(
            record.steps[request.key], clearance
        ):
            return recorder.end_unsent(admission, Outcome(error=diverged(request.key, difference)))
        return recorder.replay_from(record.steps[request.key], admission)
    if recorder.run.origin == Origin.REHEARSAL and (recorded := record.answer_to(*identity)):
        return recorder.replay_from(recorded, admission)
    return recorder.end_unsent(admission, Outcome(DRY_RUN))


def _judged_otherwise(recorded: Recorded, clearance: Clearance) -> str:
    """Returns how the gates' present verdict differs from the recorded one, or "".

    Limits and budgets are ignored: they depend on the moment, and a recorded replay uses up neither.
    """
    then = recorded.original
    if clearance.ask and then.attempts and "approval" not in then.decisions:
        return f"The rule {clearance.ask.requirements[0].rule!r} wants an approval now."
    if then.refused_at in ("", Gate.LIMIT, Gate.BUDGET) or (
        then.refused_at == Gate.APPROVAL and clearance.ask
    ):
        return ""
    return f"The {then.refused_at} gate refused it then, and lets it through now."
