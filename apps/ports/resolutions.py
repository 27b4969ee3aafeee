from typing import Any

from apps.ledger.actions import doubts, reports
from apps.ledger.models import Resolution, ToolCall
from apps.secrets.resolver import scrub_all
from apps.tenancy.actors import Actor


def resolve(actor: Actor, call: ToolCall, data: Any) -> Resolution:
    """Resolves a call in doubt.

    What the person pastes is scrubbed of secrets, as the upstream's own answer would have been.
    """
    return doubts.resolve(actor, call, data, scrub_all)


def report(actor: Actor, call: ToolCall, data: Any) -> None:
    """Records the outcome of a call that its client ran, scrubbed in the same way."""
    reports.report(actor, call, data, scrub_all)
