"""What every reader yields: headings, paragraphs and table rows, in reading order."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

#: Ligatures, and the radicals that PDFs often hold in place of the Chinese characters that look the same.
_LOOK_ALIKES = re.compile("[\ufb00-\ufb06\u2f00-\u2fd5]")
_UNSEEN = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\u2060\ufeff\ufffe\uffff\ud800-\udfff]")
_NUMBER = re.compile(r"[\W_]*\d[\d\W]*")
_SPACES = re.compile(r"[^\S\n]+")


class Unreadable(Exception):
    """A file cannot be parsed. The message names the cause, and says what to do."""


@dataclass(frozen=True)
class Block:
    text: str
    page: int | None = None
    #: A heading's level. Lower levels contain higher ones.
    level: float | None = None
    is_row: bool = False
    #: For a row below its table's header, that header.
    columns: str = ""


@dataclass
class Findings:
    """What a reader learns of a file, beside its text."""

    format: str = ""
    pages: int | None = None
    warnings: list[str] = field(default_factory=list)


def damaged(what: str) -> Unreadable:
    return Unreadable(f"The {what} is damaged, or was cut short. Open it, save it again, and upload that.")


def protected(what: str) -> Unreadable:
    return Unreadable(f"The {what} is encrypted, and needs a password. Upload a copy that has none.")


def tidy(text: str) -> str:
    text = _LOOK_ALIKES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), _UNSEEN.sub("", text))
    lines = (line.strip() for line in _SPACES.sub(" ", unicodedata.normalize("NFC", text)).split("\n"))
    return "\n".join(filter(None, lines))


def line_of(cells: Sequence[str]) -> str:
    """Joins a row's cells. Empty cells keep their place, so that the others stay under their columns."""
    texts = [" ".join(tidy(cell).split()) for cell in cells]
    while texts and not texts[-1]:
        texts.pop()
    return " | ".join(texts)


def table(rows: Iterable[Sequence[str]]) -> Iterator[Block]:
    """Yields a table's rows, each with its header.

    The header is the first row with several cells, until a later row of labels replaces it.
    """
    columns, width, widest, below, has_numbers, follows_gap = "", 0, 0, 0, False, False
    for cells in rows:
        if not (line := line_of(cells)):
            follows_gap = True
            continue
        filled = [cell for cell in cells if cell.strip()]
        are_labels = len(filled) > 1 and not any(_NUMBER.fullmatch(cell.strip()) for cell in filled)
        # What came before was a title, or another table.
        is_wider = len(filled) > widest and below < 20 and (are_labels or len(filled) >= 2 * width)
        is_another = follows_gap and are_labels and (has_numbers or len(filled) != width)
        was_dated = (
            not below
            and are_labels
            and len(filled) >= width
            and any(map(_NUMBER.fullmatch, columns.split("|")))
        )
        if len(filled) > 1 and (not columns or is_wider or is_another or was_dated):
            # A header may have a row of groups above it, in merged cells.
            groups = (
                columns if "| |" in columns and "\n" not in columns and not (below or follows_gap) else ""
            )
            columns, width, below, has_numbers = f"{groups}\n{line}".strip(), len(filled), 0, False
            yield Block(line, is_row=True)
        else:
            below, has_numbers = below + 1, has_numbers or not are_labels
            yield Block(line, is_row=True, columns=columns)
        widest, follows_gap = max(widest, len(filled)), follows_gap and len(filled) == 1
