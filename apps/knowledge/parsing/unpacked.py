"""Reads the files inside a tool's file, so that their text can be searched as its own is.

A document's bytes do not show what it says: markup splits words, and a PDF numbers its letters.
"""

from collections.abc import Iterator
from itertools import chain

from apps.core.data import packed
from apps.knowledge.parsing.blocks import Block, CutShort, Findings, Unreadable
from apps.knowledge.parsing.formats import blocks_in

#: How a document starts that is embedded in another, and is not one of its own parts.
_DOCUMENTS = (b"PK\x03\x04", b"%PDF-", b"\xd0\xcf\x11\xe0", b"{\\rt")


def blocks_inside(data: bytes, kind: str, findings: Findings) -> Iterator[Block]:
    """`kind` is the file's format, or "" if it is no document. Raises if some cannot be read."""
    bytes_left, members_left = packed.MAX_UNPACKED_BYTES, packed.MAX_MEMBERS

    def counted(pieces: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal bytes_left
        for piece in pieces:
            if (bytes_left := bytes_left - len(piece)) < 0:
                raise packed.Unsearchable
            yield piece

    def inside(outer: bytes, *, is_a_document: bool, depth: int) -> Iterator[Block]:
        nonlocal members_left
        for pieces in packed.members_of(outer):
            if (members_left := members_left - 1) < 0:
                raise packed.Unsearchable
            start = next(pieces, b"")
            if is_a_document and not (start.startswith(_DOCUMENTS) or packed.is_packed(start)):
                continue
            member, found = b"".join(counted(chain([start], pieces))), Findings()
            yield from _blocks_of(member, found)
            # What the parser leaves out of a plain text is searched with its bytes.
            findings.warnings += found.warnings if found.format not in ("text", "markdown", "csv") else []
            if depth < packed.MAX_DEPTH:
                yield from inside(member, is_a_document=bool(found.format), depth=depth + 1)
            elif packed.is_packed(member):
                raise packed.Unsearchable

    return inside(data, is_a_document=bool(kind), depth=1)


def _blocks_of(member: bytes, findings: Findings) -> Iterator[Block]:
    try:
        yield from blocks_in(member, "", "", findings)
    except Unreadable as error:
        # Otherwise it has no more text, as a picture or a program has none.
        if isinstance(error, CutShort) and findings.format:
            raise
