"""What every reader yields: headings, paragraphs and table rows, in reading order."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

#: Ligatures, and the radicals that PDFs often hold in place of the Chinese characters that look the same.
_LOOK_ALIKES = re.compile("[\ufb00-\ufb06\u2f00-\u2fd5]")
_UNSEEN = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\u2060\ufeff\ufffe\uffff\ud800-\udfff]")
_SPACES = re.compile(r"[^\S\n]+")


class Unreadable(Exception):
    """A file cannot be parsed. The message names the cause, and says what to do."""


class CutShort(Unreadable):
    """The reader gave up, so the file may have more text than was read."""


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
    return CutShort(f"The {what} is damaged, or was cut short. Open it, save it again, and upload that.")


def protected(what: str) -> Unreadable:
    return Unreadable(f"The {what} is encrypted, and needs a password. Upload a copy that has none.")


def too_large(cause: str, cure: str = "Split it.") -> Unreadable:
    return CutShort(f"The document is too large: {cause}. {cure}")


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


def flat(blocks: Iterable[Block]) -> str:
    """Joins blocks into one line, as for a table's cell. The rows of an inner table go in brackets."""
    texts = (f"[{one.text}]" if one.is_row else line_of([one.text]) for one in blocks)
    return " ".join(filter(None, texts))


def paragraphs_of(text: str) -> Iterator[Block]:
    return map(Block, re.split(r"\n\s*\n|\f", text))
