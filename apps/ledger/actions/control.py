"""Cancels, pauses and resumes runs, along with their descendants.

A run with no lease changes status at once. A leased run only gets `halt` set, for its worker to act on.
"""

from collections.abc import Collection

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from apps.audit import services as audit
from apps.core import long_transactions
from apps.core.db.leases import Lease
from apps.core.errors import Code, Invalid, SoitError
from apps.core.scope import current_workspace_id, in_workspace
from apps.ledger.access.runs import passes, require_to_control
from apps.ledger.commit.commits import Commit
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Run, Subject
from apps.ledger.statuses import CUT_SHORT, WAITING_FOR_A_PERSON, Status
from apps.ledger.worker import finish
from apps.tenancy.actors import Actor


def may_control(actor: Actor, run: Run) -> bool:
    return _can_be_steered(run) and passes(require_to_control, actor, run)


@transaction.atomic
def cancel(actor: Actor, run: Run) -> None:
    _, family = _lock(actor, run, "canceled")
    if family[0].halt != Status.CANCELED:
        _refuse_if_over(family[0])
        _halt(actor, family, Status.CANCELED, "run.canceled")


@transaction.atomic
def pause(actor: Actor, run: Run) -> None:
    _, family = _lock(actor, run, "paused")
    _refuse_if_over(family[0])
    if not all(member.halt for member in family):
        _halt(actor, family, Status.PAUSED, "run.paused")


@transaction.atomic
def resume(actor: Actor, run: Run) -> None:
    ancestors, family = _lock(actor, run, "resumed")
    run = family[0]
    _refuse_if_over(run)
    if not (paused := [member for member in family if member.halt == Status.PAUSED]):
        if run.wait_reason == "in_doubt":
            message = "The run waits for a call in doubt. It goes on once an owner or admin answers for that."
            raise SoitError(Code.TOOL_CALL_IN_DOUBT, message, {"waiting_on": run.waiting_on})
        if run.wait_reason == "hold":
            raise SoitError(
                Code.ON_HOLD, "The run is on hold. It goes on once that is lifted, under Admin > Holds."
            )
        if run.wait_reason == "input":
            raise Invalid({"input": "The run asks for some: see its `questions`. Give it, or set `decline`."})
        raise SoitError(Code.CONFLICT, f"The run is {run.status}, and nobody has paused it.")
    Run.objects.filter(id__in=[member.id for member in paused]).update(halt="")
    for member in paused:
        member.halt = ""
    requeue([*ancestors, *family])
    audit.event(actor, "run.resumed", run, run_id=run.id).save()


@transaction.atomic
def cancel_children(parent: Run, child_ids: Collection[str]) -> None:
    """Cancels child runs that the parent's executor no longer needs."""
    lock_with_ancestors(parent)
    below = Run.objects.filter(id__in=child_ids, ended_at=None).exclude(halt__in=CUT_SHORT)
    for child in below.select_for_update(no_key=True).order_by("id"):
        _halt(audit.SYSTEM, _family_of(child), Status.CANCELED, "run.canceled")


@transaction.atomic
def withdraw(run_id: str, by: audit.Author = audit.SYSTEM) -> None:
    """Cancels a run whose work is no longer wanted, unless it has ended."""
    if not (run := lock_with_ancestors(Run(id=run_id))[-1]).has_ended and run.halt not in CUT_SHORT:
        _halt(by, _family_of(run), Status.CANCELED, "run.canceled")


def open_runs_of(subject: Subject) -> QuerySet[Run]:
    """The subject's runs that have not ended, and are not about to."""
    return _open_runs().filter(subject=subject)


def _open_runs() -> QuerySet[Run]:
    return Run.objects.filter(ended_at=None).exclude(halt__in=CUT_SHORT).order_by("id")


def cancel_runs_of(actor: Actor, subject: Subject) -> None:
    """Cancels a subject's open runs, whoever started them. Call it in the transaction that deletes it."""
    long_transactions.as_last_step(_cancel_runs_of_all, (actor, subject))


def _cancel_runs_of_all(deletions: list[tuple[Actor, Subject]]) -> None:
    actors = {subject.id: actor for actor, subject in deletions}
    for run_id, subject_id in list(_open_runs().filter(subject__in=actors).values_list("id", "subject_id")):
        withdraw(run_id, by=actors[subject_id])


def cancel_all(actor: Actor) -> None:
    """Cancels the open runs of the workspace in scope. A direct call that is in flight is left to finish."""
    long_transactions.as_last_step(_cancel_all_in, (actor, current_workspace_id()))


def _cancel_all_in(workspaces: list[tuple[Actor, str]]) -> None:
    for actor, workspace_id in workspaces:
        with in_workspace(workspace_id):
            for run in filter(_can_be_steered, list(_open_runs())):
                withdraw(run.id, by=actor)


def lock_with_ancestors(run: Run) -> list[Run]:
    """Locks the run and its ancestors from the top down, and returns them in that order, read afresh."""
    ids = [run.id]
    while parent_id := Run.objects.values_list("parent_id", flat=True).get(id=ids[0]):
        ids.insert(0, parent_id)
    return [Run.objects.select_for_update(no_key=True).get(id=run_id) for run_id in ids]


def requeue(locked: list[Run]) -> None:
    """Marks the locked runs as due, because what they waited for has come. Skips ended and halted runs."""
    for run in locked:
        if run.has_ended or run.halt:
            continue
        commit = Commit(run)
        commit.set(run, due_at=Now())
        if run.lease_expires_at is None and run.status in WAITING_FOR_A_PERSON:
            commit.set(run, waiting_on=None)
            commit.move(run, Status.QUEUED)
        commit.apply()


def _can_be_steered(run: Run) -> bool:
    return not run.is_direct or run.status in (Status.WAITING_APPROVAL, Status.WAITING_INPUT, Status.CANCELED)


def _lock(actor: Actor, run: Run, verb: str) -> tuple[list[Run], list[Run]]:
    """Checks permission, then locks and returns the run's ancestors and its family (see `_family_of`)."""
    require_to_control(actor, run)
    *ancestors, run = lock_with_ancestors(run)
    if not _can_be_steered(run) or (run.is_direct and verb != "canceled"):
        refusal = f"A direct call cannot be {verb}. " if verb != "canceled" else ""
        message = f"{refusal}A direct call can be canceled only while it awaits a person."
        raise SoitError(Code.CONFLICT, message)
    return ancestors, _family_of(run)


def _family_of(run: Run) -> list[Run]:
    """Returns the locked run and its unfinished descendants, parents first, locking each."""
    family, level = [], [run]
    # A parent that is locked can start no child, so none is missed.
    while level:
        family += level
        below = Run.objects.filter(parent__in=level, ended_at=None)
        level = list(below.select_for_update(no_key=True).order_by("id"))
    return family


def _refuse_if_over(run: Run) -> None:
    if run.has_ended or run.halt in CUT_SHORT:
        state = f"has ended as {run.status}" if run.has_ended else f"is about to end as {run.halt}"
        raise SoitError(Code.CONFLICT, f"The run {state}, so there is nothing to change.")


def _halt(actor: audit.Author, family: list[Run], status: Status, action: str) -> None:
    for run in reversed(family):
        if run.halt in CUT_SHORT:
            continue
        is_leased = run.lease_expires_at is not None
        # Setting `due_at` covers a worker that has made its last check and is about to park the run.
        Run.objects.filter(id=run.id).update(halt=status, due_at=Now() if is_leased else None)
        if not is_leased:
            finish.halt(Journal(Lease(run)), status)
    audit.event(actor, action, family[0], run_id=family[0].id).save()
