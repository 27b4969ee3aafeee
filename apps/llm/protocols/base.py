from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from apps.llm import provider_state
from apps.llm.pricing import Usage
from apps.llm.protocols.pieces import Piece
from apps.llm.protocols.translation import MARK, Translation
from apps.llm.provider_tools import Offer
from apps.llm.providers import ProviderKind
from apps.llm.request_fields import Object
from apps.llm.upstream.base import Api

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


@dataclass
class Passage:
    """One request's way to a provider that speaks its protocol."""

    provider: ProviderKind
    #: The provider, as `provider_state` names it.
    owner: str
    #: It stands in for the model that the client named.
    is_fallback: bool
    #: The provider has refused the state in this request.
    drops_state: bool
    limit: int | None
    streams: bool
    #: The fields that have been left out, since the model would refuse them.
    ignored: set[str] = field(default_factory=set)
    sends_state: bool = False

    def leave_out(self, holder: Object, *names: str) -> None:
        self.ignored.update(name for name in names if holder.pop(name, None) is not None)

    def has_made(self, label: Any) -> bool:
        """Whether an earlier answer is this provider's. Only a fallback's answer has a label."""
        return bool(label == provider_state.label_of(self.owner)) if label else not self.is_fallback

    def own_parts(self, parts: list[Any], label: Any = None) -> list[Any]:
        """Without those that carry another provider's state. `label` is their message's."""
        owner, owns_unlabelled = ("", False) if self.drops_state else (self.owner, self.has_made(label))
        kept = provider_state.own_parts(parts, owner, owns_unlabelled=owns_unlabelled)
        self.sends_state |= any(map(provider_state.carries_state, kept))
        if self.drops_state and len(kept) < len(parts):
            self.ignored.add("reasoning")
        return kept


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

    #: The client asked for reasoning. Any other may not expect a part for it, and gets state on its calls.
    expects_reasoning = False

    @abstractmethod
    def start(self) -> Iterable[Event]: ...

    @abstractmethod
    def add(self, piece: Piece) -> Iterable[Event]: ...

    @abstractmethod
    def end(self, finish_reason: str, usage: Usage) -> Iterable[Event]:
        """`finish_reason` is in the words of OpenAI's chat format."""


class Protocol(ABC):
    name: ClassVar[str]
    #: The same protocol, as a provider speaks it.
    api: ClassVar[type[Api]]
    #: The fields that hold its output limit.
    limit_fields: ClassVar[tuple[str, ...]]
    #: Its own names for fields of the chat format.
    own_names: ClassVar[dict[str, str]] = {}
    #: Fields that point at what the provider holds, which every caller of its credential would share.
    shared_state: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def check(self, request: Object) -> None:
        """Only as far as the gates need. The rest is for the provider, or the translation, to judge."""

    @abstractmethod
    def is_native_to(self, provider: ProviderKind, request: Object) -> bool:
        """Whether the request can be passed through to this model."""

    @abstractmethod
    def limit_in(self, request: Object) -> int | None:
        """The most output tokens that it asks for."""

    def answers_wanted(self, request: Object) -> int:
        return 1

    @abstractmethod
    def provider_tools(self, request: Object) -> Iterable[Offer]:
        """The tools in it that the provider would run itself."""

    @abstractmethod
    def native_body(self, arguments: Object, passage: Passage) -> Object:
        """May change `arguments`."""

    def labeller(self, owner: str) -> Callable[[Object], None]:
        """Marks the state in one answer, whole or event by event, as `owner`'s."""
        return partial(provider_state.label, owner=owner)

    @abstractmethod
    def translate(self, arguments: Object, provider: ProviderKind) -> Translation:
        """Raises `Invalid` for what the chat format cannot carry."""

    @abstractmethod
    def writer(self, model: str, request: Object, translation: Translation) -> Writer: ...

    @abstractmethod
    def assembler(self) -> Assembler: ...

    @abstractmethod
    def is_whole(self, body: Object) -> bool:
        """It is a whole answer in this protocol."""

    @abstractmethod
    def is_opening(self, event: Event) -> bool:
        """It holds nothing of the answer. Such events are held back, so that another attempt can follow."""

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
