"""The calling side of an approval: requesting it, checking it and using it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

from django.utils import timezone

from apps.approvals.models import OPEN, Approval
from apps.approvals.requirements import Requirement
from apps.audit import services as audit
from apps.core.data.canonical import digest
from apps.core.errors import Code, SoitError
from apps.ledger.commit.commits import facts_of
from apps.ledger.journal.journal import Suspended
from apps.ledger.models import Run, Step
from apps.ledger.statuses import Status
from apps.ledger.storage import content
from apps.ledger.waiting import WaitingOn
from apps.outbox import services as outbox

State = Approval.State


@dataclass(frozen=True)
class ApprovalRequest:
    requirements: Sequence[Requirement]
    #: The arguments as they would be sent.
    arguments: Any
    #: Where the arguments would be sent, and in what form.
    request: dict[str, Any]
    definition: dict[str, Any]
    revision: int


def requirements_of(approval: Approval) -> list[Requirement]:
    return [Requirement(**stored) for stored in approval.requirements]


def schema_in(definition: dict[str, Any] | None) -> Any:
    """The JSON Schema of the arguments, if the definition that an approval is bound to has one."""
    return (definition or {}).get("input_schema") or (definition or {}).get("parameters")


def lifetime_of(requirements: Sequence[Requirement]) -> timedelta:
    return timedelta(seconds=min(requirement.expires_in_seconds for requirement in requirements))


def draft(run: Run, step: Step, ask: ApprovalRequest) -> Approval:
    return Approval(
        run=run,
        step=step,
        target=step.target,
        arguments_hash=content.fingerprint(run, ask.arguments),
        definition_digest=digest(ask.definition),
        requirements=[asdict(requirement) for requirement in ask.requirements],
        revision=ask.revision,
        expires_at=timezone.now() + lifetime_of(ask.requirements),
    )


def store(approval: Approval, ask: ApprovalRequest) -> None:
    """Saves and announces an approval request. Call it in the commit that makes its step wait."""
    run, shown = approval.run, {name: getattr(ask, name) for name in ("arguments", "request", "definition")}
    withdraw(approval.step)
    approval.digest = content.save(run, shown, f"{approval.step.key}-approval")
    approval.save(force_insert=True)
    rules = [requirement.rule for requirement in ask.requirements]
    author = audit.Person(run.principal_id, run.principal, run.api_key_id)
    audit.event(
        author, "approval.requested", approval, {"rules": rules, "revision": ask.revision}, run_id=run.id
    ).save()
    outbox.publish(
        "approval.requested", {**facts_of(run), "approval_id": approval.id, "target": approval.target}
    )


def withdraw(step: Step) -> None:
    Approval.objects.filter(step=step, state__in=OPEN, used_at=None).update(state=State.WITHDRAWN)


def latest_for(step: Step) -> Approval:
    return Approval.objects.filter(step=step).latest("id")


def refusal_by(approval: Approval) -> SoitError | None:
    details = {"approval_id": approval.id}
    if approval.status == State.EXPIRED:
        # The condition keeps a decision that came just in time.
        if not Approval.objects.filter(Approval.having(State.EXPIRED), id=approval.id).update(
            state=State.EXPIRED
        ):
            approval.refresh_from_db()
            return refusal_by(approval)
        message = (
            f"The approval for {approval.target} was not given and used in time, so the call was not sent."
        )
        return SoitError(Code.APPROVAL_EXPIRED, message, details)
    if approval.status == State.REJECTED:
        vote = approval.votes.get(approves=False)
        message = (
            f"{vote.email} rejected this call to {approval.target}, so it was not sent. Do not repeat it."
        )
        return SoitError(Code.APPROVAL_REJECTED, message, {**details, "note": vote.note})
    return None


def covers(approval: Approval, run: Run, ask: ApprovalRequest) -> bool:
    """Whether the approval was granted for these arguments, this definition and these requirements."""
    given = requirements_of(approval)
    return (
        approval.state == State.APPROVED
        and approval.arguments_hash == content.fingerprint(run, ask.arguments)
        and approval.definition_digest == digest(ask.definition)
        and all(any(wanted.is_met_by(earlier) for earlier in given) for wanted in ask.requirements)
    )


def use(approval: Approval) -> bool:
    """Marks the approval as used, or returns False if it has expired.

    Call it in the admission's transaction. The approval also covers the call's later attempts.
    """
    unexpired = Approval.objects.filter(id=approval.id).exclude(Approval.having(State.EXPIRED))
    return bool(unexpired.update(used_at=approval.used_at or timezone.now()))


def wait_for(approval: Approval) -> Suspended:
    waiting_on: WaitingOn = {"kind": "approval", "id": approval.id, "reason": "approval"}
    return Suspended(Status.WAITING_APPROVAL, waiting_on, approval.expires_at)
