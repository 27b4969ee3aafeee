"""Chooses a file's reader by its content, and by its name only if the content is ambiguous."""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import PurePosixPath

from apps.core.data.decoding import decode
from apps.core.errors import Invalid
from apps.knowledge.parsing import delimited, signatures
from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, paragraphs_of
from apps.knowledge.parsing.encoded import without_encoded_data

SUPPORTED = (
    "PDF, Word, Excel, PowerPoint, OpenDocument, RTF, EPUB, mail (EML or MSG), notebooks, CSV, HTML, "
    "Markdown or text"
)

#: Each format's reader, and its extensions. Text formats have no reader of their own.
_KINDS = {
    "pdf": ("pdf", "pdf"),
    "docx": ("docx", "docx docm dotx dotm"),
    "doc": ("converted", "doc"),
    "xlsx": ("xlsx", "xlsx xlsm xltx xltm"),
    "xlsb": ("converted", "xlsb"),
    "xls": ("xls", "xls xlt"),
    "pptx": ("pptx", "pptx pptm ppsx ppsm potx potm"),
    "ppt": ("converted", "ppt pps"),
    "odt": ("opendocument", "odt ott fodt"),
    "ods": ("opendocument", "ods ots fods"),
    "odp": ("opendocument", "odp otp fodp"),
    "rtf": ("rtf", "rtf"),
    "epub": ("epub", "epub"),
    "eml": ("mail", "eml mbox mht mhtml"),
    "msg": ("outlook", "msg"),
    "ipynb": ("notebook", "ipynb"),
    "csv": ("", "csv tsv"),
    "html": ("", "html htm xhtml"),
    "markdown": ("", "md markdown"),
    "text": ("", "txt text"),
}
#: By extension.
FORMATS = {f".{one}": kind for kind, (_, extensions) in _KINDS.items() for one in extensions.split()}

_MEDIA_TYPES = {"text/html": "html", "text/markdown": "markdown", "text/csv": "csv", "message/rfc822": "eml"}
_WHOLE_PAGE = re.compile(r"\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*+<(!doctype\s+html|html)\b", re.I | re.S)
_FRAGMENT = re.compile(r"\s*<(head|body|table|div|p|h[1-6]|meta|style)\b", re.IGNORECASE)
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]")
_COLOURS = re.compile("\x1b\\[[0-9;]*m")
_MIME_HEADERS = re.compile(r"(?mi)^content-(type: multipart/|transfer-encoding: (base64|quoted-printable))")
_MAX_WARNINGS = 20


def blocks_in(data: bytes, name: str, content_type: str, findings: Findings) -> Iterator[Block]:
    """Yields a file's text, and notes its format and what is left out in `findings`."""
    media_type, _, parameters = content_type.lower().partition(";")
    named = _MEDIA_TYPES.get(media_type.strip()) or FORMATS.get(PurePosixPath(name.lower()).suffix, "")
    charset = parameters.partition("charset=")[2].strip(' "')
    yield from without_encoded_data(_blocks(data, named, charset, findings), findings)
    warnings = list(dict.fromkeys(findings.warnings))
    if (more := len(warnings) - _MAX_WARNINGS) > 1:
        warnings[_MAX_WARNINGS:] = [f"There are {more:,} more warnings."]
    findings.warnings[:] = warnings


def _blocks(data: bytes, named: str, charset: str, findings: Findings) -> Iterator[Block]:
    findings.format = signatures.format_of(data, named)
    if not findings.format:
        text = text_in(data, charset, findings)
        # A mail, for one, may have been saved as UTF-16.
        data = text.encode(errors="replace")
        findings.format = signatures.format_of(data, named)
        if not findings.format:
            return _text_blocks(text, named, findings)
    # Each reader's library takes a while to load.
    blocks: Iterator[Block] = import_module(f"{__package__}.{_KINDS[findings.format][0]}").read(
        data, findings
    )
    return blocks


def _text_blocks(text: str, named: str, findings: Findings) -> Iterator[Block]:
    if not text.strip():
        raise Unreadable("The file is empty. Check that it was saved, and upload it again.")
    findings.format = _text_format(text, named)
    if findings.format == "text" and _MIME_HEADERS.search(text[:4000]) and "MIME-Version:" in text[:4000]:
        raise Unreadable("This is a mail with other text before its headers. Save the mail itself as EML.")
    if named and _KINDS[named][0]:
        findings.warnings.append(
            f"It is named as {named.upper()}, but holds {findings.format}. Check its text."
        )
    if findings.format == "csv":
        return delimited.read(text)
    if findings.format == "text":
        return paragraphs_of(text)
    from apps.knowledge.parsing import markup

    return markup.read(text if findings.format == "html" else markup.html_of(text))


def text_in(data: bytes, declared: str, findings: Findings) -> str:
    not_text = Unreadable(f"The file is damaged, or of no supported type: {SUPPORTED}.")
    try:
        text = _COLOURS.sub("", decode(data, findings.warnings, declared=declared).rstrip("\x00\x1a"))
    except Invalid:
        raise not_text from None
    if len(_CONTROL.findall(text)) > max(1, len(text) // 50):
        raise not_text
    return re.sub("\r\n?|[\x85\u2028]", "\n", text.replace("\x00", ""))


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
