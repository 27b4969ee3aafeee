"""The sign-in flow of every entry point: a password or SSO, then a code if there is a second factor."""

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
    """Starts a sign-in, or a second-factor challenge, for a user who has passed the password or SSO step."""
    present = user.locked()
    # The password may have been changed, to shut this very caller out, while it was being checked.
    if present.password != user.password or not present.is_active:
        raise services.wrong_password()
    if present.mfa_since:
        return Challenge(tickets.issue(user, Ticket.Purpose.CHALLENGE, method=method))
    return sessions.start(user, method)


def answer(mfa_token: str, code: str) -> SignIn:
    """Answers a challenge and starts the sign-in. A wrong code leaves the challenge open."""
    challenge = tickets.find(Ticket.Purpose.CHALLENGE, mfa_token)
    with factors.consume_code(challenge.user, code) as kind:
        tickets.redeem(challenge)
        return sessions.start(challenge.user, challenge.method, kind)
