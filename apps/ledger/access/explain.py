"""Who can do what in a workspace, and why."""

from dataclasses import dataclass
from typing import Any

from apps.ledger.access import rights, targets
from apps.ledger.models import ALL_KINDS, CallGrant, Level, Subject
from apps.tenancy.actors import Actor
from apps.tenancy.models import ApiKey, Group, Membership, Named
from apps.tenancy.roles import ROLE_ACTIONS, Action


@dataclass(frozen=True)
class EffectiveAccess:
    member: Membership
    #: Why the member cannot get in at present, whatever their rights. Empty if they can.
    obstacle: str
    actions: list[str]
    groups: list[str]
    keys: list[ApiKey]
    subjects: list[tuple[Subject, rights.Right]]
    #: The grants that let them call models and tools directly, unless their role does.
    calls: list[CallGrant]


def explain(actor: Actor, members: list[Membership], subjects: list[Subject]) -> list[EffectiveAccess]:
    actor.require(Action.AUDIT)
    workspace_rights, groups = rights.load(actor.workspace), list(Group.objects.order_by("name"))
    keys = [
        key
        for key in ApiKey.objects.filter(holder__in=members, revoked_at=None).order_by("id")
        if key.is_live
    ]
    return [
        EffectiveAccess(
            member,
            _obstacle(member),
            [
                action.value.replace("your", "their")
                for action in Action
                if action in ROLE_ACTIONS[member.role]
            ],
            [group.name for group in groups if member.user.email in group.principals],
            [key for key in keys if key.holder_id == member.id],
            [
                (subject, workspace_rights.of(member.user.email, member.role, subject.id))
                for subject in subjects
            ],
            list(workspace_rights.calls.get(member.user.email, ()))
            if member.role in rights.CALL_BY_GRANT
            else [],
        )
        for member in members
    ]


def open_to(actor: Actor) -> dict[str, list[Any]]:
    """By kind, the published subjects that the actor may run, and the models and tools that they may call."""
    actor.require(Action.READ_OWN)
    found: dict[str, list[Named]] = {kind: [] for kind in ALL_KINDS}
    for subject in Subject.present().exclude(published=None).order_by("name"):
        if rights.may(actor, subject, Level.RUN):
            found[subject.kind].append(subject)
    for kind in targets.KINDS:
        rows = targets.tables[kind].present().order_by("name")
        found[kind] = [row for row in rows if rights.may_call(actor, row.ref) and actor.key_allows(row.ref)]
    return found


def _obstacle(member: Membership) -> str:
    if not member.user.is_active:
        return "The account is disabled."
    if member.user.closes_at:
        return "The account is being closed."
    if member.is_suspended:
        return "The owner of the address has taken over the account, and has not yet chosen to stay."
    if member.workspace.requires_mfa and not (member.user.mfa_since or member.user.is_service):
        return "The workspace requires a second factor, and they have none."
    return ""
