"""The protocols in which clients of /v1 call a chat model. No I/O."""

from typing import Any

from apps.llm.protocols.base import Protocol, without_mark
from apps.llm.protocols.chat import Chat
from apps.llm.protocols.messages import Messages
from apps.llm.protocols.responses import Responses
from apps.llm.protocols.translation import MARK
from apps.llm.response_fields import object_of

CHAT, MESSAGES, RESPONSES = Chat(), Messages(), Responses()
PROTOCOLS: dict[str, Protocol] = {protocol.name: protocol for protocol in (CHAT, MESSAGES, RESPONSES)}

__all__ = [
    "CHAT",
    "MARK",
    "MESSAGES",
    "PROTOCOLS",
    "RESPONSES",
    "Protocol",
    "protocol_of",
    "route_of",
    "without_mark",
]


def route_of(arguments: Any) -> str:
    """The name of a request's protocol, or of another route under /v1."""
    return str(object_of(object_of(arguments).get(MARK)).get("protocol"))


def protocol_of(arguments: Any) -> Protocol | None:
    return PROTOCOLS.get(route_of(arguments))
