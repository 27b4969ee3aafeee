"""Approvers' decisions."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.approvals.models import Approval, Vote
from apps.approvals.requests import lifetime_of, requirements_of
from apps.approvals.requirements import Person, Requirement
from apps.audit import services as audit
from apps.core.drf.serializers import Prose, Strict, validated
from apps.core.errors import Code, SoitError, not_found
from apps.ledger.access.runs import hidden_run, is_closed_to, visible_runs
from apps.ledger.actions import control
from apps.ledger.commit.commits import facts_of
from apps.ledger.models import StepType
from apps.outbox import services as outbox
from apps.secrets.resolver import scrub_all
from apps.tenancy.actors import Actor
from apps.tenancy.groups import groups_of
from apps.tenancy.models import Group, Membership
from apps.tenancy.roles import Action

State = Approval.State

#: Approvers cannot be filtered in SQL, so a list checks only pending approvals and this many recent ones.
RECENT = 200


class NoteSerializer(Strict):
    note = Prose(max_length=2000, allow_blank=True, default="")


def visible_approvals(actor: Actor, **narrowing: str) -> QuerySet[Approval]:
    """The approvals that the actor may see.

    For a subject that is hidden from the actor, these are the approvals that name them or that they voted on.
    """
    approvals = (
        Approval.objects.filter(**narrowing)
        .select_related("run__version", "step__tool_call")
        .prefetch_related("votes")
    )
    if not actor.in_scope(Action.READ):
        return approvals.filter(run__in=visible_runs(actor))
    if actor.can(Action.READ):
        is_hidden: Any = hidden_run(actor, "run__")
    else:
        is_hidden = ~Exists(visible_runs(actor).filter(id=OuterRef("run_id")))
    if is_hidden is None:
        return approvals
    closed, person = Approval.objects.filter(is_hidden, **narrowing).only("requirements"), person_of(actor)
    looked_at = [*closed.filter(Approval.having(State.PENDING)), *closed.order_by("-id")[:RECENT]]
    named = {approval.id for approval in looked_at if is_named(person, approval)}
    voted = Vote.objects.filter(user_id=actor.user_id).values("approval_id")
    return approvals.filter(~is_hidden | Q(id__in=named) | Q(id__in=voted))


def find(actor: Actor, approval_id: str) -> Approval:
    if (approval := visible_approvals(actor, id=approval_id).first()) is None:
        raise not_found("approval", approval_id)
    return approval


def person_of(actor: Actor) -> Person:
    # A group's service accounts are not among its approvers.
    return Person(actor.user_id, actor.email, actor.role, [] if actor.is_service else groups_of(actor.email))


def everyone() -> list[Person]:
    groups = list(Group.objects.all())
    return [
        Person(member.user_id, email, member.role, [group.name for group in groups if email in group.members])
        for member in Membership.of_people().filter(
            is_suspended=False, user__is_active=True, user__closes_at=None
        )
        for email in [member.user.email]
    ]


def is_named(person: Person, approval: Approval) -> bool:
    return any(requirement.names(person) for requirement in requirements_of(approval))


def rules_for(person: Person, approval: Approval) -> list[str]:
    """The rules towards which this person's approval would count."""
    return [need.rule for need in requirements_of(approval) if need.accepts(person, approval.caller_ids)]


def is_prompt_closed_to(actor: Actor, approval: Approval) -> bool:
    """Whether it is a call to a model whose prompt may have passages that the actor may not read."""
    if approval.step.type != StepType.MODEL or actor.can(Action.AUDIT):
        return False
    run = approval.run
    return run.is_withheld if run.principal_id == actor.user_id else is_closed_to(actor, run)


def current_votes(approval: Approval) -> list[Vote]:
    """The approval's votes. While it is pending, a vote counts only if its voter could still cast it."""
    votes = list(approval.votes.all())
    if votes and approval.state == State.PENDING:
        people = {person.user_id: person for person in everyone()}
        for vote in votes:
            vote.rules = rules_for(people[vote.user_id], approval) if vote.user_id in people else []
    return votes


def still_needed(requirement: Requirement, votes: Sequence[Vote]) -> int:
    return max(0, requirement.count - sum(vote.approves and requirement.rule in vote.rules for vote in votes))


@transaction.atomic
def decide(actor: Actor, approval: Approval, data: Any, *, approves: bool, via: str = "") -> Approval:
    """Records the actor's vote. One rejection decides, while approval needs every rule's quorum.

    `via` tells the audit of a vote that was cast outside SOIT.
    """
    rules = _require_approver(actor, approval, approves=approves)
    note = scrub_all(validated(NoteSerializer, data)["note"])
    lineage = control.lock_with_ancestors(approval.run)
    approval = Approval.objects.select_for_update(no_key=True).get(id=approval.id)
    if approval.status != State.PENDING:
        raise SoitError(Code.CONFLICT, f"This request is already {approval.status}.")
    if lineage[-1].has_ended:
        raise SoitError(Code.CONFLICT, "This request's run has ended, so there is nothing to decide.")
    # Deleting cancels the open runs, but one may have been starting at that very moment.
    if approves and (gone := next((run for run in lineage if run.subject and run.subject.deleted_at), None)):
        raise SoitError(Code.CONFLICT, f"The {gone.mode} {gone.name} has been deleted. Reject this request.")
    if approval.votes.filter(user_id=actor.user_id).exists():
        raise SoitError(Code.CONFLICT, "You have already approved this request. It waits for others.")
    vote = approval.votes.create(
        user_id=actor.user_id, email=actor.email, approves=approves, rules=rules, note=note
    )
    votes, requirements = current_votes(approval), requirements_of(approval)
    if not approves:
        approval.state = State.REJECTED
    elif not any(still_needed(requirement, votes) for requirement in requirements):
        approval.state, approval.expires_at = State.APPROVED, timezone.now() + lifetime_of(requirements)
    approval.save(update_fields=["state", "expires_at"])
    run, action = lineage[-1], "approval.approved" if approves else "approval.rejected"
    details = {"vote_id": vote.id, "status": approval.state, **({"via": via} if via else {})}
    audit.event(actor, action, approval, details, run_id=run.id).save()
    if approval.state != State.PENDING:
        facts = {"approval_id": approval.id, "target": approval.target, "status": approval.state}
        outbox.publish("approval.decided", {**facts_of(run), **facts, "decided_by": actor.email})
        # An approved direct call is sent when its caller repeats it.
        if not (approves and run.is_direct and not run.origin):
            control.requeue(lineage)
    return find(actor, approval.id)


def receipt_for(approval: Approval) -> str:
    """What to tell someone whose vote has just been recorded."""
    is_pending = approval.status == State.PENDING
    return "Your approval counts, and more are needed." if is_pending else f"It is {approval.status}."


def _require_approver(actor: Actor, approval: Approval, *, approves: bool) -> list[str]:
    if actor.is_service:
        raise SoitError(
            Code.FORBIDDEN, "An approval is a person's decision. A service account cannot make it."
        )
    if not actor.in_scope(Action.GOVERN):
        raise SoitError(Code.FORBIDDEN, "This key may not decide approvals. Use one with the admin scope.")
    if not is_named(person := person_of(actor), approval):
        who = "; ".join(requirement.who for requirement in requirements_of(approval))
        raise SoitError(Code.FORBIDDEN, f"You are not among this request's approvers: {who}.")
    if not (rules := rules_for(person, approval)) and approves:
        is_direct = actor.user_id == approval.run.principal_id
        whose = "This is your own call" if is_direct else "You made the key that this call came with"
        raise SoitError(Code.FORBIDDEN, f"{whose}, and its rule wants someone else to approve it.")
    if approves and is_prompt_closed_to(actor, approval):
        message = "This prompt has text that you may not read, so another approver must approve it."
        raise SoitError(Code.FORBIDDEN, message)
    return rules
