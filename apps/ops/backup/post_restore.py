"""Stops a restored instance from repeating what the original may have done after the backup."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from apps.accounts import sessions
from apps.accounts.models import User
from apps.audit import services as audit
from apps.audit.models import AuditEvent
from apps.core.db.leases import Lease
from apps.core.errors import Code, SoitError
from apps.core.scope import in_workspace
from apps.knowledge.models import KIND as KNOWLEDGE_BASE
from apps.knowledge.models import Index, Vector
from apps.knowledge.stores import StoreDown, store_for
from apps.ledger.commit.commits import Commit
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Run, ToolCall
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import CUT_SHORT, Status
from apps.ledger.worker import finish
from apps.notifications.slack import links as slack_links
from apps.observe.seal import logs, sealer, verifier
from apps.ops.backup.archive import Manifest
from apps.outbox.models import Delivery
from apps.policy import holds
from apps.secrets import store, vault
from apps.secrets.models import Secret
from apps.tenancy import account_closure
from apps.tenancy.directory import tokens
from apps.tenancy.models import Invitation, Membership, Workspace

_CANCELED = (
    "The instance was restored from a backup, and this call may have been sent after that was made. "
    "Look at the remote system before you make it again."
)


@dataclass
class HoldSummary:
    """What `put_on_hold` did and found, for the operator."""

    workspaces: int = 0
    paused_runs: int = 0
    canceled_calls: int = 0
    sign_ins: int = 0
    #: Each as `tenant/workspace/name`.
    lost_secrets: list[str] = field(default_factory=list)
    #: The error, if Vault could not be asked for the secrets.
    vault_fault: str = ""


@transaction.atomic
def put_on_hold(manifest: Manifest, seal: verifier.Report) -> HoldSummary:
    done = HoldSummary(sign_ins=sessions.end_everyones("restored"))
    # Someone may have cancelled their account's closure after the backup, so restart the grace period.
    User.objects.filter(is_active=True).exclude(closes_at=None).update(
        closes_at=timezone.now() + account_closure.GRACE
    )
    facts = {"backup_at": manifest.made_at, "seal_faults": seal.problem_count}
    with in_workspace(audit.INSTANCE):
        Delivery.objects.filter(status=Delivery.State.PENDING).delete()
        _restart_log(**facts, faults=seal.problems[:100], sign_ins_ended=done.sign_ins)
    for workspace in Workspace.objects.select_related("tenant").order_by("id"):
        with in_workspace(workspace.id):
            hold_workspace(workspace, manifest.made_at, seal.problem_count, done)
    return done


def hold_workspace(workspace: Workspace, backup_at: str, seal_faults: int, done: HoldSummary) -> None:
    facts, lost = {"backup_at": backup_at, "seal_faults": seal_faults}, _lost_secrets(done)
    _restart_log(**facts)
    # One that was revoked after the backup would otherwise work again, and no hold stops SCIM.
    tokens.revoke_all(audit.OPERATOR)
    slack_links.end_all_links(audit.OPERATOR)
    if workspace.is_management and not Membership.objects.exists():
        # It has no keys that the restore could revive, and nobody who could lift a hold.
        return
    holds.place_after_restore(
        workspace, {**facts, "lost_secrets": lost, "invitations": _withdraw_invitations()}
    )
    _stop_runs(backup_at, done)
    _forget_copies_of_vectors()
    done.workspaces += 1
    done.lost_secrets += [f"{workspace.tenant}/{workspace}/{name}" for name in lost]


def _restart_log(**details: object) -> None:
    """Starts a new log. The old one may have grown after the backup, so adding to it would fork it."""
    old = logs.open_log()
    logs.restart(restored=True, **details)
    naming = AuditEvent.objects.filter(action="seal.restarted", object_id=old.id)
    sealer.seal(list(naming.values_list("id", flat=True)))


def _lost_secrets(done: HoldSummary) -> list[str]:
    lost = []
    for secret in Secret.objects.exclude(vault_version=None).order_by("name"):
        try:
            if not done.vault_fault:
                store.read(secret)
                continue
        except store.Lost:
            pass
        except vault.VaultDown as error:
            done.vault_fault = error.message
        lost.append(secret.name)
    return lost


def _withdraw_invitations() -> list[str]:
    """Deletes all invitations, and returns the addresses of the unexpired ones.

    An invitation that was withdrawn after the backup would otherwise work again, perhaps for an owner's role.
    """
    invited = Invitation.objects.filter(expires_at__gt=timezone.now()).values_list("email", flat=True)
    addresses = sorted(invited)
    Invitation.objects.all().delete()
    return addresses


def _stop_runs(backup_at: str, done: HoldSummary) -> None:
    unended = Run.objects.filter(ended_at=None)
    # Expire the leases, whose workers are gone. A new worker closes their open calls, as after a crash.
    unended.exclude(lease_expires_at=None).update(
        lease_epoch=F("lease_epoch") + 1, lease_expires_at=timezone.now() - timedelta(days=1), lapses=0
    )
    # Children first, since stopping one marks its parent as due.
    for run_id in list(unended.exclude(halt__in=CUT_SHORT).order_by("-depth").values_list("id", flat=True)):
        run = Run.objects.get(id=run_id)
        top = run.root or run
        if top.sandbox or top.subject_kind == KNOWLEDGE_BASE:
            continue
        if not run.is_direct:
            _halt(run, Status.PAUSED, backup_at)
            done.paused_runs += 1
        elif _may_yet_be_sent(run):
            _halt(run, Status.CANCELED, backup_at)
            done.canceled_calls += 1


def _may_yet_be_sent(direct: Run) -> bool:
    """Whether a direct call could still be sent. A call in flight or in doubt is resent only on request."""
    waiting = (Status.WAITING_APPROVAL, Status.WAITING_INPUT, Status.RETRYING)
    return (
        bool(direct.origin)
        or direct.steps.filter(status__in=waiting).exists()
        or direct.tool_calls.filter(status=ToolCall.State.RESEND).exists()
    )


def _halt(run: Run, status: Status, backup_at: str) -> None:
    Run.objects.filter(id=run.id).update(halt=status, due_at=timezone.now())
    audit.event(audit.OPERATOR, f"run.{status}", run, {"backup_at": backup_at}, run_id=run.id).save()
    # If the run's content cannot be decrypted, the `halt` mark alone keeps it from continuing.
    with suppress(SoitError), transaction.atomic():
        journal = Journal(Lease(run))
        finish.recover(journal)
        if status == Status.CANCELED:
            return finish.finish(journal, Outcome(error=SoitError(Code.CANCELED, _CANCELED)), status)
        commit = Commit(run)
        commit.park(status, {**finish.PAUSED_BY_A_PERSON, "backup_at": backup_at})
        commit.set(run, due_at=None)
        commit.apply()
    return None


def _forget_copies_of_vectors() -> None:
    """Drops the vector store's copies, which may be missing or newer. The clock copies the vectors again."""
    Vector.objects.exclude(store="").update(store="")
    with suppress(StoreDown):
        for index in Index.objects.all():
            if (copies := store_for(index)) is not None:
                copies.drop()
