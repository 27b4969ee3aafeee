"""The emergency stop, and the hold that follows a restore."""

from collections.abc import Callable, Mapping
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from apps.audit import services as audit
from apps.core.errors import Code, SoitError, not_found
from apps.core.scope import in_workspace, unscoped
from apps.ledger.actions import control
from apps.ledger.models import Run, Subject
from apps.ledger.statuses import Status
from apps.policy.deferrals import Deferral
from apps.policy.models import Hold
from apps.tenancy.actors import Actor
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action, Role

#: Hooks called in the transaction that lifts a restore hold.
on_restore_hold_lifted: list[Callable[[], None]] = []


@transaction.atomic
def place(actor: Actor, target: str, reason: str) -> Hold:
    """Places a hold on `target`: a ref that the caller has validated, or "" for the whole workspace.

    Placing a hold that already exists is not an error.
    """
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


def place_after_restore(workspace: Workspace, facts: dict[str, Any]) -> Hold:
    """Places the restore hold. Call it in the restore's transaction.

    If the backup was itself taken under a restore hold, the earlier backup's time is kept.
    """
    earlier = Hold.objects.filter(target=Hold.RESTORE).first()
    if earlier is not None and earlier.restore:
        facts = {**facts, "backup_at": earlier.restore["backup_at"]}
        earlier.delete()
    hold = Hold.objects.create(
        target=Hold.RESTORE,
        reason=f"it was restored from a backup of {facts['backup_at'][:19]}Z",
        placed_by=audit.OPERATOR.email,
        restore=facts,
    )
    audit.record(audit.OPERATOR, "hold.placed", hold, {"reason": hold.reason, **facts})
    workspace.raise_revision()
    return hold


def find(hold_id: str) -> Hold:
    if (hold := Hold.objects.filter(id=hold_id).first()) is None:
        raise not_found("hold", hold_id)
    return hold


def may_lift_restore_hold(actor: Actor) -> bool:
    """Whether the actor may lift a restore hold. No API key may, since a restore can revive revoked keys."""
    # A tenant need not have an owner.
    roles = (Role.OWNER, Role.ADMIN) if actor.workspace.is_management else (Role.OWNER,)
    return actor.role in roles and actor.api_key is None


@transaction.atomic
def lift(actor: Actor, hold_id: str) -> None:
    actor.require(Action.GOVERN)
    actor.workspace.lock()
    if (hold := find(hold_id)).is_of_a_restore:
        if not may_lift_restore_hold(actor):
            message = "Only an owner may lift the hold of a restore, signed in and not with a key."
            raise SoitError(Code.FORBIDDEN, message)
        for hook in on_restore_hold_lifted:
            hook()
    audit.record(actor, "hold.lifted", hold)
    hold.delete()
    actor.workspace.raise_revision()
    transaction.on_commit(
        release_runs if actor.workspace.is_management else _requeue_paused_runs, robust=True
    )


def release_runs() -> None:
    """Clock job that requeues runs whose hold is gone: a run may pause on a hold just after it is lifted."""
    with unscoped():
        _requeue_paused_runs()


def _requeue_paused_runs() -> None:
    is_not_due = Q(due_at=None) | Q(due_at__gt=Now())
    paused = Run.objects.filter(is_not_due, status=Status.PAUSED, halt="", waiting_on__kind="hold")
    runs = list(paused.only("id", "workspace_id", "waiting_on"))
    with unscoped():
        # The tenant's holds are not in the run's workspace.
        active_ids = set(Hold.objects.values_list("id", flat=True)) if runs else set()
    for run in runs:
        waiting_on = run.waiting_on
        assert waiting_on is not None
        if not active_ids.issuperset(waiting_on.get("holds", [waiting_on["id"]])):
            with in_workspace(run.workspace_id), transaction.atomic():
                control.requeue(control.lock_with_ancestors(run))


def of_tenant(workspace: Workspace) -> list[Hold]:
    """After a restore, each workspace has a hold of its own."""
    return [hold for hold in inherited(Hold, workspace) if not hold.is_of_a_restore]


def load(workspace: Workspace) -> dict[str, Hold]:
    """Returns the holds in force by target ("" for the whole workspace), and also by subject id."""
    holds = {hold.target: hold for hold in [*Hold.objects.select_related("workspace"), *of_tenant(workspace)]}
    subjects = (
        Subject.present().filter(name__in=[target.partition(":")[2] for target in holds]) if holds else []
    )
    by_id = {subject.id: holds.get(f"{subject.kind}:{subject.name}") for subject in subjects}
    return holds | {subject_id: hold for subject_id, hold in by_id.items() if hold}


def check(holds: Mapping[str, Hold], run: Run, ref: str) -> None:
    for key in (Hold.RESTORE, "", ref, *run.lineage.split()):
        if (hold := holds.get(key)) is not None:
            raise _refusal(hold)


def restored_workspaces() -> QuerySet[Hold, Any]:
    """Returns a subquery of the ids of the workspaces under a restore hold."""
    return Hold.objects.filter(target=Hold.RESTORE).values("workspace_id")


def refuse_if_restored() -> None:
    if (hold := Hold.objects.filter(target=Hold.RESTORE).first()) is not None:
        raise _refusal(hold)


def _refusal(hold: Hold) -> Deferral:
    reason = f" ({hold.reason})" if hold.reason else ""
    what = (
        f"This workspace is on hold, since {hold.reason}"
        if hold.is_of_a_restore
        else f"{hold.placed_by} has put {hold} on hold{reason}"
    )
    remedy = (
        "Only the tenant's admins can lift it."
        if hold.is_inherited
        else "An owner can lift it under Admin > Holds."
    )
    return Deferral(Code.ON_HOLD, f"{what}. {remedy}", {"hold_id": hold.id})
