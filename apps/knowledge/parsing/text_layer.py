"""Reads the text that a PDF's page draws, with where it draws it."""

import cmath
import math
import re
import unicodedata
from collections import Counter
from ctypes import c_double
from typing import Any

from pypdfium2 import raw

from apps.knowledge.parsing.layout import HYPHENS, Line, Word

_LINE = re.compile(f"\\S[^\r\n{HYPHENS}]*[{HYPHENS}]?")
_MEANINGLESS = re.compile("[\x00\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06d3\ufb1d-\ufdff\ufe70-\ufefc]{2,}")


class TextLayer:
    def __init__(self, page: Any) -> None:
        self._layer = page.get_textpage()
        codes = (raw.FPDFText_GetUnicode(self._layer, index) for index in range(self._layer.count_chars()))
        self._text = "".join(chr(code) if code < 0x110000 else "\ufffd" for code in codes)
        found = [
            (match, round(cmath.phase(self._type(match.start())), 1)) for match in _LINE.finditer(self._text)
        ]
        slants = Counter(slant for match, slant in found for _ in match[0])
        usual = max(slants, key=slants.__getitem__, default=0)
        self._turn = cmath.rect(1, -math.pi / 2 * round(usual / (math.pi / 2)))
        #: Positioned as if the page were turned so that most of its text is upright.
        self.lines = [self._line(match) for match, slant in found if abs(slant - usual) < 0.2]
        #: Watermarks, and labels along an edge.
        self.slanted = [self._line(match).text for match, slant in found if abs(slant - usual) >= 0.2]
        _, bottom, _, top = page.get_bbox()
        margin = 0.1 * (top - bottom)
        inner = (
            match[0]
            for match, slant in found
            if abs(slant - usual) < 0.2 and bottom + margin < self._origin(match.start()).imag < top - margin
        )
        #: How many characters lie between the margins.
        self.inner_length = sum(map(len, inner))

    def is_garbled(self) -> bool:
        """Whether the page's fonts fail to say which letters they draw."""
        drawn = [found.start() for found in re.finditer(r"\S", self._text)]
        sample = drawn[:: len(drawn) // 200 + 1]
        lost = sum(
            bool(_MEANINGLESS.match(self._text[index]))
            or raw.FPDFText_HasUnicodeMapError(self._layer, index) == 1
            for index in sample
        )
        return lost > 0.3 * len(sample)

    def _line(self, match: re.Match[str]) -> Line:
        spans = [word.span() for word in re.compile(r"\S+").finditer(self._text, *match.span())]
        # Use the smaller of the line's two ends, so that a large first letter does not make a heading.
        size = round(min(abs(self._type(index)) for index in (match.start(), spans[-1][1] - 1)), 1)
        baseline = (self._origin(match.start()) * self._turn).imag
        return Line([self._word(start, end, size) for start, end in spans], size, baseline)

    def _word(self, start: int, end: int, size: float) -> Word:
        def in_order(letters: re.Match[str]) -> str:
            # PDFium gives some Arabic words backwards.
            first, last = (self._across(start + at) for at in (letters.start(), letters.end() - 1))
            return letters[0][::-1] if first < last else letters[0]

        text = _RIGHT_TO_LEFT.sub(in_order, self._text[start:end])
        width = size * (1 if unicodedata.east_asian_width(text[-1]) in "WF" else 0.5)
        left, last = sorted([self._across(start), self._across(end - 1)])
        return Word(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"), left, last + width)

    def _across(self, index: int) -> float:
        return (self._origin(index) * self._turn).real

    def _origin(self, index: int) -> complex:
        raw.FPDFText_GetCharOrigin(self._layer, index, x := c_double(), y := c_double())
        return complex(x.value, y.value)

    def _type(self, index: int) -> complex:
        """A character's size, in the direction of its line."""
        raw.FPDFText_GetMatrix(self._layer, index, matrix := raw.FS_MATRIX())
        size = raw.FPDFText_GetFontSize(self._layer, index) * math.hypot(matrix.c, matrix.d)
        return cmath.rect(abs(size), math.atan2(matrix.b + 0.0, matrix.a))
