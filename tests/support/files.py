"""Small real files, to attach to runs."""

import os
import struct
import zipfile
import zlib
from base64 import b64encode
from io import BytesIO


def png(width=8, height=8, rows=None):
    """A red picture, unless `rows` gives each row's RGB bytes."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixels = b"".join(b"\0" + row for row in rows or [b"\xff\0\0" * width] * height)
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    parts = [(b"IHDR", header), (b"IDAT", zlib.compress(pixels, 1)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts)


def pages_of(data):
    """The text of each page of a PDF."""
    import pypdfium2

    return [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(data)]


def zipped(**members):
    with zipfile.ZipFile(file := BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def attachment(name="shot.png", media_type="image/png", data=None):
    data = png() if data is None else data.encode() if isinstance(data, str) else data
    return {"name": name, "media_type": media_type, "content_base64": b64encode(data).decode()}


def noise(side=300):
    """A picture that does not compress. It has three bytes for each pixel."""
    return png(side, side, [os.urandom(3 * side) for _ in range(side)])
