"""Unpacks what a file has packed, in small pieces. No I/O."""

import bz2
import gzip
import lzma
import re
import struct
import tarfile
import zipfile
import zlib
from base64 import a85decode
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import IO, Any

from apps.core.limits import MIB

#: How much of one file is unpacked and searched.
MAX_UNPACKED_BYTES, MAX_MEMBERS, MAX_DEPTH = 512 * MIB, 100_000, 4

_PIECE_BYTES = 256 * 1024
_STREAMS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP, _PDF, _PNG = b"PK\x03\x04", b"%PDF-", b"\x89PNG"
#: 7-Zip, RAR, Zstandard and LZ4.
_NOT_UNPACKED = (b"7z\xbc\xaf", b"Rar!\x1a", b"(\xb5/\xfd", b'\x04"M\x18')
_PNG_TEXT = re.compile(rb"zTXt[^\0]{1,79}\0\0|iTXt[^\0]{1,79}\0\x01\0[^\0]{0,99}\0[^\0]{0,999}\0")
#: The dictionary that describes a PDF's stream ends just before it.
_PDF_STREAM, _PDF_DICTIONARY_BYTES = re.compile(rb">>\s*stream\r?\n"), 2000
_PDF_PICTURE = re.compile(rb"/Subtype\s*/Image")
#: What a damaged or encrypted archive raises.
_UNREADABLE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
)


class Unsearchable(Exception):
    """A file cannot be searched to its end."""


def is_packed(start: bytes) -> bool:
    """Whether a file that starts like this may have members."""
    return start.startswith((_ZIP, _PDF, _PNG, *_STREAMS, *_NOT_UNPACKED)) or _is_tar(start)


def _is_tar(start: bytes) -> bool:
    return start[257:262] == b"ustar"


def members_of(data: bytes) -> Iterator[Iterator[bytes]]:
    """Yields the pieces of each member of a ZIP (as Office files are), PDF, PNG, tar, gzip, bzip2 or xz."""
    if data.startswith(_NOT_UNPACKED):
        raise Unsearchable
    for start, open_stream in _STREAMS.items():
        if data.startswith(start):
            yield _pieces_of(partial(open_stream, BytesIO(data)))
    if data.startswith(b"PK"):
        yield from _zip_members(data)
    elif _is_tar(data):
        with suppress(*_UNREADABLE), tarfile.open(fileobj=BytesIO(data), mode="r:") as archive:
            yield from (_pieces_of(partial(archive.extractfile, one)) for one in archive if one.isfile())
    elif data.startswith(_PNG):
        yield from (
            _inflated(memoryview(data)[one.end() :], zlib.MAX_WBITS) for one in _PNG_TEXT.finditer(data)
        )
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


def _pieces_of(open_member: Callable[[], Any]) -> Iterator[bytes]:
    """As much as can be unpacked."""
    with suppress(*_UNREADABLE), open_member() as member:
        while piece := member.read1(_PIECE_BYTES):
            yield piece
