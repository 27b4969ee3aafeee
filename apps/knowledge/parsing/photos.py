"""Takes the metadata out of a photo without decoding it.

A photo goes into a PDF byte for byte, with its place and its camera.
"""

import re
import struct

#: Any marker but a restart, which is part of a scan.
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
#: A JPEG's comment and its application data, except JFIF's and Adobe's, which say how to read its colours.
_JPEG_METADATA = {0xFE, *range(0xE1, 0xEE), 0xEF}
#: Both formats end with this marker.
_END = b"\xff\xd9"

#: The boxes of a JPEG 2000 file that say how to read its codestream, which has the pixels.
_NEEDED_BOXES, _CODESTREAM_BOX = (b"jP  ", b"ftyp", b"rreq", b"jp2h", b"jpch", b"jplh"), b"jp2c"
_CODESTREAM, _COMMENT, _TILE_DATA = b"\xff\x4f", b"\xff\x64", b"\xff\x93"
#: A tile's data has no byte over 0x8F after 0xFF, except in the markers of its packets.
_AFTER_TILE_DATA = re.compile(rb"\xff\x91.{4}|(\xff[\x90\xd9])", re.DOTALL)


def bare_jpeg(data: bytes) -> bytes:
    kept, position = [], 0
    while (marker := _JPEG_MARKER.search(data, position)) and marker[0] != _END:
        end = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        kept.append(data[position : marker.start() if marker[0][1] in _JPEG_METADATA else end])
        position = end
    return b"".join([*kept, data[position : marker.end() if marker else None]])


def bare_jpeg_2000(data: bytes) -> bytes:
    if data.startswith(_CODESTREAM):
        return _bare_codestream(data)
    kept, position = [], 0
    while position + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        start = position + 8
        if length == 1:
            length, start = int.from_bytes(data[start : start + 8]), start + 8
        # A length of 0 means the rest of the file.
        position = max(start, position + length) if length else len(data)
        if kind in (*_NEEDED_BOXES, _CODESTREAM_BOX):
            body = _bare_codestream(data[start:position]) if kind == _CODESTREAM_BOX else data[start:position]
            kept += [struct.pack(">I4s", len(body) + 8, kind), body]
    return b"".join(kept)


def _bare_codestream(data: bytes) -> bytes:
    """Comments are overwritten with spaces, since other markers hold lengths that count them."""
    bare, position = bytearray(data), len(_CODESTREAM)
    while (marker := data[position : position + 2]) not in (_END, b""):
        if marker == _TILE_DATA:
            ends = (one.start() for one in _AFTER_TILE_DATA.finditer(data, position) if one[1])
            position = next(ends, len(data))
            continue
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4])
        if marker == _COMMENT:
            bare[position + 6 : end] = b" " * len(data[position + 6 : end])
        position = end
    return bytes(bare[: position + 2])
