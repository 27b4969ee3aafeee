"""The interface that each client protocol implements, and the types that it uses."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from apps.llm import provider_state
from apps.llm.pricing import Usage
from apps.llm.protocols.pieces import Piece
from apps.llm.protocols.translation import MARK, Translation
from apps.llm.protocols.views import Message
from apps.llm.provider_tools import Offer
from apps.llm.providers import ProviderKind
from apps.llm.request_fields import Object
from apps.llm.upstream.base import Api

Event = Object
#: A field of an event that clients join to others: its holder, its name, and the texts that it is a part of.
Joined = tuple[Object, str, tuple[Hashable, ...]]


def without_mark(arguments: Object) -> Object:
    return {name: value for name, value in arguments.items() if name != MARK}


@dataclass(frozen=True)
class Fragment:
    """A piece of a text that is spread over several events."""

    holder: Object
    field: str
    #: Identifies the text. Of the channels that share a first item, only one is streamed at a time.
    channel: tuple[Any, ...]
    #: Builds an event that carries only the given continuation of the text.
    alone: Callable[[str], Event]
    #: For a call, its id and name if the event gives them. Servers reuse a channel for the next call.
    labels: frozenset[str] = frozenset()


@dataclass
class PassThroughContext:
    """The context for passing one request through to a provider that speaks its protocol."""

    provider: ProviderKind
    #: The provider, as `provider_state` names it.
    owner: str
    #: As a fallback or in a pool, it shares its conversations with other providers.
    is_one_of_several: bool
    #: The provider has refused the state in this request.
    drops_state: bool
    limit: int | None
    streams: bool
    #: The fields that have been left out, since the model would refuse them.
    ignored: set[str] = field(default_factory=set)
    sends_state: bool = False

    def leave_out(self, holder: Object, *names: str) -> None:
        self.ignored.update(name for name in names if holder.pop(name, None) is not None)

    def wrote_answer(self, label: Any) -> bool:
        """Whether this provider wrote the earlier answer with `label`. A lone provider labels none."""
        return bool(label == provider_state.label_of(self.owner)) if label else not self.is_one_of_several

    def own_parts(self, parts: list[Any], label: Any = None) -> list[Any]:
        """Drops the parts that carry another provider's state. `label` is their message's label."""
        owner, owns_unlabelled = ("", False) if self.drops_state else (self.owner, self.wrote_answer(label))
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
        """The answer so far."""


class Writer(ABC):
    """Writes this protocol's stream events for an answer that came in another protocol."""

    #: The client asked for reasoning. Otherwise it may not expect a reasoning part, so provider state goes on
    #: its tool calls.
    expects_reasoning = False

    @abstractmethod
    def start(self) -> Iterable[Event]: ...

    @abstractmethod
    def add(self, piece: Piece) -> Iterable[Event]: ...

    @abstractmethod
    def end(self, finish_reason: str, usage: Usage) -> Iterable[Event]:
        """The closing events. `finish_reason` is one of those in OpenAI's chat format."""


class Protocol(ABC):
    name: ClassVar[str]
    #: The same protocol, as a provider speaks it.
    api: ClassVar[type[Api]]
    #: The request fields that set the output limit.
    limit_fields: ClassVar[tuple[str, ...]]
    #: Maps fields of the chat format to this protocol's names for them.
    own_names: ClassVar[dict[str, str]] = {}
    #: Fields that refer to data stored at the provider, which all users of its credential would share.
    shared_state: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def check(self, request: Object) -> None:
        """Validates only what the gates need. The provider, or the translation, checks the rest."""

    @abstractmethod
    def is_native_to(self, provider: ProviderKind, request: Object) -> bool:
        """Whether the request can be passed through to this model."""

    @abstractmethod
    def limit_in(self, request: Object) -> int | None:
        """The output token limit that the request asks for."""

    def answers_wanted(self, request: Object) -> int:
        return 1

    @abstractmethod
    def provider_tools(self, request: Object) -> Iterable[Offer]:
        """The tools in the request that the provider would run itself."""

    @abstractmethod
    def native_body(self, arguments: Object, context: PassThroughContext) -> Object:
        """Builds the body for a provider that speaks this protocol. May mutate `arguments`."""

    def labeller(self, owner: str) -> Callable[[Object], None]:
        """Returns a function that labels the state in one answer, whole or event by event, as `owner`'s."""
        return partial(provider_state.label, owner=owner)

    @abstractmethod
    def translate(self, arguments: Object, provider: ProviderKind) -> Translation:
        """Translates a request to the chat format. Raises `Invalid` for what that cannot express."""

    @abstractmethod
    def writer(self, model: str, request: Object, translation: Translation) -> Writer: ...

    @abstractmethod
    def assembler(self) -> Assembler: ...

    @abstractmethod
    def is_whole(self, body: Object) -> bool:
        """Whether `body` is a complete, non-streamed answer in this protocol."""

    @abstractmethod
    def is_opening(self, event: Event) -> bool:
        """Whether the event precedes any content. Such events are buffered, so that a retry is possible."""

    def is_last(self, event: Event) -> bool:
        """Whether the event ends the stream. It is withheld until the call has been settled."""
        return False

    @abstractmethod
    def joined_in(self, event: Event) -> Iterable[Joined]:
        """The event's texts and logprobs that a client may join to those of other events. None is empty."""

    @abstractmethod
    def fragments(self, event: Event) -> Iterable[Fragment]: ...

    @abstractmethod
    def ends_texts(self, event: Event) -> Iterable[Any]:
        """The first item of each `Fragment.channel` that this event ends."""

    @abstractmethod
    def events_of(self, result: Object) -> Iterable[Event]:
        """Turns a whole answer into stream events, all but the last."""

    @abstractmethod
    def last_event(self, result: Object) -> Event | None:
        """The event that ends the answer's stream, or None if that is `[DONE]`."""

    @abstractmethod
    def usage(self, result: Object) -> Usage | None: ...

    @abstractmethod
    def uses(self, request: Object, result: Object) -> Counter[str]:
        """How often the provider ran each of its own tools."""

    @abstractmethod
    def text_and_tool_names(self, result: Object) -> tuple[str, list[str]]:
        """The answer's text, and the names of the tools that it calls."""

    @abstractmethod
    def view(self, message: Object) -> Message:
        """Reads one of a request's or an answer's messages."""

    @abstractmethod
    def messages_in(self, result: Object) -> list[Object]:
        """An answer, as the messages in which a later request would repeat it."""
