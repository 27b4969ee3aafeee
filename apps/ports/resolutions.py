from typing import Any

from apps.ledger.actions import doubts
from apps.ledger.models import Resolution, ToolCall
from apps.secrets.resolver import scrub_all
from apps.tenancy.actors import Actor


def resolve(actor: Actor, call: ToolCall, data: Any) -> Resolution:
    """What a person pastes from the far side is scrubbed, as its own answer would have been."""
    return doubts.resolve(actor, call, data, scrub_all)
