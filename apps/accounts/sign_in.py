"""The only way to a sign-in, from every door: a first step, and then a code if the account has a factor."""

from dataclasses import dataclass

from django.db import transaction

from apps.accounts import factors, services, sessions, tickets
from apps.accounts.models import SignIn, Ticket, User


@dataclass(frozen=True)
class Challenge:
    mfa_token: str
    expires_in: int = int(tickets.LIVES[Ticket.Purpose.CHALLENGE].total_seconds())


@transaction.atomic
def admit(user: User, method: str) -> SignIn | Challenge:
    """For a user who has just passed the first step."""
    present = user.locked()
    # The password may have been changed, to shut this very caller out, while it was being checked.
    if present.password != user.password or not present.is_active:
        raise services.wrong_password()
    if present.mfa_since:
        return Challenge(tickets.issue(user, Ticket.Purpose.CHALLENGE, method=method))
    return sessions.start(user, method)


def answer(mfa_token: str, code: str) -> SignIn:
    """A wrong code leaves the challenge open."""
    challenge = tickets.find(Ticket.Purpose.CHALLENGE, mfa_token)
    with factors.proving(challenge.user, code) as kind:
        tickets.redeem(challenge)
        return sessions.start(challenge.user, challenge.method, kind)
