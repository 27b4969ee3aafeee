"""The rows of the run list: what was asked and how it ended, with the words of a search marked."""

import re
from dataclasses import dataclass

from apps.core.data.terms import terms_in, terms_to_find
from apps.ledger.outcomes import HANDED_OVER
from apps.observe.index.entries import LANGUAGE
from apps.observe.index.texts import MODES, RunText, Texts, plain
from apps.observe.runs.details import ShownRun, show_runs
from apps.observe.runs.listing import Listing
from apps.observe.runs.shares import Share
from apps.tenancy.actors import Actor

LENGTH, _BEFORE_A_MATCH = 160, 20
#: A row does without a message that is larger, such as one with an image.
_MOST_BYTES = 256 * 1024
_MOST_MARKS_TRIED = 100
_ACCENTED = r"(?-i:[\u00c0-\u024f\u1e00-\u1eff])"

#: Pieces of text, each with whether it is a word of the search.
Excerpt = list[tuple[str, bool]]


@dataclass(frozen=True)
class Row:
    shown: ShownRun
    share: Share
    asked: Excerpt
    outcome: Excerpt


def rows_of(actor: Actor, listing: Listing) -> list[Row]:
    # This audits the reading, so it comes before any text is read.
    shown = show_runs(actor, listing.page)
    readable = [one.run for one in shown if one.content_visible and one.run.mode in MODES]
    texts = Texts(readable, most_bytes=_MOST_BYTES, with_steps=bool(listing.words))
    shares, marker, rows = listing.shares.of_each(listing.page), _Marker(listing.words), []
    for one in shown:
        if not one.content_visible:
            text = RunText()
        else:
            text = (
                texts.of(one.run)
                if one.run.mode in MODES
                else RunText(plain([one.input]), plain([one.output]))
            )
        outcome = (one.run.error_message if one.content_visible else "") or text.answered
        if one.content_visible and one.run.is_run_by_its_client and one.output == HANDED_OVER.result:
            outcome = "Allowed, and handed to its client to run."
        if not outcome and text.tools:
            outcome = plain([f"Calls {', '.join(text.tools)}"])
        if not marker.first_in(outcome) and marker.first_in(text.more):
            outcome = text.more
        rows.append(Row(one, shares[one.run.id], marker.excerpt(text.asked), marker.excerpt(outcome)))
    return rows


class _Marker:
    def __init__(self, words: str) -> None:
        terms = set(terms_to_find(words, LANGUAGE))
        # A search for "A-1001" should not lead to the text's first "a".
        self._terms = {one for one in terms if len(one) > 1 or not one.isascii()} or terms
        # Stemming a whole text would be slow, so only words that start like one of the search's are tried.
        starts = sorted({one[:3] for one in (*self._terms, *re.findall(r"\w[\w-]+", words))}, key=len)
        spaced = ["".join(f"(?:{re.escape(letter)}|{_ACCENTED})" for letter in one) for one in starts[::-1]]
        unspaced = [re.escape(one) for one in self._terms if not one.isascii() and len(one) <= 2]
        choices = [*unspaced, rf"(?<![a-z\d])(?:{'|'.join(spaced)})[^\W_\u0e00-\uffff]{{0,40}}"]
        self._candidates = re.compile("|".join(choices), re.IGNORECASE)

    def first_in(self, text: str) -> re.Match[str] | None:
        return next(iter(self._matches(text, only_one=True)), None)

    def excerpt(self, text: str) -> Excerpt:
        text = " ".join(text.split())
        first = self.first_in(text)
        start = first.start() - _BEFORE_A_MATCH if first and first.end() > 2 * _BEFORE_A_MATCH else 0
        start = max(start, 0)
        text = ("…" if start else "") + text[start : start + LENGTH] + ("…" if text[start + LENGTH :] else "")
        pieces, at = [], 0
        for match in self._matches(text):
            pieces += [(text[at : match.start()], False), (match[0], True)]
            at = match.end()
        return [piece for piece in (*pieces, (text[at:], False)) if piece[0]]

    def _matches(self, text: str, *, only_one: bool = False) -> list[re.Match[str]]:
        found: list[re.Match[str]] = []
        for tried, match in enumerate(self._candidates.finditer(text) if self._terms else ()):
            if tried == _MOST_MARKS_TRIED or (only_one and found):
                break
            if self._terms.intersection(terms_in(match[0], LANGUAGE)):
                found.append(match)
        return found
