"""Reduces a text to its ASCII letters and digits, in lower case.

Servers wrap, space, escape and widen what they echo. All of that changes only the other characters, so a long
secret can be found among the letters with a plain search.
"""

import re
import string
from functools import lru_cache

_KEPT = (string.ascii_letters + string.digits).encode()
_DROPPED = bytes(byte for byte in range(256) if byte not in _KEPT)
_LOWER = bytes(range(256)).lower()
_LETTER = re.compile(rb"[A-Za-z0-9]")
#: Fills the rest of an escaped letter's place.
_FILLER = b"\x7f"

_ENTITY = rb"(?:amp;){0,2}(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z]{2,31});"
_ESCAPE = re.compile(
    rb"(\\(?:[nrt]|u0026%s|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2})|%%(?:25){0,2}[0-9a-fA-F]{2}|&%s|<w?br ?/?>)"
    % (_ENTITY, _ENTITY)
)
_CODE = re.compile(rb"(?:#(?P<decimal>[0-9]+);|(?:#[xX]|\\[ux]|%(?:25)*)(?P<hex>[0-9a-fA-F]{2,});?)\Z")
_UNFINISHED_ESCAPE = re.compile(
    rb"(?:(?:&|\\u0026)[#\w;]{0,40}|\\(?:u[0-9a-fA-F]{0,3}|x[0-9a-fA-F]?)"
    rb"|%(?:25){0,2}[0-9a-fA-F]?|<[wbr /]{1,5})\Z"
)
_LONGEST_ESCAPE = 48


class Reading:
    """A text's letters, and the way back to their places in it."""

    __slots__ = ("_data", "_index", "_place", "letters")

    def __init__(self, data: bytes) -> None:
        """`data` has one byte for each character of the text."""
        self._data, self._index, self._place = data, 0, 0
        self.letters = data.translate(_LOWER, _DROPPED)

    def start_of(self, index: int) -> int:
        """The place of a letter. Asking in rising order takes linear time in all."""
        if index < self._index:
            self._index = self._place = 0
        while True:
            letter = _LETTER.search(self._data, self._place)
            assert letter is not None
            self._place = letter.start()
            if not (missing := index - self._index):
                return self._place
            self._index += len(self._data[self._place : self._place + missing].translate(None, _DROPPED))
            self._place += missing

    def end_of(self, index: int) -> int:
        end = self.start_of(index) + 1
        while self._data[end : end + 1] == _FILLER:
            end += 1
        return end

    def has_letter_in_last(self, characters: int) -> bool:
        return _LETTER.search(self._data, max(0, len(self._data) - characters)) is not None

    def without_unfinished_escape(self) -> "Reading | None":
        """The same reading up to an escape that the text's end may have cut, or None if there is none."""
        cut = _UNFINISHED_ESCAPE.search(self._data, max(0, len(self._data) - _LONGEST_ESCAPE))
        return cut and Reading(self._data[: cut.start()])


def readings_of(text: str) -> list[Reading]:
    """The text as it stands and, if it has escapes, with those undone.

    Both are needed: in `C:\\token`, what looks like an escape is the start of a word.
    """
    data = text.encode("ascii", "replace")
    if not may_have_escapes(text) or len(parts := _ESCAPE.split(data)) == 1:
        return [Reading(data)]
    parts[1::2] = map(_undone, parts[1::2])
    return [Reading(data), Reading(b"".join(parts))]


def may_have_escapes(text: str) -> bool:
    return "\\" in text or "%" in text or "&" in text or "<" in text


@lru_cache(maxsize=16384)
def _undone(escape: bytes) -> bytes:
    """The letter that an escape stands for, or else blanks, in as many bytes as the escape."""
    found = _CODE.search(escape)
    code = 0 if found is None else int(found["hex"], 16) if found["hex"] else int(found["decimal"])
    return bytes([code]).ljust(len(escape), _FILLER) if code < 128 and code in _KEPT else b" " * len(escape)
