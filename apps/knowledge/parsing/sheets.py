"""What the readers of workbooks share. Each sheet is a section. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from apps.knowledge.parsing.blocks import Block, Findings
from apps.knowledge.parsing.tables import Cell, Merged, numbered_table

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


def warn_of_uncalculated(count: int, title: str, findings: Findings) -> None:
    if count:
        findings.warnings.append(
            f"Formulas with no saved result are left out: {count} in {title!r}. "
            "Open the workbook, and save it again."
        )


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
