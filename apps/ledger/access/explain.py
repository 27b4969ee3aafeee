"""Who can do what in a workspace, and why."""

from dataclasses import dataclass

from apps.ledger.access import rights
from apps.ledger.models import Subject
from apps.tenancy.actors import Actor
from apps.tenancy.models import ApiKey, Group, Membership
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
        )
        for member in members
    ]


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
