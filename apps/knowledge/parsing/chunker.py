"""Groups blocks into chunks. A chunk never spans two sections or two pages. No I/O."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from apps.knowledge.parsing.blocks import Block, tidy

#: UTF-8 bytes, which track a model's tokens more closely than characters do. About 400 tokens.
MAX_BYTES = 1600
MAX_LABEL = 300

#: Where a long paragraph is cut, best first.
_BREAKS = [
    re.compile(pattern)
    for pattern in (r"[.!?][\"')\]\u201d]?(?=\s)|[\u3002\uff01\uff1f]", r".(?=\n)", r"\S(?=\s)")
]


@dataclass
class Piece:
    #: Begins with its separator from the previous piece, so that the pieces add up to the document.
    text: str
    page: int | None
    heading: str
    #: The header of the table that it begins inside.
    columns: str


def pieces_of(blocks: Iterable[Block]) -> Iterator[Piece]:
    headings: list[tuple[float, str]] = []
    piece, size, has_body, was_row = None, 0, False, False
    for block in blocks:
        if not (text := tidy(block.text)):
            was_row = False
            continue
        is_heading = block.level is not None and len(text) <= MAX_LABEL
        if block.level is not None and is_heading:
            headings = [*(one for one in headings if one[0] < block.level), (block.level, text)]
        path = " > ".join(" ".join(title.split()) for _, title in headings)[-MAX_LABEL:]
        for part in _parts(("\n" if block.is_row and was_row else "\n\n") + text):
            length = len(part.encode())
            # A heading stays with what follows it.
            is_full = size + length > MAX_BYTES + (0 if has_body else MAX_LABEL)
            if piece and (is_full or piece.page != block.page or (is_heading and has_body)):
                yield piece
                piece = None
            if piece is None:
                piece, size, has_body = Piece("", block.page, path, block.columns[:MAX_LABEL]), 0, False
            piece.text, piece.heading = piece.text + part, path
            size, has_body = size + length, has_body or not is_heading
        was_row = block.is_row
    if piece:
        yield piece


def _parts(text: str) -> Iterator[str]:
    """Splits long text into parts of about equal size, so that the last is not tiny."""
    start, left = 0, len(text.encode())
    while left > MAX_BYTES:
        share = min(MAX_BYTES, left // -(-left // MAX_BYTES) * 6 // 5)
        window = text[start : start + share].encode()[:share].decode(errors="ignore")
        ends = ([found.end() for found in pattern.finditer(window, len(window) // 2)] for pattern in _BREAKS)
        part = window[: next((found[-1] for found in ends if found), len(window))]
        start, left = start + len(part), left - len(part.encode())
        yield part
    yield text[start:]
