"""Gives an account back to its owner: a password reset, and the takeover of an account that may be squatted.

Whoever holds an invitation's passed-on link can create an account for an address that is not theirs. So when
someone proves such an address without knowing the password, every earlier way in ends. Someone who knows the
password may have been given it, so they must say that they set the account up, or else take it over.
"""

from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from rest_framework import serializers

from apps.accounts import audit_events, factors, sessions, tickets
from apps.accounts import services as accounts
from apps.accounts.models import Ticket, User
from apps.audit import services as audit
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Code, Invalid, SoitError
from apps.core.scope import in_workspace, unscoped
from apps.tenancy import keys, members
from apps.tenancy.models import Invitation, Membership
from apps.tenancy.roles import Role

#: Each ends what would otherwise act as the account again, once its memberships are kept.
on_takeover: list[Callable[[User, audit.Author], None]] = []


class MembershipChoice(Strict):
    keep = serializers.ListField(
        child=serializers.CharField(max_length=40), max_length=500, default=list, help_text="Workspaces' ids."
    )
    leave = serializers.ListField(
        child=serializers.CharField(max_length=40), max_length=500, default=list, help_text="Workspaces' ids."
    )


def find_reset(token: str) -> Ticket:
    """Finds a link that sets a password. A verification link does too, while the account may be squatted."""
    ticket = tickets.find(Ticket.Purpose.RESET, token, or_else=Ticket.Purpose.VERIFICATION)
    if ticket.purpose == Ticket.Purpose.VERIFICATION and not is_takeover(ticket):
        raise _not_squatted()
    return ticket


def is_takeover(ticket: Ticket) -> bool:
    return ticket.was_mailed and ticket.user.may_be_squatted


def reset_password(token: str, password: str, *, keep_api_keys: bool = False) -> None:
    """Sets a password from a link. It signs nobody in, so a second factor that stays is still asked for."""
    ticket = find_reset(token)
    if keep_api_keys and is_takeover(ticket):
        raise _keys_must_end()
    accounts.check_strength(password, "password")
    (user := ticket.user).set_password(password)
    with transaction.atomic():
        members.lock_memberships(user)
        user.locked()
        tickets.redeem(ticket)
        if is_takeover(ticket):
            _take_over(user)
            return
        accounts.store_password(user, "password_reset")
        if not keep_api_keys:
            keys.revoke_keys_of(user, by=audit_events.author(user))
        if ticket.was_mailed:
            accounts.mark_verified(user)


def verify_email(user: User, token: str, *, set_up_by_me: bool = False) -> None:
    """Verifies the signed-in user's address. Without a sign-in, a click could verify a stranger's account."""
    ticket = tickets.find(Ticket.Purpose.VERIFICATION, token)
    if ticket.user_id != user.id:
        raise SoitError(Code.FORBIDDEN, "This link is for another account. Sign in with that one.")
    with transaction.atomic():
        if user.locked().may_be_squatted and not set_up_by_me:
            raise who_set_it_up("send this token and a new password to POST /password-reset/confirm")
        tickets.redeem(ticket)
        accounts.mark_verified(user)


def who_set_it_up(to_take_over: str) -> Invalid:
    message = (
        "This account's address is not verified. Send true if you set it up yourself. If someone gave you "
        f"its password, {to_take_over}, or they would keep a way in."
    )
    return Invalid({"set_up_by_me": message})


def end_keys_after_reset_by_operator(user: User) -> None:
    keys.revoke_keys_of(user, by=audit.OPERATOR)


def take_over(user: User, password: str | None) -> None:
    """Gives the account to someone who has just proved its address. With no password, they use SSO."""
    if password is not None:
        accounts.check_strength(password, "password")
    user.set_password(password)
    with transaction.atomic():
        members.lock_memberships(user)
        _take_over(user)


def _take_over(user: User) -> None:
    """Stores the password that `user` has in memory, and ends all else. Lock its workspaces first."""
    if not (present := user.locked()).may_be_squatted:
        raise _not_squatted()
    author = audit_events.author(user)
    accounts.store_password(user, "taken_over")
    accounts.mark_verified(user)
    if present.mfa_since:
        factors.remove(user)
    keys.revoke_keys_of(user, by=author)
    keys.revoke_keys_made_by(user, by=author)
    for listener in on_takeover:
        listener(user, author)
    user.tickets.all().delete()
    User.objects.filter(id=user.id).update(closes_at=None)
    with unscoped():
        Invitation.objects.filter(invited_by__user=user).delete()
        Membership.objects.filter(user=user).update(is_suspended=True)
    user.refresh_from_db()


def _keys_must_end() -> Invalid:
    message = "This account's address was never verified, so its keys may be someone else's. They must end."
    return Invalid({"keep_api_keys": message})


def _not_squatted() -> SoitError:
    return SoitError(
        Code.CONFLICT, "This account cannot be taken over. Sign in, or ask for a link to reset its password."
    )


def suspended_memberships(user: User) -> QuerySet[Membership]:
    """Evaluate the queryset unscoped."""
    return Membership.objects.filter(user=user, is_suspended=True).select_related("workspace__tenant")


def other_owners(member: Membership) -> list[str]:
    """The addresses of the workspace's other owners, by which a person can tell whose workspace it is."""
    with in_workspace(member.workspace_id):
        owners = Membership.of_people().filter(role=Role.OWNER).exclude(id=member.id)
        return sorted(owners.values_list("user__email", flat=True))


@transaction.atomic
def choose_memberships(user: User, data: Any) -> None:
    """Keeps or leaves suspended memberships. Even a last owner may leave: a stranger gave them that role."""
    choice, author = validated(MembershipChoice, data), audit_events.author(user)
    suspended = {one.workspace_id: one for one in members.lock_memberships(user) if one.is_suspended}
    for field, workspace_ids in choice.items():
        for workspace_id in workspace_ids:
            if (member := suspended.pop(workspace_id, None)) is None:
                message = f"No membership of {workspace_id!r} waits for your choice. Name each only once."
                raise Invalid({field: message})
            with in_workspace(workspace_id):
                if field == "leave":
                    members.drop(author, member, "member.left")
                else:
                    Membership.objects.filter(id=member.id).update(is_suspended=False)
                    audit.record(author, "member.kept", member)
    sessions.apply_terms(user.locked())
