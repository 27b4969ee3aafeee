from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from apps.llm.dialects import dialect_of
from apps.llm.models import Model
from apps.llm.pricing import Usage
from apps.llm.protocols.pieces import Piece
from apps.llm.protocols.strictly import Object

#: The key, in a call's arguments, of what a door adds to the client's request. It is never sent.
MARK = "soit"

Event = Object


def without_mark(arguments: Object) -> Object:
    return {name: value for name, value in arguments.items() if name != MARK}


@dataclass(frozen=True)
class Fragment:
    """A piece of a text that is spread over several events."""

    holder: Object
    field: str
    #: Names the text. Of those that have the same first item, one is streamed at a time.
    channel: tuple[Any, ...]
    #: Makes an event that carries just some more of the text.
    alone: Callable[[str], Event]
    #: For a call, its id and name if the event gives them. Servers reuse a channel for the next call.
    labels: frozenset[str] = frozenset()


class Assembler(ABC):
    """Builds a whole answer from its events."""

    #: Characters generated so far.
    size = 0
    is_complete = False

    @abstractmethod
    def add(self, event: Event) -> str:
        """Returns the text that the event adds for a reader."""

    @abstractmethod
    def result(self) -> Object:
        """As far as it has come."""


class Writer(ABC):
    """Tells in a protocol's events what a model answered in another."""

    @abstractmethod
    def start(self) -> Iterable[Event]: ...

    @abstractmethod
    def add(self, piece: Piece) -> Iterable[Event]: ...

    @abstractmethod
    def end(self, finish_reason: str, usage: Usage) -> Iterable[Event]:
        """`finish_reason` is in the words of OpenAI's chat format."""


class Protocol(ABC):
    name: ClassVar[str]
    #: Fields that point at what the provider holds, which every caller of its credential would share.
    shared_state: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def check(self, request: Object) -> None:
        """Only as far as the gates need. The rest is for the provider, or the translation, to judge."""

    @abstractmethod
    def is_native_to(self, model: Model) -> bool: ...

    def url(self, model: Model) -> str:
        return dialect_of(model).url()

    @abstractmethod
    def limit_in(self, request: Object) -> int | None:
        """The most output tokens that it asks for."""

    def answers_wanted(self, request: Object) -> int:
        return 1

    @abstractmethod
    def provider_tools(self, request: Object) -> Iterable[tuple[str, str]]:
        """The place and the type of each tool that the provider would run itself."""

    @abstractmethod
    def native_body(self, model: Model, arguments: Object, limit: int | None, *, streams: bool) -> Object: ...

    @abstractmethod
    def as_chat(self, arguments: Object) -> Object:
        """In OpenAI's chat format. Raises `Invalid` for what that cannot carry."""

    @abstractmethod
    def writer(self, model: Model, request: Object) -> Writer: ...

    @abstractmethod
    def assembler(self) -> Assembler: ...

    @abstractmethod
    def is_whole(self, body: Object) -> bool:
        """It is a whole answer in this protocol."""

    def is_error(self, event: Event) -> bool:
        return event.get("type") == "error" or bool(event.get("error"))

    def is_last(self, event: Event) -> bool:
        """Such an event is held back until the call has been settled."""
        return False

    @abstractmethod
    def fragments(self, event: Event) -> Iterable[Fragment]: ...

    @abstractmethod
    def ends_texts(self, event: Event) -> Iterable[Any]:
        """The first items of the channels on which nothing more will come."""

    @abstractmethod
    def events_of(self, result: Object) -> Iterable[Event]:
        """A whole answer as a stream, but for its last event."""

    @abstractmethod
    def last_event(self, result: Object) -> Event | None:
        """None for `[DONE]`."""

    @abstractmethod
    def usage(self, result: Object) -> Usage | None: ...

    @abstractmethod
    def uses(self, request: Object, result: Object) -> Counter[str]:
        """How often the provider ran each of its own tools."""

    @abstractmethod
    def gist(self, result: Object) -> tuple[str, list[str]]:
        """Its text, and the names of the tools that it calls."""

    def turns(self, request: Object) -> Any:
        return request.get("messages")
