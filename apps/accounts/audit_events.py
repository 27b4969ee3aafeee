"""An account's audit events. Each goes to the instance, and to every workspace that the account is in."""

from typing import Any

from django.db.models import QuerySet

from apps.accounts.models import User, is_address
from apps.accounts.requirements import terms_by_workspace
from apps.audit import services as audit
from apps.audit.models import AuditEvent, Outcome
from apps.core.scope import unscoped

SIGN_IN_ACTIONS = ("session.started", "session.failed", "session.token_reused")


def author(user: User) -> audit.Person:
    return audit.Person(user.id, user.email)


def unknown_user(email: str) -> User:
    """An unsaved user for auditing an unknown account. Non-addresses are hidden: they may be passwords."""
    return User(id="unknown", email=email if is_address(email) else "(not an address)")


def record(
    user: User,
    action: str,
    details: dict[str, Any] | None = None,
    *,
    by: audit.Author | None = None,
    outcome: Outcome = Outcome.SUCCEEDED,
) -> None:
    events, authors_workspace = [], getattr(getattr(by, "workspace", None), "id", "")
    for workspace_id in (audit.INSTANCE, *terms_by_workspace(user.id)):
        event = audit.event(by or author(user), action, user, details, outcome=outcome)
        events.append(event)
        event.workspace_id = workspace_id
        if authors_workspace and workspace_id not in (audit.INSTANCE, authors_workspace):
            # Hide the author, who belongs to another workspace and perhaps to another tenant.
            event.actor = event.actor_id = "elsewhere"
            event.api_key_id = event.address = event.user_agent = ""
    with unscoped():
        AuditEvent.objects.bulk_create(events)


def sign_in_history(user: User) -> QuerySet[AuditEvent]:
    """The user's sign-in events. Evaluate the queryset with `audit.INSTANCE` in scope."""
    return AuditEvent.objects.filter(actor_id=user.id, action__in=SIGN_IN_ACTIONS)
