"""CSV, with commas, semicolons, tabs or bars."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from functools import partial
from io import StringIO

from apps.knowledge.parsing.blocks import Block
from apps.knowledge.parsing.tables import table

_SAMPLE = 65536
#: On a tie the first wins. The comma comes late, since it is also a decimal point.
_DELIMITERS = "\t;,|"
_EXCELS_HINT = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)

csv.field_size_limit(2**31 - 1)


def read(text: str) -> Iterator[Block]:
    # A table that was copied from a chat has a Markdown fence, which would be taken for its title.
    if text.startswith("```") and (bare := text.rstrip()).endswith("\n```"):
        text = bare.partition("\n")[2].removesuffix("```")
    hint = _EXCELS_HINT.match(text)
    delimiter = hint[1] if hint else max(_DELIMITERS, key=lambda one: _agreement(text, one))
    body = text[hint.end() if hint else 0 :]
    rows_in = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    try:
        deque(rows_in(StringIO(body), strict=True), maxlen=0)
    except csv.Error:
        # A stray quote would swallow the rows after it.
        return table(next(rows_in([line]), []) for line in body.split("\n"))
    return table(rows_in(StringIO(body)))


def is_a_table(text: str) -> bool:
    """Whether text looks like CSV. Prose has commas too, but with a space after, and unevenly per line."""
    lines = [line for line in text[:_SAMPLE].split("\n") if line.strip()]
    return len(lines) > 2 and any(
        _agreement(text, one) >= 0.9 * len(lines) and f"{one} " not in lines[0] and one != lines[0][0]
        for one in "\t;,"
    )


def _agreement(text: str, delimiter: str) -> int:
    """How many rows have the commonest number of cells, among those that have several."""
    widths = Counter(len(row) for row in csv.reader(StringIO(text[:_SAMPLE]), delimiter=delimiter))
    return max((rows for width, rows in widths.items() if width > 1), default=0)
