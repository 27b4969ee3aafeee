"""Detects a file's format from its content, and from its name only if the content is ambiguous."""

import re
import zipfile
from collections.abc import Iterator
from importlib import import_module
from io import BytesIO
from pathlib import PurePosixPath

from apps.core.data.decoding import decode
from apps.core.errors import Invalid
from apps.knowledge.parsing import delimited
from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, damaged, protected

#: By extension.
FORMATS = {
    ".pdf": "pdf",
    ".docx": "docx",
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    **dict.fromkeys([".md", ".markdown"], "markdown"),
    **dict.fromkeys([".txt", ".text"], "text"),
}

_MEDIA_TYPES = {"text/html": "html", "text/markdown": "markdown", "text/csv": "csv"}
_PICTURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\x00", b"MM\x00*")
_WHOLE_PAGE = re.compile(r"\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*+<(!doctype\s+html|html)\b", re.I | re.S)
_FRAGMENT = re.compile(r"\s*<(head|body|table|div|p|h[1-6]|meta|style)\b", re.IGNORECASE)
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]")
_COLOURS = re.compile("\x1b\\[[0-9;]*m")


def blocks_in(data: bytes, name: str, content_type: str, findings: Findings) -> Iterator[Block]:
    media_type, _, parameters = content_type.lower().partition(";")
    named = _MEDIA_TYPES.get(media_type.strip()) or FORMATS.get(PurePosixPath(name.lower()).suffix, "")
    if binary := _binary_format(data, named):
        findings.format = binary
        # Each reader's library takes a while to load.
        yield from import_module(f"{__package__}.{binary}").read(data, findings)
        return
    text = _text_in(data, parameters.partition("charset=")[2].strip(' "'), findings)
    if not text.strip():
        raise Unreadable("The file is empty. Check that it was saved, and upload it again.")
    if re.search(r"(?mi)^content-type: multipart/", text[:2000]) and re.search(
        r"(?mi)^mime-version:", text[:2000]
    ):
        raise Unreadable("This is a mail or a web archive, which is not supported. Save it as HTML or PDF.")
    findings.format = _text_format(text, named)
    if named in ("pdf", "docx", "xlsx"):
        findings.warnings.append(
            f"It is named as {named.upper()}, but holds {findings.format}. Check its text."
        )
    if findings.format == "csv":
        yield from delimited.read(text)
    elif findings.format == "text":
        yield from map(Block, re.split(r"\n\s*\n|\f", text))
    else:
        from apps.knowledge.parsing import markup

        yield from markup.read(text if findings.format == "html" else markup.html_of(text))


def _text_in(data: bytes, declared: str, findings: Findings) -> str:
    not_text = Unreadable(
        "The file is damaged, or of no supported type: PDF, DOCX, XLSX, CSV, HTML, Markdown or text."
    )
    try:
        text = _COLOURS.sub("", decode(data, findings.warnings, declared=declared).rstrip("\x00\x1a"))
    except Invalid:
        raise not_text from None
    if len(_CONTROL.findall(text)) > max(1, len(text) // 50):
        raise not_text
    return re.sub("\r\n?|[\x85\u2028]", "\n", text.replace("\x00", ""))


def _binary_format(data: bytes, named: str) -> str:
    if data.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"%PDF-") or (
        named == "pdf" and b"%PDF-" in data[:1024]
    ):
        return "pdf"
    if data.startswith(b"PK\x03\x04"):
        return _zipped_format(data)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise protected("document")
        raise Unreadable("This is an old Office format, which is not supported. Save it as DOCX or XLSX.")
    if data.startswith(b"{\\rtf"):
        raise Unreadable("This is RTF, which is not supported. Save it as DOCX.")
    if data.startswith(_PICTURES):
        raise Unreadable("This is a picture, which is not supported. Save a scan as a PDF.")
    return ""


def _zipped_format(data: bytes) -> str:
    try:
        names = zipfile.ZipFile(BytesIO(data)).namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise damaged("document") from None
    for kind, part in {"docx": r"word/document\d*\.xml", "xlsx": r"xl/workbook\.xml"}.items():
        if any(re.fullmatch(part, name) for name in names):
            return kind
    raise Unreadable(
        "This type of file is not supported. Save it as PDF, DOCX or XLSX, or unpack it if it is an archive."
    )


def _text_format(text: str, named: str) -> str:
    if _WHOLE_PAGE.match(text):
        return "html"
    if named in ("csv", "html", "markdown"):
        return named
    if _FRAGMENT.match(text):
        return "html"
    if named != "text" and re.search(r"^#{1,6} \S", text, re.MULTILINE):
        return "markdown"
    return "csv" if delimited.is_a_table(text) else "text"
