"""Tells whether a reply's body is text or a file, whatever its Content-Type claims. No I/O."""

import codecs
import re

import chardet
from chardet.pipeline.magic import detect_magic

from apps.core.data.decoding import decode
from apps.core.errors import Invalid

TEXTUAL = re.compile(r"text/|(application|image)/(?![^;]*openxml)[^;]*(json|xml|yaml|javascript)", re.I)

#: These are files even if they are written in ASCII.
_FILE_TYPE = re.compile(r"(image|audio|video|font)/(?![^;]*(xml|mpegurl))|application/(pdf|rtf|zip)", re.I)
_FILE_STARTS = (b"%PDF-", b"{\\rtf")
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
_OWN_CHARSET = re.compile(rb"""<(?:meta|\?xml)[^>]+(?:charset|encoding)=["']?([\w-]+)""", re.IGNORECASE)
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}
#: Servers give the first name for text in the second, which adds characters to it.
_WIDER = {"iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "euc_kr": "cp949"}
#: Names that Python lacks, or takes for less than servers mean.
_ALIASES = {"windows-874": "cp874", "windows-31j": "cp932", "shift_jis": "cp932", "sjis": "cp932"}
#: Text has none of these. It may have escapes, for a terminal's colours or in ISO-2022.
_CONTROL = re.compile(r"[\x00-\x08\x10-\x1a\x1c-\x1f]")
_HEAD_BYTES = 4096


def plain_text_in(data: bytes, content_type: str) -> str | None:
    """The quick test for the usual body, which is UTF-8. After None, ask `text_in`."""
    head = data[:_HEAD_BYTES]
    if _charset_of(head, content_type) not in ("", "utf-8") or _is_written_as_a_file(head, content_type):
        return None
    return None if _CONTROL.search(head.decode("latin-1")) else _strictly(data, "utf-8")


def text_in(data: bytes, content_type: str) -> str | None:
    """The body's text, or None if it is a file."""
    head, is_textual = data[:_HEAD_BYTES], bool(TEXTUAL.match(content_type))
    if _is_written_as_a_file(head, content_type) or type_by_signature(data):
        return None
    charset = _charset_of(head, content_type)
    text = _strictly(data, _WIDER.get(charset, ""), charset) if charset else None
    if text is not None and not _is_binary(text):
        return text
    if _is_binary(head.decode("latin-1")):
        wide = chardet.detect(head)["encoding"] or ""
        text = _strictly(data, wide) if wide.lower().startswith(("utf-16", "utf-32")) else None
        if text is not None and not _is_binary(text):
            return text
        return _strictly(data, "utf-8") if is_textual else None
    if (text := _strictly(data, "utf-8")) is not None or not is_textual:
        return text
    text = data.decode("utf-8", "replace")
    if 2 * text.count("\ufffd") < len(text) - len(text.encode("ascii", "ignore")):
        # It is UTF-8 with a flaw, such as a character that was cut in half.
        return text
    try:
        return decode(data, [], declared=charset)
    except Invalid:
        return None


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


def _charset_of(head: bytes, content_type: str) -> str:
    """Python's name for the charset that a byte order mark, the header or the markup declares, or ""."""
    for name, marks in _MARKS.items():
        if head.startswith(marks):
            return name
    if stated := _CHARSET.search(content_type):
        name = stated[1]
    elif re.search("html|xml", content_type) and (own := _OWN_CHARSET.search(head[:1024])):
        # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
        name = "" if b"16" in own[1] else own[1].decode()
    else:
        return ""
    try:
        name = name.lower().removeprefix("x-")
        return codecs.lookup(_ALIASES.get(name, name)).name
    except LookupError:
        return ""


def _strictly(data: bytes, *charsets: str) -> str | None:
    for charset in charsets:
        try:
            return data.decode(charset).removeprefix("\ufeff")
        except (LookupError, UnicodeError):
            continue
    return None
