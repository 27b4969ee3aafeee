"""An owner's own patterns and word lists for content safety, on RE2. No I/O."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import re2

from apps.core.bounded import quick
from apps.core.data.text import HANGUL, UNSPACED

#: In RE2's instructions. A search takes at most so many steps for each character.
MAX_SIZE = 5000
#: About a millisecond's steps, and what a list of words takes for each character.
_QUICK_STEPS, _STEPS_FOR_WORDS = 200_000, 20
#: The longest white space between the words of a phrase.
_GAP = 4

_BOUNDARY = rf"[^\pL\pN]|[{UNSPACED}]"
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]", re.DOTALL)
_OPEN_REPEAT = re.compile(r"[*+]|,\}")


@dataclass(frozen=True)
class OwnPattern:
    name: str
    #: Stands for the source, which may be long.
    digest: bytes
    source: str = field(compare=False)
    #: For a list of words, the most characters that a match can have. Otherwise 0.
    longest_phrase: int = field(compare=False)

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> "OwnPattern":
        """`entry` is an item of the settings' `patterns`."""
        words = entry["words"]
        source = _any_of(words) if words else entry["pattern"]
        longest = max((len(word) + _GAP * word.count(" ") for word in words), default=0)
        return cls(entry["name"], hashlib.sha256(source.encode()).digest(), source, longest)

    @property
    def longest_match(self) -> int | None:
        """None if it has no bound. Without a loop, each byte of a match takes an instruction."""
        if self.longest_phrase:
            return self.longest_phrase + 1
        has_a_loop = "\\Q" in self.source or _OPEN_REPEAT.search(_ESCAPE_OR_CLASS.sub("x", self.source))
        return None if has_a_loop else int(_compiled(self.source).programsize)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        compiled = _compiled(self.source)
        if len(text) * (_STEPS_FOR_WORDS if self.longest_phrase else compiled.programsize) > _QUICK_STEPS:
            quick.require_an_evaluator()
        # Given text, the binding would encode all of it again for each match.
        data = text.encode(errors="replace")
        searched = position = characters = 0
        while searched < len(data) and (match := compiled.search(data, searched)):
            quick.seconds_left()
            start, end = match.span(match.lastindex if self.longest_phrase else 0)
            searched = max(end, start + 1)
            if end > start:
                first = characters + _length_of(data[position:start])
                position, characters = end, first + _length_of(data[start:end])
                yield first, characters


def problem_with(pattern: str) -> str | None:
    """Call it under `bounded`."""
    quick.require_an_evaluator()
    try:
        compiled = _compiled(pattern)
    except re2.error as error:
        why = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        return f"This is not a valid pattern: {why}. It takes RE2's syntax, which has no lookarounds."
    if compiled.programsize > MAX_SIZE:
        return "It is too large once its repeats are written out. Simplify it, or split it."
    return (
        "It matches even an empty text. Make it match at least one character."
        if compiled.search(b"")
        else None
    )


def _length_of(data: bytes) -> int:
    return len(data.decode(errors="ignore"))


def _any_of(words: list[str]) -> str:
    """Its last group is the word or the phrase."""
    spaced, unspaced = list[str](), list[str]()
    for word in sorted(words, key=len, reverse=True):
        phrase = rf"[\s\x{{a0}}]{{1,{_GAP}}}".join(map(re2.escape, word.split()))
        (unspaced if re.search(f"[{UNSPACED}]", word) else spaced).append(phrase)
    choices = [f"(?:^|{_BOUNDARY})({'|'.join(spaced)})(?:$|{_BOUNDARY}|[{HANGUL}])"] if spaced else []
    return "(?i)" + "|".join([*choices, *([f"({'|'.join(unspaced)})"] if unspaced else [])])


@lru_cache(maxsize=256)
def _compiled(source: str) -> Any:
    quick.require_a_thread()
    options = re2.Options()
    options.log_errors = False
    return re2.compile(source.encode(), options)
