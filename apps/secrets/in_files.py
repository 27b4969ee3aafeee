"""Finds secrets in a file's bytes, and inside what it has packed. No I/O."""

import bz2
import gzip
import lzma
import re
import struct
import zipfile
import zlib
from base64 import a85decode
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import IO, Any

from apps.core.limits import MIB
from apps.secrets.scrubber import Scrubber
from apps.secrets.streams import overwritten

#: How much of one file is unpacked and searched.
MAX_UNPACKED_BYTES, MAX_MEMBERS, MAX_DEPTH = 512 * MIB, 100_000, 4
#: An archive inside another has to be held in memory.
MAX_INNER_BYTES = 32 * MIB

#: One search holds the interpreter, so a file is searched in pieces.
_PIECE_BYTES = 256 * 1024
_STREAMS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP, _PDF = b"PK\x03\x04", b"%PDF-"
#: The dictionary that describes a PDF's stream ends just before it.
_PDF_STREAM, _PDF_DICTIONARY_BYTES = re.compile(rb">>\s*stream\r?\n"), 2000
_PDF_PICTURE = re.compile(rb"/Subtype\s*/Image")
#: What a damaged or encrypted archive raises.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError, ValueError)


class Unsearchable(Exception):
    """A file cannot be searched to its end."""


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
    """Searches what a ZIP (as Office files are), PDF, gzip, bzip2 or xz file has compressed.

    Yields whether each small piece has a secret, so that the caller can pause or stop. Raises `Unsearchable`.
    """
    bytes_left, members_left, found = MAX_UNPACKED_BYTES, MAX_MEMBERS, list[str]()

    def note(secret: str, is_continued: bool) -> str:
        found.append(secret)
        return ""

    def search(archive: bytes, depth: int) -> Iterator[bool]:
        nonlocal bytes_left, members_left
        for member in _members_of(archive):
            members_left -= 1
            stream, inner, is_packed = scrubber.distinctive.stream(note), bytearray(), False
            for number, piece in enumerate(member):
                is_packed |= number == 0 and piece.startswith((_ZIP, _PDF, *_STREAMS))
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


def _members_of(data: bytes) -> Iterator[Iterator[bytes]]:
    """Yields each member as its pieces."""
    for start, open_stream in _STREAMS.items():
        if data.startswith(start):
            yield _pieces_of(partial(open_stream, BytesIO(data)))
    if data.startswith(b"PK"):
        yield from _zip_members(data)
    elif _PDF in data[:1024]:
        yield from map(partial(_pdf_stream, data), _PDF_STREAM.finditer(data))


def _zip_members(data: bytes) -> Iterator[Iterator[bytes]]:
    try:
        archive = zipfile.ZipFile(BytesIO(data))
    except _UNREADABLE:
        # A ZIP that has lost its directory can be repaired from its members' own headers.
        for header in re.finditer(re.escape(_ZIP) + rb".{22}(....)", data, re.DOTALL):
            start = header.end() + sum(struct.unpack("<HH", header[1]))
            yield _inflated(memoryview(data)[start:], -zlib.MAX_WBITS)
        return
    for member in archive.infolist():
        # zipfile unpacks the other methods with no bound on their size.
        if (
            member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            and not member.flag_bits & 1
        ):
            raise Unsearchable
        yield _pieces_of(partial(archive.open, member))


def _pdf_stream(data: bytes, start: re.Match[bytes]) -> Iterator[bytes]:
    about = data[max(0, start.start() - _PDF_DICTIONARY_BYTES) : start.start()].rpartition(b" obj")[2]
    if _PDF_PICTURE.search(about):
        return
    body = memoryview(data)[start.end() :]
    if b"/ASCII85Decode" in about:
        # Decoding this is slow, and cannot be paused.
        if (end := data.find(b"~>", start.end())) - start.end() > MIB:
            raise Unsearchable
        with suppress(ValueError):
            body = memoryview(a85decode(data[start.end() : max(end, 0)]))
    yield from _inflated(body, zlib.MAX_WBITS)


def _inflated(data: memoryview, window_bits: int) -> Iterator[bytes]:
    """As much as can be inflated from the start of the data."""
    inflater = zlib.decompressobj(window_bits)
    with suppress(zlib.error):
        # A byte inflates to at most about a thousand.
        for start in range(0, len(data), 1024):
            yield inflater.decompress(data[start : start + 1024])
            if inflater.eof:
                return


def _pieces_of(open_member: Callable[[], IO[bytes]]) -> Iterator[bytes]:
    """As much as can be unpacked."""
    with suppress(*_UNREADABLE), open_member() as member:
        while piece := member.read1(_PIECE_BYTES):  # type: ignore[attr-defined]
            yield piece
