"""What the readers of workbooks share. Each sheet is a section. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from typing import Any

from apps.knowledge.parsing.blocks import Block, Findings
from apps.knowledge.parsing.tables import Cell, Merged, numbered_table

#: The literal text in a number format, such as a currency or a unit.
_LITERAL = re.compile(r'\[\$([^\]-]*)[^\]]*\]|"([^"]*)"|\\(.)|(R?[$€£¥₹₩])')

#: A merged range's first row, the row after its last, and the same for its columns. They count from 0.
Range = tuple[int, int, int, int]


def section(title: str, rows: Iterable[tuple[int, list[str]]], merges: Iterable[Range]) -> Iterator[Block]:
    """Yields a sheet's name and its rows, which come with their numbers. An empty sheet gives nothing."""
    for number, row in enumerate(numbered_table(_merged(rows, merges))):
        if not number:
            yield Block(title, level=1)
        yield row


def warn_of_hidden(title: str, findings: Findings) -> None:
    findings.warnings.append(f"The hidden sheet {title!r} is left out.")


def _merged(
    rows: Iterable[tuple[int, list[str]]], merges: Iterable[Range]
) -> Iterator[tuple[int, list[Cell]]]:
    by_row = defaultdict(list)
    for top, bottom, left, right in merges:
        by_row[top].append((left, bottom - top, right - left))
    for number, texts in rows:
        cells: list[Cell] = [*texts]
        for left, down, across in by_row.pop(number, []):
            if left < len(texts):
                # A cell is often merged to the sheet's far edge.
                cells[left] = Merged(texts[left], down, min(across, 64))
        yield number, cells


def shown(value: Any, number_format: str) -> str:
    """Returns a cell's value with the units and leading zeros of its format, but with all its digits."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(microsecond=0))
    if isinstance(value, timedelta):
        hours, seconds = divmod(round(value.total_seconds()), 3600)
        return f"{hours}:{seconds // 60:02}:{seconds % 60:02}".removesuffix("" if seconds % 60 else ":00")
    if not isinstance(value, int | float):
        return str(value)
    # Drop the format's colours, its padding and its section for negative numbers.
    pattern = re.sub(r"\[(?!\$)[^\]]*\]|[_*].", "", number_format).partition(";")[0]
    digits = _LITERAL.sub(lambda found: " " * len(found[0]), pattern)
    if "%" in digits:
        return f"{value * 100:.12g}%"
    if re.fullmatch("00+", pattern):
        return f"{value:0{len(pattern)}.0f}"
    first = found.start() if (found := re.search("[0#?]", digits)) else 0
    before, after = (
        "".join("".join(parts) for parts in _LITERAL.findall(side))
        for side in (pattern[:first], pattern[first:])
    )
    number = str(value) if isinstance(value, int) else f"{value:.15g}"
    # Commas after the digits show thousands, whose unit would be wrong for the whole number.
    return number if re.search(r"[0#],+(?![0#,])", digits) else f"{before}{number} {after.strip(' -()')}"
