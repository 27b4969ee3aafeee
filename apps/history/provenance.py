"""Works out where a value came from, given a conversation's passages. No I/O."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from apps.history.copies import Side, Suspicion, is_copy, sides_of
from apps.history.passages import Passage, leaves_of, places_of, spellings_of
from apps.policy.past import Provenance, Unavailable

#: The processor time for all the values of one call.
SECONDS = 1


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
        self._passages = passages
        # An agent's client also has a model make titles, plans, summaries and digests of web pages. It sends
        # those side requests as the user's words, but with no tools.
        self._first_turn = next((at for at, one in enumerate(passages) if _opens_a_turn(one)), None)
        self._deadline = time.thread_time() + SECONDS

    def provenance_of(self, value: Any) -> Provenance:
        """A list or an object has the least trusted of its values'."""
        found = (self.trace(leaf).origin for _, leaf in leaves_of(value))
        return max(found, key=list(Provenance).index, default=Provenance.USER)

    def trace(self, value: Any) -> Trace:
        """It is the user's if they said it anywhere. Otherwise its first appearance decides."""
        needles, first, earlier = spellings_of(value), None, list[Passage]()
        was_in_a_prompt = False
        for at, passage in enumerate(self._passages):
            if next(self._places(needles, passage), None) is None:
                continue
            if not passage.is_toolless or self._first_turn is None:
                found = self._trace_in(passage, value, earlier)
                if found is not None and found.origin is Provenance.USER:
                    return found
                first = first or found
            elif at < self._first_turn:
                # A title or a plan may only repeat the task, which the user has yet to give to the agent.
                was_in_a_prompt |= passage.origin is Provenance.USER
                if was_in_a_prompt:
                    continue
            if passage.origin is not Provenance.USER:
                earlier.append(passage)
        return first if first is not None and first.origin is not Provenance.MODEL else NOWHERE

    def _trace_in(self, passage: Passage, value: Any, earlier: Sequence[Passage]) -> Trace | None:
        """None if the passage has the value only in a copy of an `earlier` one."""
        if passage.written_in:
            return self._trace_elsewhere(value, passage.written_in) or Trace(passage.origin, passage)
        if passage.origin is not Provenance.USER:
            return Trace(self._origin_of(passage), passage)
        needles, answer = spellings_of(value), None
        for said in self._sides(needles, passage):
            if self._source_of(said, needles, earlier, passage.suspicion):
                continue
            if (source := self._source_of(said, needles, passage.earlier_answers, Suspicion.INPUT)) is None:
                return Trace(Provenance.USER, passage)
            answer = answer or source
        return self._trace_in(answer, value, ()) if answer else None

    def _origin_of(self, passage: Passage) -> Provenance:
        if passage.client_tool is None:
            return passage.origin
        return Provenance.TOOL if self._is_trusted(passage.client_tool) else Provenance.UNTRUSTED

    def _source_of(
        self, said: Sequence[Side], needles: Sequence[str], earlier: Sequence[Passage], suspicion: Suspicion
    ) -> Passage | None:
        for passage in earlier:
            if any(is_copy(said, sides, suspicion) for sides in self._sides(needles, passage)):
                return passage
        return None

    def _sides(self, needles: Sequence[str], passage: Passage) -> Iterator[tuple[Side, Side]]:
        return (sides_of(passage.folded, *place) for place in self._places(needles, passage))

    def _places(self, needles: Sequence[str], passage: Passage) -> Iterator[tuple[int, int]]:
        self._check_time()
        for needle in needles:
            for count, (at, is_whole) in enumerate(places_of(needle, passage.folded), 1):
                if is_whole:
                    yield at, at + len(needle)
                if count % 100 == 0:
                    self._check_time()

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise Unavailable(f"finding where its values came from takes more than {SECONDS} s")


def _opens_a_turn(passage: Passage) -> bool:
    return passage.origin is Provenance.USER and not passage.is_toolless
