"""Groups a page's lines, given in the order in which they were drawn, into paragraphs. No I/O.

That order is usually the right one, columns included. It is changed only where positions clearly disagree.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from statistics import median

from apps.knowledge.parsing.blocks import Block

#: PDFium's marks for a hyphen at the end of a line.
HYPHENS = "\x02\ufffe"

_HYPHEN = re.compile(f"(\\w*)[{HYPHENS}]\\s*(\\w*)")
_UNSPACED_BREAK = re.compile("(?<=[\u2e80-\u9fff\uff00-\uffef])\n(?=[\u2e80-\u9fff\uff00-\uffef])")
#: A page with more is a map or a plan, and looking for each line's place would take long.
_MOST_LINES = 600
#: A line with fewer characters is more likely a cell than prose.
_PROSE = 20


@dataclass(frozen=True)
class Word:
    text: str
    left: float
    right: float


@dataclass(frozen=True)
class Line:
    words: list[Word]
    size: float
    baseline: float

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)

    @property
    def span(self) -> tuple[float, float]:
        return min(word.left for word in self.words), max(word.right for word in self.words)

    def gap_to(self, other: "Line") -> float:
        """The horizontal gap to another line, which is negative if they overlap."""
        (left, right), (other_left, other_right) = self.span, other.span
        return max(left, other_left) - min(right, other_right)

    def is_level_with(self, other: "Line") -> bool:
        return abs(self.baseline - other.baseline) < 0.3 * self.size


def paragraphs(drawn: list[Line], body_size: float, page: int) -> Iterator[Block]:
    lines = list(_by_columns(_in_place(drawn))) if len(drawn) <= _MOST_LINES else drawn
    sizes = Counter(line.size for line in lines for _ in line.words)
    own = max(sizes, key=sizes.__getitem__, default=0)
    # The document may be mostly small print.
    if any(line.size == own and line.text.endswith(".") for line in lines):
        body_size = max(body_size, own)
    drops = [round(above.baseline - line.baseline) for above, line in pairwise(lines)]
    usual = max(Counter(drop for drop in drops if drop > 0).most_common(1) or [(0, 0)])[0]
    groups = [lines[:1]] if lines else []
    for line, drop in zip(lines[1:], drops, strict=True):
        above = groups[-1][-1]
        is_apart = drop > max(usual, 1.2 * line.size) * 1.25 or (drop < 0 and above.text.endswith("."))
        is_other_type = max(line.size, above.size) > 1.1 * body_size and abs(line.size - above.size) > 0.5
        if (is_apart or is_other_type) and above.text[-1] not in HYPHENS:
            groups.append([])
        groups[-1].append(line)
    whole = " ".join(line.text for line in lines)
    for group in groups:
        text = _HYPHEN.sub(lambda found: _rejoined(found, whole), "\n".join(line.text for line in group))
        is_heading = group[0].size > 1.1 * body_size and len(group) <= 3 and re.search(r"[^\W\d]", text)
        yield Block(_UNSPACED_BREAK.sub("", text), page, level=-group[0].size if is_heading else None)


def _in_place(drawn: list[Line]) -> list[Line]:
    """Puts lines in reading order. Browsers draw some elements last, and reports draw tables by column."""
    lines: list[Line] = []
    for stretch in _descents(drawn):
        level = [[at for at, other in enumerate(lines) if other.is_level_with(line)] for line in stretch]
        beside = [len(lines[places[-1]].text) for places in level if places]
        are_cells = len(beside) >= max(2, 0.8 * len(stretch)) and median(beside) < _PROSE
        for line in stretch:
            _place(lines, line, is_a_cell=are_cells)
    return lines


def _descents(lines: list[Line]) -> list[list[Line]]:
    stretches: list[list[Line]] = []
    for line in lines:
        if not stretches or line.baseline > stretches[-1][-1].baseline:
            stretches.append([])
        stretches[-1].append(line)
    return stretches


def _place(lines: list[Line], line: Line, *, is_a_cell: bool) -> None:
    for at, other in reversed(list(enumerate(lines))):
        if other.is_level_with(line) and (is_a_cell or other.gap_to(line) < 0.6 * line.size):
            lines[at] = replace(other, words=sorted(other.words + line.words, key=lambda word: word.left))
            return None
    for at, (above, below) in enumerate(pairwise(lines), 1):
        if above.baseline > line.baseline > below.baseline and max(map(line.gap_to, (above, below))) < 0:
            return lines.insert(at, line)
    return lines.append(line)


def _by_columns(lines: list[Line]) -> Iterator[Line]:
    """Separates columns of prose that were drawn across the page, a line of each at a time."""
    gutters = Counter(round(word.left) for line in lines for word in _after_gaps(line))
    edge = next((left - 1 for left, count in gutters.most_common(1) if count >= 3), None)
    if edge is None:
        yield from lines
        return
    for is_clear, group in groupby(lines, lambda line: _leaves_clear(line, edge)):
        band = list(group)
        left, right = (
            [
                replace(one, words=words)
                for one in band
                if (words := [w for w in one.words if (w.left < edge) == side])
            ]
            for side in (True, False)
        )
        are_columns = is_clear and _is_prose(left) and _is_prose(right)
        yield from [*_by_columns(left), *_by_columns(right)] if are_columns else band


def _after_gaps(line: Line) -> list[Word]:
    return [word for before, word in pairwise(line.words) if word.left - before.right > line.size]


def _leaves_clear(line: Line, edge: float) -> bool:
    return not any(word.left < edge and word.right > edge - 0.8 * line.size for word in line.words)


def _is_prose(lines: list[Line]) -> bool:
    """Whether sentences run on from line to line, which they do not in a table's cells."""
    texts = [line.text for line in lines]
    run_on = sum(above[-1] not in ".?!" and below[0].islower() for above, below in pairwise(texts))
    return len(texts) >= 3 and median(map(len, texts)) >= _PROSE and run_on >= len(texts) / 3


def _rejoined(found: re.Match[str], page: str) -> str:
    hyphenated = f"{found[1]}-{found[2]}"
    is_compound = hyphenated in page or found[1].lower() in ("self", "well", "non", "cross")
    return hyphenated if is_compound or not found[2][:1].islower() else found[1] + found[2]
