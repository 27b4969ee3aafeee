from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from apps.core.data.documents import read_loosely
from apps.llm.protocols.base import Event
from apps.llm.protocols.views import ToolUse
from apps.llm.provider_state import TOKEN_FIELD
from apps.llm.request_fields import Object


class CallFilter(ABC):
    """Keeps tool calls out of one stream, with the events that end it, until they have been judged.

    They are then written afresh from the judged answer. So a client never reads a call in the provider's own
    events, where it might find something other than the gates did.
    """

    is_holding = False

    @abstractmethod
    def add(self, event: Event) -> Event | None:
        """Returns what may be sent of the event at once."""

    @abstractmethod
    def rest(self, answer: Object, delivered: Object) -> Iterable[Event]:
        """The events that make `delivered` of what has been sent of `answer`, all but the last."""

    def keep_alive(self) -> Event | None:
        """An event that says nothing, for clients that do not count comments as a sign of life."""
        return None


class ClientCalls(ABC):
    @abstractmethod
    def offered_in(self, tools: Any) -> Iterable[str]:
        """The names of the client's own tools among a request's `tools`."""

    @abstractmethod
    def made_in(self, answer: Object) -> list[ToolUse]:
        """Arguments that are not JSON stay text."""

    @abstractmethod
    def without(self, answer: Object, notices: Mapping[int, str]) -> Object:
        """A copy of the answer with a notice instead of each of the calls at these places in `made_in`."""

    @abstractmethod
    def new_filter(self) -> CallFilter: ...


def parsed(arguments: Any) -> Any:
    if not isinstance(arguments, str):
        return arguments or {}
    # Parsers disagree on which of two equal keys counts.
    return read_loosely(arguments.strip() or "{}", unique_keys=True)


def as_one(notices: Iterable[str]) -> str:
    return "\n\n".join(notices)


def with_state_moved(kept: list[Object], removed: list[Object]) -> list[Object]:
    """A provider's state rides on one of an answer's calls, and is needed with whichever are left."""
    fields = (TOKEN_FIELD, "extra_content")
    state = {name: call[name] for call in removed for name in fields if call.get(name)}
    return [{**state, **kept[0]}, *kept[1:]] if kept else []
