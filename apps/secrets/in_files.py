"""Finds secrets in a file's bytes, and inside what it has packed. No I/O."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import islice
from typing import IO, Any

from apps.core.limits import MIB
from apps.secrets.scrubber import Scrubber
from apps.secrets.streams import overwritten

#: How much of one file is unpacked and searched.
MAX_UNPACKED_BYTES, MAX_MEMBERS, MAX_DEPTH = 64 * MIB, 10_000, 3

#: One search holds the interpreter, so a file is searched in pieces.
_PIECE_BYTES = 256 * 1024
_STREAMS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
#: What a damaged or encrypted archive raises.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError, ValueError)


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


def is_packed_in(data: bytes, scrubber: Scrubber) -> bool:
    """Whether a secret is inside a ZIP (as Office files are), gzip, bzip2 or xz file."""
    if not scrubber.distinctive:
        return False
    archives, bytes_left, members_left = [(data, 1)], MAX_UNPACKED_BYTES, MAX_MEMBERS
    while archives:
        archive, depth = archives.pop()
        for open_member in islice(_members_of(archive), members_left):
            member = _start_of(open_member, bytes_left)
            if overwrite(member, scrubber) != member:
                return True
            bytes_left, members_left = bytes_left - len(member), members_left - 1
            archives += [(member, depth + 1)] if depth < MAX_DEPTH else []
    return False


def _members_of(data: bytes) -> Iterator[Callable[[], IO[bytes]]]:
    for start, open_stream in _STREAMS.items():
        if data.startswith(start):
            yield partial(open_stream, BytesIO(data))
    if data.startswith(b"PK"):
        with suppress(*_UNREADABLE), zipfile.ZipFile(BytesIO(data)) as archive:
            # zipfile unpacks the other methods with no bound on their size.
            usual = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            yield from (
                partial(archive.open, one) for one in archive.infolist() if one.compress_type in usual
            )


def _start_of(open_member: Callable[[], IO[bytes]], most: int) -> bytes:
    """As much as can be unpacked, up to about `most` bytes."""
    data = bytearray()
    with suppress(*_UNREADABLE), open_member() as member:
        while len(data) < most and (piece := member.read1(_PIECE_BYTES)):  # type: ignore[attr-defined]
            data += piece
    return bytes(data)
