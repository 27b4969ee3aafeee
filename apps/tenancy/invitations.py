"""Invitations, which are how people join, apart from single sign-on.

If an owner could add an account directly, anyone who had registered that address first, with a password of
their own, would be let in.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from apps.accounts import factors, throttle
from apps.accounts import services as accounts
from apps.accounts.fields import Address
from apps.accounts.models import User, people
from apps.audit import services as audit
from apps.core.crypto.tokens import hash_token, new_token
from apps.core.db.locks import lock_names
from apps.core.drf.serializers import validated
from apps.core.errors import Code, Invalid, SoitError
from apps.core.scope import in_workspace, unscoped
from apps.outbox import services as outbox
from apps.outbox.consumers import Event
from apps.outbox.mail import send_mail
from apps.tenancy import mappings, members, recovery
from apps.tenancy.actors import Actor
from apps.tenancy.directory.lookup import require_active_address
from apps.tenancy.models import ApiKey, Invitation, Membership
from apps.tenancy.roles import Action

LIFE = timedelta(days=14)
#: An expired invitation stays listed for this long, so that its sender can see why nobody joined.
KEPT = timedelta(days=30)
CONSUMER = "invitation_mail"


class NewInvitation(members.RoleChange):
    email = Address()


class NeedsCode(SoitError):
    def __init__(self, user: User) -> None:
        super().__init__(
            Code.MFA_REQUIRED, "This account has a second factor. Give its `code` too.", {"field": "code"}
        )
        self.user = user


@dataclass(frozen=True)
class IssuedInvitation:
    invitation: Invitation
    token: str

    @property
    def url(self) -> str:
        return f"{settings.SOIT_PUBLIC_URL}{reverse('invitation', args=[self.token])}"


@transaction.atomic
def invite(actor: Actor, data: Any) -> IssuedInvitation:
    """A new invitation replaces any earlier one to the same address."""
    actor.require(Action.MANAGE_MEMBERS)
    values = validated(NewInvitation, data)
    email = values["email"]
    members.require_may_manage_role(actor, values["role"])
    actor.workspace.lock()
    actor.require_live_sign_in()
    if Membership.objects.filter(user__email=email).exists():
        raise SoitError(
            Code.CONFLICT, f"{email} is already a member. Change their role instead.", {"field": "email"}
        )
    require_active_address(actor.workspace, email)
    for earlier in Invitation.objects.filter(email=email):
        withdraw(actor, earlier)
    token = new_token("soiti")
    invitation = Invitation.objects.create(
        email=email,
        role=values["role"],
        token_hash=hash_token(token),
        invited_by=actor.membership,
        api_key=actor.api_key,
        expires_at=timezone.now() + LIFE,
    )
    audit.record(actor, "member.invited", invitation, {"role": invitation.role})
    if settings.SOIT_MAIL is not None:
        outbox.hand_to(CONSUMER, "invitation.created", {"invitation_id": invitation.id})
    return IssuedInvitation(invitation, token)


def send(event: Event) -> None:
    which, token = Invitation.objects.filter(id=event.data["invitation_id"]), new_token("soiti")
    if (invitation := which.select_related("workspace", "invited_by__user").first()) is None:
        return
    which.update(mailed_hash=hash_token(token))
    body = (
        f"{invitation.invited_by} has invited you to the workspace {invitation.workspace}, with the "
        f"{invitation.role} role. This link works once, for 14 "
        f"days:\n\n{IssuedInvitation(invitation, token).url}\n"
    )
    # Each sending has a new link, so a repeat must not pass for the same message.
    send_mail(
        invitation.email, f"Join {invitation.workspace} on SOIT", body, f"{event.id}.{hash_token(token)[:8]}"
    )


@transaction.atomic
def withdraw(actor: Actor, invitation: Invitation) -> None:
    members.require_may_manage_role(actor, invitation.role)
    audit.record(actor, "invitation.withdrawn", invitation)
    invitation.delete()


def find(token: str) -> Invitation:
    """Finds an invitation by its token. It is valid only while its sender could still send it."""
    digest = hash_token(token)
    invitations = Invitation.objects.filter(
        Q(token_hash=digest) | Q(mailed_hash=digest),
        expires_at__gt=timezone.now(),
        invited_by__user__closes_at=None,
    )
    with unscoped():
        invitation = invitations.select_related("workspace", "invited_by", "api_key").first()
    if (
        invitation is None
        or not members.may_manage_role(Actor(invitation.invited_by), invitation.role)
        or (invitation.api_key is not None and not invitation.api_key.is_live)
    ):
        throttle.count(throttle.TOKENS)
        raise _no_invitation()
    return invitation


def account_to_take_over(invitation: Invitation, token: str) -> User | None:
    """The invited address's account, if it may be squatted and this link proves the address."""
    user = people().filter(email=invitation.email).first()
    return user if user and user.may_be_squatted and invitation.mailed_hash == hash_token(token) else None


def accept(
    token: str, password: str, code: str = "", *, take_over: bool = False, set_up_by_me: bool = False
) -> Membership:
    """Accepts an invitation.

    `password` is set on a new account, or checked, with `code`, on an existing one. With `take_over` it
    replaces the password of an account that someone else may have set up. To keep such an account as it
    is, the person must say that it was `set_up_by_me`: they may have been given its password.
    """
    invitation = find(token)
    squatted = account_to_take_over(invitation, token)
    if take_over:
        if squatted is None:
            message = "This needs the link in the invitation's mail, and an account that is not verified."
            raise Invalid({"take_over": message})
        recovery.take_over(squatted, password)
        return _use(invitation, token, squatted)
    if not User.objects.filter(email=invitation.email).exists():
        accounts.check_strength(password, "password")
        # Hashing may wait for its turn, so it comes before any lock is taken.
        user = accounts.new_user(invitation.email, password)
        try:
            with transaction.atomic():
                # Single sign-on may be making the same account.
                lock_names([f"sso {invitation.email}"])
                user.save(force_insert=True)
                return _use(invitation, token, user)
        except IntegrityError:
            raise _no_invitation() from None
    try:
        user = accounts.authenticate(invitation.email, password)
    except SoitError as error:
        if error.code is not Code.UNAUTHORIZED:
            raise
        otherwise = ", or take it over if you did not set it up" if squatted else ""
        raise Invalid(
            {"password": f"{invitation.email} already has an account. Give its present password{otherwise}."}
        ) from None
    if squatted and not set_up_by_me:
        raise _who_set_it_up()
    if user.mfa_since:
        # Joining shows the account's sessions to new owners, so a password alone must not do it.
        if not code:
            raise NeedsCode(user)
        with factors.consume_code(user, code):
            pass
    return _use(invitation, token, user)


def accept_as(user: User, token: str, *, set_up_by_me: bool = False) -> Membership:
    """Accepts an invitation for a user who is signed in, and may have no password."""
    if (invitation := find(token)).email != user.email:
        raise SoitError(Code.FORBIDDEN, f"This invitation is for {invitation.email}. Sign out first.")
    if account_to_take_over(invitation, token) and not set_up_by_me:
        raise _who_set_it_up()
    return _use(invitation, token, user)


def sweep() -> None:
    with unscoped():
        if (old := Invitation.objects.filter(expires_at__lt=timezone.now() - KEPT)).exists():
            old.delete()


def _use(invitation: Invitation, token: str, user: User) -> Membership:
    with in_workspace(invitation.workspace_id), transaction.atomic():
        invitation.workspace.lock()
        if not Invitation.objects.filter(id=invitation.id).delete()[0]:
            raise _no_invitation()
        if Membership.objects.filter(user=user).exists():
            raise SoitError(Code.CONFLICT, f"You are already a member of {invitation.workspace}. Sign in.")
        key = invitation.api_key and ApiKey.objects.select_for_update(no_key=True).get(
            id=invitation.api_key.id
        )
        # The key may have been revoked, or the account taken over, since they were checked.
        if key and not key.is_live:
            raise _no_invitation()
        if user.locked().password != user.password:
            raise accounts.wrong_password()
        member = members.join(invitation.workspace, user, invitation.role, key_line=key.line if key else "")
        if invitation.mailed_hash == hash_token(token):
            accounts.mark_verified(user)
        # Afterwards, since it locks the tenant's other workspaces. If it fails, their next sign-in does it.
        transaction.on_commit(lambda: mappings.sync_newcomer(invitation.workspace.tenant, user), robust=True)
    return member


def _no_invitation() -> SoitError:
    message = "This invitation is used, expired or withdrawn. Ask for a new one."
    return SoitError(Code.NOT_FOUND, message, {"field": "token"})


def _who_set_it_up() -> Invalid:
    return recovery.who_set_it_up("send `take_over` and a new password")
