"""Writes audit events."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from apps.audit.models import INSTANCE as INSTANCE
from apps.audit.models import AuditEvent, Outcome
from apps.core.data.redaction import redact
from apps.core.data.text import all_storable, clip
from apps.core.http.request_context import client, request_id
from apps.core.models import Row


class Author(Protocol):
    @property
    def user_id(self) -> str: ...
    @property
    def email(self) -> str: ...
    @property
    def api_key_id(self) -> str: ...


@dataclass(frozen=True)
class Person:
    """An author who is not acting as a workspace's member."""

    user_id: str
    email: str
    api_key_id: str = ""


SYSTEM = Person("system", "system")
#: Whoever runs a command on the server.
OPERATOR = Person("operator", "operator")


def event(
    author: Author,
    action: str,
    row: Row,
    details: dict[str, Any] | None = None,
    *,
    outcome: Outcome = Outcome.SUCCEEDED,
    run_id: str = "",
) -> AuditEvent:
    """Builds an unsaved audit event, which the ledger can write together with its own rows."""
    return AuditEvent(
        actor_id=author.user_id,
        actor=author.email,
        api_key_id=author.api_key_id,
        action=action,
        outcome=outcome,
        object_id=row.id,
        object_name=clip(row.audit_name, 254),
        run_id=run_id,
        details=all_storable(redact(details or {})),
        request_id=request_id.get(),
        address=client.get().address,
        user_agent=client.get().user_agent,
    )


def record(author: Author, action: str, row: Row, details: dict[str, Any] | None = None) -> None:
    """Saves an audit event. Call it in the transaction of the change that it describes."""
    event(author, action, row, details).save()


def record_each(author: Author, action: str, rows: Iterable[tuple[Row, dict[str, Any]]]) -> None:
    """As `record`, for many rows, each with its details."""
    AuditEvent.objects.bulk_create([event(author, action, row, details) for row, details in rows])
