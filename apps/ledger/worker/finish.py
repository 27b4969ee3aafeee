"""How a worker releases a run: by parking it, or by closing its steps and ending it."""

from django.db.models import Case, F, When
from django.db.models.functions import Now

from apps.core.data.documents import is_small
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.ledger.commit import batches
from apps.ledger.commit.commits import Commit
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.journal.journal import Journal, Suspended, load_steps
from apps.ledger.models import Effect, Run, StepType
from apps.ledger.outcomes import AttemptResult, Outcome, outcome_given, resolution_of
from apps.ledger.statuses import CUT_SHORT, Halted, Status
from apps.ledger.storage.content import Contents
from apps.ledger.waiting import WaitingOn
from apps.ledger.worker import children

PAUSED_BY_A_PERSON: WaitingOn = {"kind": "person", "reason": "paused"}


def process_stopped_error() -> SoitError:
    return SoitError(
        Code.SERVICE_UNAVAILABLE, "The process that made this call stopped before it was answered."
    )


def reason_for(status: str) -> SoitError:
    if status == Status.CANCELED:
        return SoitError(Code.CANCELED, "The run was canceled. What it had already done stands.")
    return SoitError(Code.DEADLINE_EXCEEDED, "The run passed its deadline. What it had already done stands.")


def calls_in(journal: Journal, *statuses: Status, prefix: str = "") -> list[CallRecorder]:
    steps = journal.open_steps(prefix)
    return [
        CallRecorder(journal, step)
        for step in steps
        if step.status in statuses and step.type != StepType.CHILD
    ]


def recover(journal: Journal) -> None:
    """Handles what happened while the run had no worker: calls left in flight, and people's resolutions."""
    load_steps(journal)
    apply_resolutions(journal)
    for recorder in calls_in(journal, Status.RUNNING):
        if recorder.tool_call is not None and recorder.tool_call.effect == Effect.WRITE:
            recorder.abandon(process_stopped_error())
        elif recorder.is_in_flight:
            recorder.retry(AttemptResult.UNKNOWN, process_stopped_error(), None)


def apply_resolutions(journal: Journal) -> None:
    for recorder in calls_in(journal, Status.PAUSED):
        if resolution := resolution_of(recorder.step):
            contents = Contents([journal.run], [resolution.digest])
            recorder.apply_resolution(resolution, outcome_given(resolution, recorder.step, contents))


def close_calls(journal: Journal, error: SoitError, status: Status, prefix: str = "") -> None:
    """Abandons the open steps under `prefix`, except child runs and calls in doubt."""
    unsettled = (Status.RUNNING, Status.RETRYING, Status.WAITING_APPROVAL, Status.WAITING_INPUT)
    for recorder in calls_in(journal, *unsettled, prefix=prefix):
        recorder.abandon(process_stopped_error() if recorder.is_in_flight else error, status)


def give_up(journal: Journal) -> None:
    """Fails a direct call whose caller was lost with its process, or parks it if it is in doubt."""
    for recorder in calls_in(journal, Status.RUNNING, Status.RETRYING):
        recorder.abandon(process_stopped_error())
    if in_doubt := calls_in(journal, Status.PAUSED):
        return park(journal, in_doubt[0].suspension())
    return finish(journal, Outcome(error=process_stopped_error()))


def park(journal: Journal, suspension: Suspended) -> None:
    commit = Commit(journal.run)
    commit.park(suspension.status, suspension.waiting_on, suspension.until)
    commit.apply()


def halt(journal: Journal, status: str) -> None:
    if status == Status.PAUSED:
        commit = Commit(journal.run)
        commit.park(Status.PAUSED, PAUSED_BY_A_PERSON)
        # The run may have been resumed meanwhile, and this worker may have cleared the `due_at` that said so.
        commit.set(journal.run, due_at=Case(When(halt="", then=Now()), default=F("due_at")))
        return commit.apply()
    return finish(journal, Outcome(error=reason_for(status)), Status(status))


def finish(journal: Journal, outcome: Outcome, status: Status | None = None) -> None:
    """Ends the run once its calls and children have settled or are in doubt. Until then it waits."""
    error, status = outcome.error, status or outcome.status
    if error is not None:
        load_steps(journal)
        close_calls(journal, error, status)
    if (wait := children.collect_all(journal, status)) is not None:
        return park(journal, wait)
    try:
        return _last_commit(journal.run, outcome, status).apply()
    except Halted as halted:
        return halt(journal, halted.status)


async def finish_from_loop(journal: Journal, outcome: Outcome) -> None:
    """Like `finish`. With nothing left to close, it shares a transaction with other runs' commits."""
    if outcome.error is not None or journal.open_steps() or not is_small(outcome.stored):
        return await in_database(finish, journal, outcome)
    try:
        return await batches.apply(_last_commit(journal.run, outcome, outcome.status))
    except Halted as halted:
        return await in_database(halt, journal, halted.status)


def _last_commit(run: Run, outcome: Outcome, status: Status) -> Commit:
    commit, error = Commit(run, () if status in CUT_SHORT else CUT_SHORT), outcome.error
    commit.keep(outcome.stored, "output", run)
    commit.move(run, status, error)
    commit.set(run, due_at=None, waiting_on=None)
    if error is not None and error.code is Code.REPLAY_DIVERGED:
        commit.set(run, diverged_at=error.details["step"])
    commit.release_lease()
    return commit
