"""What a call gets that has passed the gates and must not be sent: in a sandbox run, or a recorded replay."""

from apps.ledger.entries import Admission, Entry
from apps.ledger.models import Effect, Origin, Run
from apps.ledger.outcomes import Outcome
from apps.ledger.precedents import diverged
from apps.ports.targets import Call, Target

DRY_RUN = {
    "dry_run": True,
    "message": "This is a sandbox run, so the call passed the gates and was not sent.",
}


def stops(run: Run, target: Target) -> bool:
    return run.origin == Origin.RECORDED or (run.sandbox and target.effect != Effect.READ)


def answer(entry: Entry, request: Call, admission: Admission) -> Outcome:
    precedent, identity = entry.journal.precedent, (request.key, request.ref, request.arguments)
    if entry.run.origin == Origin.RECORDED:
        difference = precedent.difference(*identity)
        if not difference and (gate := precedent.steps[request.key].step.refused_at):
            difference = f"The {gate} gate refused it then, and lets it through now."
        if difference:
            return entry.stop_at_boundary(admission, Outcome(error=diverged(request.key, difference)))
        return entry.take_over(precedent.steps[request.key], admission)
    if entry.run.origin == Origin.REHEARSAL and (recorded := precedent.answer_to(*identity)):
        return entry.take_over(recorded, admission)
    return entry.stop_at_boundary(admission, Outcome(DRY_RUN))
