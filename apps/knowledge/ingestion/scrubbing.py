"""Removes secrets from the text of a fetched document.

Egress has scrubbed the file's bytes. But a PDF or a DOCX is compressed, and markup can split a word, so a
secret may show only once the file has been parsed.
"""

import hashlib
import json
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from apps.knowledge.parsing import encoded
from apps.knowledge.parsing.chunker import Piece
from apps.secrets.scrubber import Scrubber

_HELD_A_SECRET = "It held a secret, which was removed. Only its text is kept, and not the original file."
_MAY_HOLD_A_SECRET = "Its encoded data may hold a secret. Only its text is kept, and not the original file."

#: Pieces are scrubbed in batches, which overlap by more than the longest secret takes.
_BATCH, _OVERLAP = 1000, 100


def scrubbed(lines: IO[bytes], count: int, scrubber: Scrubber) -> Iterator[Piece]:
    """The pieces that the parser wrote to `lines`, scrubbed as the one text that they are."""
    pieces, batch = pieces_in(lines, count), list[Piece]()
    while more := list(islice(pieces, _BATCH)):
        for piece in more:
            piece.heading, piece.columns = scrubber.text(piece.heading), scrubber.text(piece.columns)
        batch += more
        for piece, text in zip(batch, scrubber.pieces([piece.text for piece in batch]), strict=True):
            piece.text = text
        yield from batch[:-_OVERLAP]
        batch = batch[-_OVERLAP:]
    yield from batch


def why_only_text_is_kept(lines: IO[bytes], found: dict[str, Any], scrubber: Scrubber) -> str:
    """A warning if the file has a secret, or may have one, and otherwise nothing."""
    count = found["chunks"]
    if _digest(pieces_in(lines, count)) != _digest(scrubbed(lines, count, scrubber)):
        return _HELD_A_SECRET
    # A long key looks like any other base64, which the parser leaves out.
    return _MAY_HOLD_A_SECRET if any(encoded.WARNING in one for one in found["warnings"]) else ""


def scrubbed_text(lines: IO[bytes], count: int, scrubber: Scrubber) -> bytes:
    return "".join(piece.text for piece in scrubbed(lines, count, scrubber)).strip().encode()


def pieces_in(lines: IO[bytes], count: int) -> Iterator[Piece]:
    lines.seek(0)
    return (Piece(**json.loads(line)) for line in islice(lines, count))


def _digest(pieces: Iterator[Piece]) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece.text.encode())
    return digest.digest()
