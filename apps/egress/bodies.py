"""Tells whether a reply's body is text or a file, whatever its Content-Type claims. No I/O."""

import re

from chardet.pipeline.magic import detect_magic

from apps.core.data.decoding import decode
from apps.core.errors import Invalid

TEXTUAL = re.compile(
    r"text/|(application|image)/(?![^;]*openxml)[^;]*(json|xml|yaml|javascript|csv|urlencoded)", re.I
)

#: These are files even if they are written in ASCII.
_FILE_TYPE = re.compile(r"(image|audio|video|font)/(?![^;]*(xml|mpegurl))|application/(pdf|rtf|zip)", re.I)
_FILE_STARTS = (b"%PDF-", b"{\\rtf")
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
#: Text has none of these. It may have escapes, for a terminal's colours or in ISO-2022.
_CONTROL = re.compile(r"[\x00-\x08\x10-\x1a\x1c-\x1f]")
_HEAD_BYTES = 4096


def plain_text_in(data: bytes, content_type: str) -> str | None:
    """The quick test for the usual body, which is UTF-8. After None, ask `text_in`."""
    head = data[:_HEAD_BYTES]
    if _charset_of(content_type) not in ("", "utf-8") or _is_written_as_a_file(head, content_type):
        return None
    try:
        return None if _CONTROL.search(head.decode("latin-1")) else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None


def text_in(data: bytes, content_type: str) -> str | None:
    """The body's text, or None if it is a file."""
    head, charset = data[:_HEAD_BYTES], _charset_of(content_type)
    is_called_text = bool(charset or TEXTUAL.match(content_type)) or (
        not content_type and _is_ascii_mostly(head)
    )
    is_plain = is_called_text and head[:1].isascii() and _has_few_controls(head)
    if _is_written_as_a_file(head, content_type) or (not is_plain and type_by_signature(data)):
        return None
    # A result cannot warn that its encoding was guessed. Only XML and HTML name theirs inside.
    declared = charset or ("" if head.lstrip().startswith(b"<") else "utf-8")
    doubts: list[str] = []
    try:
        text = decode(data, doubts if is_called_text else None, declared=declared)
    except Invalid:
        return None
    if doubts and not is_plain and _is_binary(head.decode("latin-1")):
        return None
    return None if _is_binary(text) and not is_called_text else text


def type_by_signature(data: bytes) -> str:
    """The media type of a binary format that the first bytes name, or ""."""
    start = data[:_HEAD_BYTES].decode("latin-1")
    # Some signatures are plain letters, with which a text can start too: "BM", "ID3".
    if start[:1].isascii() and not (_CONTROL.search(start) or start.startswith("%PDF-")):
        return ""
    found = detect_magic(data)
    return (found and found.mime_type) or ""


def _is_written_as_a_file(head: bytes, content_type: str) -> bool:
    could_be_json = head.lstrip()[:1] in (b"", b"{", b"[")
    return head.startswith(_FILE_STARTS) or bool(_FILE_TYPE.match(content_type) and not could_be_json)


def _is_binary(text: str) -> bool:
    start = text[:_HEAD_BYTES]
    return len(_CONTROL.findall(start)) * 100 > len(start)


def _has_few_controls(head: bytes) -> bool:
    return len(_CONTROL.findall(head.decode("latin-1"))) <= min(2, len(head) // 8)


def _is_ascii_mostly(head: bytes) -> bool:
    return _has_few_controls(head) and sum(byte > 127 for byte in head) * 10 <= len(head)


def _charset_of(content_type: str) -> str:
    """The charset that a Content-Type names or, as JSON does, implies."""
    if stated := _CHARSET.search(content_type):
        return stated[1].lower()
    return "utf-8" if "json" in content_type.lower() else ""
