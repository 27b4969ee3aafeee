"""Removes a secret that is spread over several events of a stream, as the client would join them."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from apps.llm import logprobs
from apps.llm.protocols.base import Event, Joined, Protocol
from apps.llm.request_fields import Object
from apps.secrets.forms import TELLING_LENGTH
from apps.secrets.scrubber import Scrubber
from apps.secrets.streams import SCRUBBED, Cut, Watch, without

#: With more events held than this, a secret's start is removed without waiting for the rest.
MAX_HELD_EVENTS = 2000
#: Each text of a stream has a watch. Beyond this many, the others share one.
_MAX_WATCHES = 4096


@dataclass(slots=True)
class _Piece:
    """What one field of an event adds to the texts that a client joins."""

    holder: Object
    name: str
    #: Each of those texts, with the piece's length and the place where it ends.
    places: list[tuple[Watch, int, int]] = field(default_factory=list)
    is_tainted: bool = False


class EventScrubber:
    """Holds events back, whole and in order, while a text in them may be the start of a secret.

    A tail of up to three characters is so common that it waits only while its own text is being streamed.
    If it does turn out to start a secret, the rest is still removed.
    """

    def __init__(self, protocol: Protocol, scrubber: Scrubber) -> None:
        self._protocol, self._scrubber = protocol, scrubber
        self._watches: dict[Hashable, Watch] = {}
        self._held: deque[tuple[Event, list[_Piece]]] = deque()

    def add(self, event: Event) -> list[Event]:
        """Takes the next event, and returns those that can now be sent. It may change them in place."""
        if not self._scrubber:
            return [event]
        pieces = [self._follow(joined) for joined in self._protocol.joined_in(event)]
        self._held.append((event, pieces))
        if len(self._held) > MAX_HELD_EVENTS:
            for watch in {watch for piece in self._held[0][1] for watch, _, _ in piece.places}:
                watch.give_up()
        return self._release(pieces)

    def finish(self) -> list[Event]:
        for watch in self._watches.values():
            watch.finish()
        return self._release([])

    def _follow(self, joined: Joined) -> _Piece:
        holder, name, texts = joined
        piece = _Piece(holder, name)
        if name != logprobs.FIELD:
            for text in texts:
                self._feed(piece, text, holder[name])
            return piece
        for way, spelled in logprobs.spellings(holder[name]).items():
            piece.is_tainted |= SCRUBBED in spelled
            for text in texts if spelled else ():
                self._feed(piece, (text, way), spelled)
        return piece

    def _feed(self, piece: _Piece, text: Hashable, more: str) -> None:
        if (watch := self._watches.get(text)) is None:
            key = text if len(self._watches) < _MAX_WATCHES else None
            watch = self._watches.setdefault(key, self._scrubber.watch())
        watch.feed(more)
        piece.places.append((watch, len(more), watch.length))

    def _release(self, latest: list[_Piece]) -> list[Event]:
        ready = []
        while self._held and not _must_wait(self._held[0][1], latest):
            event, pieces = self._held.popleft()
            for piece in pieces:
                _scrub(piece)
            ready.append(event)
        return ready


def _must_wait(pieces: list[_Piece], latest: list[_Piece]) -> bool:
    for piece in pieces:
        for watch, _, end in piece.places:
            if watch.settled < end and (
                watch.length - watch.settled >= TELLING_LENGTH
                # An event with no text, such as the end of a block, does not show what comes next.
                or not latest
                or any(watch is other for one in latest for other, _, _ in one.places)
            ):
                return True
    return False


def _scrub(piece: _Piece) -> None:
    cuts: list[Cut] = [cut for watch, length, _ in piece.places for cut in watch.take(length)]
    if piece.name == logprobs.FIELD:
        if cuts or piece.is_tainted:
            piece.holder[piece.name] = logprobs.emptied(piece.holder[piece.name])
    elif cuts:
        piece.holder[piece.name] = without(piece.holder[piece.name], cuts)
