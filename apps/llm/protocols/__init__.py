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

__all__ = ["CHAT", "MARK", "MESSAGES", "PROTOCOLS", "RESPONSES", "Protocol", "protocol_of", "without_mark"]


def protocol_of(arguments: Any) -> Protocol | None:
    return PROTOCOLS.get(str(object_of(object_of(arguments).get(MARK)).get("protocol")))
