"""The emergency stop."""

from collections.abc import Mapping

from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now

from apps.audit import services as audit
from apps.core.errors import Code, not_found
from apps.core.scope import in_workspace, unscoped
from apps.ledger import control
from apps.ledger.models import Run, Subject
from apps.ledger.statuses import Status
from apps.policy.deferrals import Deferral
from apps.policy.models import Hold
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


@transaction.atomic
def place(actor: Actor, target: str, reason: str) -> Hold:
    """`target` is a ref that the door has looked up, or empty. Stopping what is stopped is no error."""
    actor.require(Action.GOVERN)
    actor.workspace.lock()
    hold, is_new = Hold.objects.get_or_create(
        target=target, defaults={"reason": reason, "placed_by": actor.email}
    )
    if is_new or reason not in ("", hold.reason):
        hold.reason = reason
        hold.save(update_fields=["reason"])
        audit.record(actor, "hold.placed", hold, {"reason": reason})
        actor.workspace.raise_revision()
    return hold


@transaction.atomic
def lift(actor: Actor, hold_id: str) -> None:
    actor.require(Action.GOVERN)
    actor.workspace.lock()
    if (hold := Hold.objects.filter(id=hold_id).first()) is None:
        raise not_found("hold", hold_id)
    audit.record(actor, "hold.lifted", hold)
    hold.delete()
    actor.workspace.raise_revision()
    transaction.on_commit(_release, robust=True)


def release_runs() -> None:
    """For the clock: a run may park on a hold just after that was lifted."""
    with unscoped():
        _release()


def _release() -> None:
    is_not_due = Q(due_at=None) | Q(due_at__gt=Now())
    parked = Run.objects.filter(is_not_due, status=Status.PAUSED, halt="", waiting_on__kind="hold")
    runs = list(parked.only("id", "workspace_id", "waiting_on"))
    standing = set(Hold.objects.values_list("id", flat=True)) if runs else set()
    for run in runs:
        waiting_on = run.waiting_on or {}
        if not standing.issuperset(waiting_on.get("holds", [waiting_on["id"]])):
            with in_workspace(run.workspace_id), transaction.atomic():
                control.requeue(control.lock_line(run))


def load() -> dict[str, Hold]:
    """By a tool's or a model's ref, by a subject's id, and for the workspace by nothing."""
    holds = {hold.target: hold for hold in Hold.objects.all()}
    subjects = (
        Subject.present().filter(name__in=[target.partition(":")[2] for target in holds]) if holds else []
    )
    by_id = {subject.id: holds.get(f"{subject.kind}:{subject.name}") for subject in subjects}
    return holds | {subject_id: hold for subject_id, hold in by_id.items() if hold}


def check(holds: Mapping[str, Hold], run: Run, ref: str) -> None:
    for key in ("", ref, *run.lineage.split()):
        if (hold := holds.get(key)) is not None:
            reason = f" ({hold.reason})" if hold.reason else ""
            message = (
                f"{hold.placed_by} has put {hold} on hold{reason}. An owner can lift it under Admin > Holds."
            )
            raise Deferral(Code.ON_HOLD, message, {"hold_id": hold.id})
