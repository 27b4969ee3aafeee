"""The tool calls in a model's answer that its client would run, in each protocol."""

from apps.llm.client_calls.base import CallFilter, ClientCalls
from apps.llm.client_calls.chat import ChatCalls
from apps.llm.client_calls.messages import MessagesCalls
from apps.llm.client_calls.responses import ResponsesCalls
from apps.llm.protocols import CHAT, MESSAGES, RESPONSES, Protocol

CLIENT_CALLS: dict[Protocol, ClientCalls] = {
    CHAT: ChatCalls(),
    MESSAGES: MessagesCalls(),
    RESPONSES: ResponsesCalls(),
}

__all__ = ["CLIENT_CALLS", "CallFilter", "ClientCalls"]
