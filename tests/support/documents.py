"""Makes small documents, and reads them as the parser process does."""

import zipfile
from io import BytesIO
from pathlib import Path

from apps.knowledge.parsing.blocks import Findings
from apps.knowledge.parsing.chunker import pieces_of
from apps.knowledge.parsing.formats import blocks_in

SAMPLES = Path(__file__).parent.parent / "knowledge" / "samples"


def parse(data, name="file", findings=None):
    data = data.encode() if isinstance(data, str) else data
    return list(pieces_of(blocks_in(data, name, "", findings or Findings())))


def text_of(data, name="file", findings=None):
    return "".join(piece.text for piece in parse(data, name, findings)).strip()


def sample(name):
    return (SAMPLES / name).read_bytes()


def saved(document):
    document.save(file := BytesIO())
    return file.getvalue()


def archive_of(parts):
    with zipfile.ZipFile(file := BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def parts_in(data):
    with zipfile.ZipFile(BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edited(data, *changes):
    """The archive with each (old, new) replaced, in the names of its parts and in the parts."""
    parts = parts_in(data)
    for old, new in changes:
        before = parts
        parts = {
            name.replace(old, new): content.replace(old.encode(), new.encode())
            for name, content in parts.items()
        }
        assert parts != before, old
    return archive_of(parts)


def without(data, part):
    parts = parts_in(data)
    del parts[part]
    return archive_of(parts)


def flat_opendocument(kind, body):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    return (
        f'<?xml version="1.0"?>\n<office:document {spaces} '
        f'office:mimetype="application/vnd.oasis.opendocument.{kind}">'
        f"<office:body><office:{kind}>{body}</office:{kind}></office:body></office:document>"
    )


def compound_file(stream):
    """An OLE container whose one document stream has this name."""
    old, name = "Workbook".encode("utf-16-le").ljust(64, b"\0") + b"\x12", f"{stream}\0".encode("utf-16-le")
    return sample("workbook.xls").replace(old, name.ljust(64, b"\0") + bytes([len(name)]))
