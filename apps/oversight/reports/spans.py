"""Works out, from events in the order in which they happened, what held at any time in a period."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from apps.oversight.reports.records import Period
from apps.oversight.reports.wording import time_in_words

#: The end of a span whose row is gone, with no event that says when. It sorts after every time.
_UNRECORDED = "unrecorded"


@dataclass
class Span:
    """Something that held for a time, such as a member's role."""

    kind: str
    who: str
    what: str
    #: Empty if it began before the records that remain.
    start: str = ""
    given_by: str = ""
    #: Empty if it still holds.
    end: str = ""
    ended_by: str = ""
    #: When it ends by itself, if it does.
    expires: str = ""
    #: The things whose deletion ends it, each as `kind:name`.
    depends_on: tuple[str, ...] = ()
    #: `start` is when its row was made, and retention may have removed the event of a change since.
    may_be_later: bool = False

    @property
    def until(self) -> str:
        return min(filter(None, (self.end, self.expires)), default="")


class Spans:
    """Each span is known by a key, which is usually its row's id."""

    def __init__(self, period: Period) -> None:
        self.open: dict[str, Span] = {}
        self._bounds, self._ended, self._ended_keys = period.bounds, list[Span](), set[str]()

    def begin(self, key: str, span: Span) -> None:
        self.end(key, span.start, span.given_by)
        self.open[key] = span

    def end(self, key: str, time: str, by: str) -> None:
        if (span := self.open.pop(key, None)) is None:
            return
        self._ended_keys.add(key)
        if self._overlaps(ended := replace(span, end=time, ended_by=by)):
            self._ended.append(ended)

    def end_all(self, is_meant: Callable[[Span], bool], time: str, by: str) -> None:
        for key in [key for key, span in self.open.items() if is_meant(span)]:
            self.end(key, time, by)

    def reconcile(self, present: dict[str, Span]) -> None:
        """Adds what the rows show and no event does. When in doubt, a span is listed."""
        for key in [key for key in self.open if key not in present]:
            self.end(key, _UNRECORDED, "")
        for key, row in present.items():
            if (span := self.open.get(key)) is not None and span.what == row.what:
                dated = span if span.start else row
                self.open[key] = replace(
                    row, start=dated.start, may_be_later=dated.may_be_later, given_by=span.given_by
                )
            elif not (row.end and key in self._ended_keys):
                self.end(key, _UNRECORDED, "")
                self.open[key] = row

    def rows(self, now: str) -> Iterator[list[str]]:
        """Its kind, who, what, from when, given by whom, until when and ended by whom."""
        spans = [*self._ended, *filter(self._overlaps, self.open.values())]
        for span in sorted(spans, key=lambda span: (span.who, span.start, span.kind, span.what)):
            if span.until == _UNRECORDED:
                until, by = "Ended, at a time that was not recorded", ""
            elif span.until and (span.until == span.end or span.until <= now):
                until, by = (
                    time_in_words(span.until),
                    span.ended_by if span.until == span.end else "Its expiry",
                )
            else:
                until, by = "Has not ended", ""
            is_dated = span.start and not span.may_be_later
            start = time_in_words(span.start) if is_dated else "Before the records begin"
            yield [span.kind, span.who, span.what, start, span.given_by, until, by]

    def _overlaps(self, span: Span) -> bool:
        start, end = self._bounds
        return span.start < end and (not span.until or span.until > start)
