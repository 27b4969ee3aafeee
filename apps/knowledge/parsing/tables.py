"""Turns the rows of a table, from any format, into blocks that know their header. No I/O."""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from apps.knowledge.parsing.blocks import Block, line_of, too_large

_NUMBER = re.compile(r"[\W_]*\d[\d\W]*")
#: A merged cell is whole where it begins. Its copies in later rows are cut to this many characters.
_COPIED_DOWN = 300
_IN_WORDS = string.ascii_letters + string.digits + string.punctuation
#: Longer text is merged across columns for room, and not because it is true of each.
_COPIED_ACROSS = 60
#: Copies and empty cells may add this many characters to a table, and this many for each of its own.
_FREE_GROWTH, _MOST_GROWTH = 1_000_000, 100


@dataclass(slots=True)
class Merged:
    """A cell that covers `down` rows and `across` columns. The other positions that it covers are empty."""

    text: str
    down: int = 1
    across: int = 1


Cell = str | Merged


def table(rows: Iterable[Sequence[Cell]]) -> Iterator[Block]:
    return numbered_table(enumerate(rows))


def numbered_table(rows: Iterable[tuple[int, Sequence[Cell]]]) -> Iterator[Block]:
    """Yields a table's rows, each with its header. A row whose number is missing is empty.

    The header is the first row with several cells, until a later row of labels replaces it.
    """
    columns, width, widest, below = "", 0, 0, 0
    has_numbers = follows_gap = has_groups = False
    for filled, cells in _with_copies(rows):
        if not (line := line_of(cells)):
            follows_gap = True
            continue
        are_labels = len(filled) > 1 and not any(map(_NUMBER.fullmatch, filled))
        # What came before was a title, or another table.
        is_wider = len(filled) > widest and below < 20 and (are_labels or len(filled) >= 2 * width)
        is_another = follows_gap and are_labels and (has_numbers or len(filled) != width)
        was_dated = (
            not below
            and are_labels
            and len(filled) >= width
            and any(map(_NUMBER.fullmatch, columns.split("|")))
        )
        # A header may have a row of groups above it, in merged cells.
        is_under_groups = has_groups and not (below or follows_gap)
        if len(filled) > 1 and (not columns or is_wider or is_another or was_dated):
            columns = f"{columns}\n{line}" if is_under_groups else line
            has_groups = not is_under_groups and ("| |" in line or sum(map(bool, cells)) > len(filled))
            width, below, has_numbers = len(filled), 0, False
            yield Block(line, is_row=True)
        else:
            below, has_numbers = below + 1, has_numbers or not are_labels
            yield Block(line, is_row=True, columns=columns)
        widest, follows_gap = max(widest, len(filled)), follows_gap and len(filled) == 1


def _with_copies(rows: Iterable[tuple[int, Sequence[Cell]]]) -> Iterator[tuple[list[str], list[str]]]:
    """Yields each row's own texts, and its cells with each merged cell copied to where it reaches."""
    #: For each column, the text that reaches down into it, and the first row that it does not reach.
    reaching: dict[int, tuple[str, int]] = {}
    allowance, following = _FREE_GROWTH, 0
    for number, row in rows:
        if number > following:
            yield [], []
        following = number + 1
        cells = [(cell if isinstance(cell, str) else cell.text).strip() for cell in row]
        if not (filled := [text for text in cells if text]):
            # Copies alone would say nothing new.
            yield [], []
            continue
        while not cells[-1]:
            cells.pop()
        reaching = {column: one for column, one in reaching.items() if one[1] > number}
        copies = {column: text for column, (text, _) in reaching.items()}
        # A row of one cell is a title, however wide it is.
        is_title = len(filled) == 1 and not copies
        for first, (cell, text) in enumerate(zip(row, cells, strict=False)):
            if isinstance(cell, Merged) and text and cell.down * cell.across > 1:
                across = 1 if is_title or len(text) > _COPIED_ACROSS else cell.across
                copy = text if len(text) <= _COPIED_DOWN else _shortened(text)
                copies |= dict.fromkeys(range(first + 1, first + across), copy)
                reaching |= dict.fromkeys(range(first, first + across), (copy, number + cell.down))
                allowance = checked(allowance - across)
        cells += [""] * (max(copies, default=0) + 1 - len(cells))
        for column, text in copies.items():
            cells[column] = cells[column] or text
        allowance += _MOST_GROWTH * sum(map(len, filled))
        allowance = checked(allowance - sum(map(len, cells)) - len(cells))
        yield filled, cells


def _shortened(text: str) -> str:
    # Half a number would be a wrong one, and half a secret would not be recognised.
    return text[:_COPIED_DOWN].rstrip(_IN_WORDS) + "…"


def checked(allowance: int) -> int:
    """Returns what is left of a table's allowance for growth, or refuses the table if that is spent."""
    if allowance < 0:
        raise too_large(
            "a table in it is nearly all merged or empty cells",
            "Unmerge them, or delete the empty columns.",
        )
    return allowance
