"""Works out where a value came from, given a conversation's passages. No I/O."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from apps.history.passages import Passage, leaves_of, places_of, spellings_of
from apps.policy.past import Provenance, Unavailable

#: The processor time for all the values of one call.
SECONDS = 1
#: How many other words a line needs, for a user's reply that has it to count as a copy of it.
_WORDS_OF_A_COPY = 3


class Trace(NamedTuple):
    origin: Provenance
    #: None if the model wrote the value first, or if it is nowhere.
    passage: Passage | None = None


NOWHERE = Trace(Provenance.MODEL)


class Tracer:
    def __init__(
        self,
        passages: Sequence[Passage],
        is_trusted: Callable[[str], bool],
        trace_elsewhere: Callable[[Any, str], Trace | None],
    ) -> None:
        """`passages` are in the order in which they were said.

        `is_trusted` takes a `client_tool`, and `trace_elsewhere` a value and a `written_in`. That returns
        None if the other conversation cannot be read.
        """
        self._is_trusted, self._trace_elsewhere = is_trusted, trace_elsewhere
        # An agent's client also has a model make titles, summaries and digests of web pages. It sends those
        # as the user's words, but with no tools. What comes before the agent's first turn is no summary.
        first_turn = next((at for at, one in enumerate(passages) if _opens_a_turn(one)), None)
        self._has_side_requests = first_turn is not None
        self._passages = [
            one for at, one in enumerate(passages) if at >= (first_turn or 0) or not one.is_toolless
        ]
        self._deadline = time.thread_time() + SECONDS

    def provenance_of(self, value: Any) -> Provenance:
        """A list or an object has the least trusted of its values'."""
        found = (self.trace(leaf).origin for _, leaf in leaves_of(value))
        return max(found, key=list(Provenance).index, default=Provenance.USER)

    def trace(self, value: Any) -> Trace:
        """It is the user's if they said it anywhere. Otherwise its first appearance decides."""
        needles, first, earlier = spellings_of(value), None, list[Passage]()
        for passage in (one for one in self._passages if self._find(needles, one.folded)):
            if not (passage.is_toolless and self._has_side_requests):
                found = self._trace_in(passage, value, earlier)
                if found is not None and found.origin is Provenance.USER:
                    return found
                first = first or found
            if passage.origin is not Provenance.USER:
                earlier.append(passage)
        return first if first is not None and first.origin is not Provenance.MODEL else NOWHERE

    def _trace_in(self, passage: Passage, value: Any, earlier: Sequence[Passage]) -> Trace | None:
        """None if the passage has the value only in a copy of an `earlier` one."""
        if passage.written_in:
            found = self._trace_elsewhere(value, passage.written_in)
            return Trace(passage.origin, passage) if found is None else found
        if passage.origin is not Provenance.USER:
            return Trace(self._origin_of(passage), passage)
        needles = spellings_of(value)
        is_own = self._find(needles, self._without_copies(passage, earlier, needles))
        return Trace(Provenance.USER, passage) if is_own else None

    def _origin_of(self, passage: Passage) -> Provenance:
        if passage.client_tool is None:
            return passage.origin
        return Provenance.TOOL if self._is_trusted(passage.client_tool) else Provenance.UNTRUSTED

    def _without_copies(self, said: Passage, earlier: Sequence[Passage], needles: Sequence[str]) -> str:
        """Blanks the lines that a model or a tool wrote before, though they arrive as the user's."""
        text, own_lines = said.folded, set(said.folded.split("\n")) if said.is_opening else set()
        for line in {line for passage in earlier for line in passage.folded.split("\n")}:
            if (span := self._find(needles, line)) is None:
                continue
            rest = f"{line[: span[0]]} {line[span[1] :]}".split()
            words = sum(any(map(str.isalnum, word)) for word in rest)
            if line in own_lines or words >= (1 if said.is_opening else _WORDS_OF_A_COPY):
                text = text.replace(line, " " * len(line))
        return text

    def _find(self, needles: Sequence[str], text: str) -> tuple[int, int] | None:
        self._check_time()
        for needle in needles:
            for count, (at, is_whole) in enumerate(places_of(needle, text), 1):
                if is_whole:
                    return at, at + len(needle)
                if count % 1000 == 0:
                    self._check_time()
        return None

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise Unavailable(f"finding where its values came from takes more than {SECONDS} s")


def _opens_a_turn(passage: Passage) -> bool:
    return passage.origin is Provenance.USER and not passage.is_toolless
