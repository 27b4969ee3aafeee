"""Finds secrets in a file's bytes, and inside what it has packed. No I/O."""

from collections.abc import Iterator

from apps.core.data import packed
from apps.core.data.packed import MAX_DEPTH, Unsearchable
from apps.core.limits import MIB
from apps.secrets.scrubber import Scrubber
from apps.secrets.streams import overwritten

#: An archive inside another has to be held in memory.
MAX_INNER_BYTES = 32 * MIB

#: One search holds the interpreter, so a file is searched in pieces.
_PIECE_BYTES = 256 * 1024


def overwrite(data: bytes, scrubber: Scrubber) -> bytes:
    """The bytes with each secret overwritten by as many others."""
    if not scrubber.distinctive:
        return data
    stream = scrubber.distinctive.stream(overwritten)
    # In Latin-1 each byte is one character.
    pieces = [
        stream.feed(data[start : start + _PIECE_BYTES].decode("latin-1"))
        for start in range(0, len(data), _PIECE_BYTES)
    ]
    return "".join([*pieces, stream.rest()]).encode("latin-1")


def search_packed(data: bytes, scrubber: Scrubber) -> Iterator[bool]:
    """Searches what a file has packed.

    Yields whether each small piece has a secret, so that the caller can pause or stop. Raises `Unsearchable`.
    """
    bytes_left, members_left, found = packed.MAX_UNPACKED_BYTES, packed.MAX_MEMBERS, list[str]()

    def note(secret: str, is_continued: bool) -> str:
        found.append(secret)
        return ""

    def search(archive: bytes, depth: int) -> Iterator[bool]:
        nonlocal bytes_left, members_left
        for member in packed.members_of(archive):
            members_left -= 1
            stream, inner, is_packed = scrubber.distinctive.stream(note), bytearray(), False
            for number, piece in enumerate(member):
                is_packed |= number == 0 and packed.is_packed(piece)
                inner += piece if is_packed else b""
                if (bytes_left := bytes_left - len(piece)) < 0 or len(inner) > MAX_INNER_BYTES:
                    raise Unsearchable
                stream.feed(piece.decode("latin-1"))
                yield bool(found)
            stream.rest()
            yield bool(found)
            if members_left < 0 or (is_packed and depth == MAX_DEPTH):
                raise Unsearchable
            yield from search(bytes(inner), depth + 1)

    return search(data if scrubber.distinctive else b"", 1)
