"""Invites people, changes their roles and removes them.

People join only by invitation. If an owner could add an account directly, anyone who had registered that
address first, with a password of their own, would be let in.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.urls import reverse
from django.utils import timezone
from rest_framework import serializers

from apps.accounts import services as accounts
from apps.accounts.models import User, normalise_email
from apps.audit import services as audit
from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.core.scope import in_workspace, unscoped
from apps.core.serializers import Strict, validated
from apps.core.tokens import hash_token, new_token
from apps.tenancy.actors import Actor
from apps.tenancy.models import Group, Invitation, Membership
from apps.tenancy.roles import Action, Role

INVITATION_LIFE = timedelta(days=14)


class RoleChange(Strict):
    role = serializers.ChoiceField(Role.values)


class NewInvitation(RoleChange):
    email = serializers.EmailField(max_length=254)


@dataclass(frozen=True)
class IssuedInvitation:
    invitation: Invitation
    token: str

    @property
    def url(self) -> str:
        return f"{settings.SOIT_PUBLIC_URL}{reverse('invitation', args=[self.token])}"


def find_member(id_or_email: str) -> Membership:
    which = {"user__email": normalise_email(id_or_email)} if "@" in id_or_email else {"id": id_or_email}
    if (member := Membership.objects.select_related("user").filter(**which).first()) is None:
        raise not_found("member", id_or_email)
    return member


@transaction.atomic
def invite(actor: Actor, data: Any) -> IssuedInvitation:
    """A new invitation replaces any earlier one to the same address."""
    actor.require(Action.MANAGE_MEMBERS)
    values = validated(NewInvitation, data)
    email = normalise_email(values["email"])
    _require_over(actor, values["role"])
    actor.workspace.lock()
    if Membership.objects.filter(user__email=email).exists():
        raise SoitError(
            Code.CONFLICT, f"{email} is already a member. Change their role instead.", {"field": "email"}
        )
    for earlier in Invitation.objects.filter(email=email):
        withdraw_invitation(actor, earlier)
    token = new_token("soiti")
    invitation = Invitation.objects.create(
        email=email,
        role=values["role"],
        token_hash=hash_token(token),
        invited_by=actor.membership,
        api_key=actor.api_key,
        expires_at=timezone.now() + INVITATION_LIFE,
    )
    audit.record(actor, "member.invited", invitation, {"role": invitation.role})
    return IssuedInvitation(invitation, token)


@transaction.atomic
def withdraw_invitation(actor: Actor, invitation: Invitation) -> None:
    _require_over(actor, invitation.role)
    audit.record(actor, "invitation.withdrawn", invitation)
    invitation.delete()


def find_invitation(token: str) -> Invitation:
    """An invitation is good only while its sender could still send it."""
    invitations = Invitation.objects.filter(token_hash=hash_token(token), expires_at__gt=timezone.now())
    with unscoped():
        invitation = invitations.select_related("workspace", "invited_by", "api_key").first()
    if invitation is None or not _stands_over(Actor(invitation.invited_by), invitation.role):
        raise _no_invitation()
    if invitation.api_key is not None and not invitation.api_key.is_live:
        raise _no_invitation()
    return invitation


def accept_invitation(token: str, password: str) -> Membership:
    """`password` becomes a new account's password, and must match an existing account's."""
    invitation = find_invitation(token)
    user = User.objects.filter(email=invitation.email).first()
    if user is None:
        accounts.check_strength(password, "password")
    elif not (user.is_active and user.check_password(password)):
        raise Invalid({"password": f"{user.email} already has an account. Give its present password."})
    with in_workspace(invitation.workspace_id), transaction.atomic():
        if not Invitation.objects.filter(id=invitation.id).delete()[0]:
            raise _no_invitation()
        user = user or accounts.create_user(invitation.email, password)
        member = Membership.objects.create(user=user, role=invitation.role)
        audit.record(accounts.author(user), "member.joined", member, {"role": member.role})
        # A budget may already name them.
        invitation.workspace.raise_revision()
    return member


@transaction.atomic
def change_role(actor: Actor, member: Membership, data: Any) -> Membership:
    actor.require(Action.MANAGE_MEMBERS)
    role = validated(RoleChange, data)["role"]
    member = _take(actor, member)
    _require_over(actor, role)
    if role != member.role:
        _keep_an_owner(member)
        audit.record(actor, "member.role_changed", member, {"from": member.role, "to": role})
        member.role = role
        member.save()
    return member


@transaction.atomic
def remove_member(actor: Actor, member: Membership) -> None:
    """Their API keys and the invitations that they sent go with them."""
    member = _take(actor, member)
    _keep_an_owner(member)
    audit.record(actor, "member.removed", member, {"role": member.role})
    for group in Group.objects.all():
        if member.user.email in group.members:
            group.members.remove(member.user.email)
            group.save()
    member.delete()
    actor.workspace.raise_revision()


def _take(actor: Actor, member: Membership) -> Membership:
    # Without the lock, two owners could demote each other at once and leave none.
    actor.workspace.lock()
    member = find_member(member.id)
    _require_over(actor, member.role)
    return member


def _stands_over(actor: Actor, role: str) -> bool:
    return actor.can(Action.MANAGE_MEMBERS) and (role != Role.OWNER or actor.role == Role.OWNER)


def _require_over(actor: Actor, role: str) -> None:
    actor.require(Action.MANAGE_MEMBERS)
    if not _stands_over(actor, role):
        raise SoitError(
            Code.FORBIDDEN, "Only an owner may make, change or remove an owner.", {"field": "role"}
        )


def _keep_an_owner(member: Membership) -> None:
    if not Membership.objects.filter(role=Role.OWNER).exclude(id=member.id).exists():
        message = "A workspace needs an owner. Make someone else an owner first."
        raise SoitError(Code.CONFLICT, message, {"field": "role"})


def _no_invitation() -> SoitError:
    message = "This invitation is used, expired or withdrawn. Ask for a new one."
    return SoitError(Code.NOT_FOUND, message, {"field": "token"})
