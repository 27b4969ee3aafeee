"""Finds secrets in a text that arrives in pieces, in time proportional to the text. No I/O."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from apps.secrets.forms import Forms, Span, merged

SCRUBBED = "[secret]"

#: How much settled text is looked at again, for a secret whose first letters could not be told from others.
_CONTEXT = 48
#: A longer tail is looked at again only once it has grown by an eighth.
_SHORT_TAIL = 512


class Cut(NamedTuple):
    """A part of a piece that belongs to a secret."""

    start: int
    end: int
    #: An earlier piece has the secret's mark.
    is_continued: bool


#: Takes the text of a cut and whether it is continued, and returns what to put in its place.
Cover = Callable[[str, bool], str]


def marked(removed: str, is_continued: bool) -> str:
    return "" if is_continued else SCRUBBED


def overwritten(removed: str, is_continued: bool) -> str:
    """A cover of the same length, for a file in which places count. It keeps the NULs of UTF-16."""
    room = len(removed) - removed.count("\0")
    mark = iter(("" if is_continued else SCRUBBED if room >= len(SCRUBBED) else "*" * room).ljust(room))
    return "".join(character if character == "\0" else next(mark) for character in removed)


def without(text: str, cuts: Iterable[Cut], cover: Cover = marked) -> str:
    parts, position = [], 0
    for start, end, is_continued in sorted(cuts):
        if end > position:
            removed = text[max(start, position) : end]
            parts += [text[position:start], cover(removed, is_continued or start < position)]
            position = end
    return "".join([*parts, text[position:]])


class Watch:
    """Follows one text. Its places count from the start of the first piece."""

    def __init__(self, forms: Forms) -> None:
        self._forms = forms
        self.length = 0
        #: What lies after this place may be the start of a secret.
        self.settled = 0
        self._tail, self._scanned = "", 0
        self._spans: deque[Span] = deque()
        self._taken, self._cut_until = 0, -1

    def feed(self, piece: str) -> None:
        self._tail += piece
        self.length += len(piece)
        if self._scanned > _SHORT_TAIL and len(self._tail) < self._scanned * 9 // 8:
            return
        spans, unfinished = self._forms.scan(self._tail)
        self._note(spans)
        self.settled = self.length - len(self._tail) + unfinished
        self._tail = self._tail[max(0, unfinished - _CONTEXT) :]
        self._scanned = len(self._tail)

    def finish(self) -> None:
        """Settles all, since no more is coming."""
        if len(self._tail) > self._scanned:
            self._note(self._forms.spans_in(self._tail))
        self.settled = self.length

    def give_up(self) -> None:
        """Settles all, by taking what may be the start of a secret for one."""
        start = len(self._tail) - (self.length - self.settled)
        self.finish()
        self._note([(start, len(self._tail))] if start < len(self._tail) else [])

    def take(self, length: int) -> list[Cut]:
        """The cuts in the next `length` characters, with places that count from the first of them."""
        first, cuts = self._taken, []
        self._taken = last = first + length
        while length and self._spans and self._spans[0][0] < last:
            start, end = self._spans[0]
            if end > first:
                is_continued = start < first and self._cut_until == first
                cuts.append(Cut(max(start, first) - first, min(end, last) - first, is_continued))
                self._cut_until = min(end, last)
            if end > last:
                break
            self._spans.popleft()
        return cuts

    def _note(self, spans: list[Span]) -> None:
        if not spans:
            return
        offset = self.length - len(self._tail)
        found = [(start + offset, end + offset) for start, end in spans]
        while self._spans and self._spans[-1][1] > offset:
            found.append(self._spans.pop())
        self._spans += merged(found)


class StreamScrubber:
    """Lets a text through as it arrives, holding back what could start a secret."""

    def __init__(self, forms: Forms, cover: Cover = marked) -> None:
        self._watch, self._cover, self._held = Watch(forms), cover, ""

    def feed(self, piece: str) -> str:
        self._held += piece
        self._watch.feed(piece)
        return self._release()

    def rest(self) -> str:
        self._watch.finish()
        return self._release()

    def _release(self) -> str:
        ready = max(0, len(self._held) - (self._watch.length - self._watch.settled))
        text, self._held = self._held[:ready], self._held[ready:]
        return without(text, cuts, self._cover) if (cuts := self._watch.take(ready)) else text
