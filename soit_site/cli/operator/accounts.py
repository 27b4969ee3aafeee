"""What an operator does for an account, on the server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from soit_site.cli.operator.processes import django_loaded
from soit_site.cli.output import Problem, say

if TYPE_CHECKING:
    from apps.accounts.models import User

accounts = typer.Typer(no_args_is_help=True, help="On the server: help someone back in, or shut them out.")

Email = Annotated[str, typer.Argument(help="The account's address.", show_default=False)]


@contextmanager
def _account(email: str) -> Iterator["User"]:
    with django_loaded():
        from apps.accounts.models import normalise_email, people

        if (user := people().filter(email=normalise_email(email)).first()) is None:
            raise Problem(
                f"There is no account {email!r}. Check the address, SOIT_DATABASE_URL and SOIT_DATA_DIR."
            )
        yield user


@accounts.command()
def reset_password(email: Email) -> None:
    """Print a link with which they choose a new password. It works once, for 30 minutes."""
    with _account(email) as user:
        from apps.accounts.links import reset_link_for_operator

        say(reset_link_for_operator(user))


@accounts.command()
def remove_second_factor(email: Email) -> None:
    """For someone who has lost both their app and their recovery codes. It ends their sessions."""
    with _account(email) as user:
        from django.db import transaction

        from apps.accounts import factors, sessions
        from apps.audit.services import OPERATOR

        with transaction.atomic():
            factors.remove(user, OPERATOR)
            sessions.end_all(user, "mfa_removed", OPERATOR)
        say(f"{user} now signs in without a code.")


@accounts.command()
def end_sessions(email: Email) -> None:
    """Sign them out everywhere."""
    with _account(email) as user:
        from apps.accounts import sessions
        from apps.audit.services import OPERATOR

        say(f"Ended {sessions.end_all(user, by=OPERATOR)} of {user}'s sessions.")


@accounts.command()
def disconnect_sso(email: Email) -> None:
    """Forget their identity at the provider. The next one with their verified address takes its place."""
    with _account(email) as user:
        from apps.accounts.services import disconnect_sso

        disconnect_sso(user)
        say(f"{user} has no identity at the provider now.")


@accounts.command()
def make_admin(
    email: Email, undo: Annotated[bool, typer.Option("--undo", help="Take it away.")] = False
) -> None:
    """Make them an instance admin."""
    with _account(email) as user:
        from apps.accounts.services import set_instance_admin

        set_instance_admin(user, not undo)
        say(f"{user} is {'not ' if undo else ''}an instance admin.")
