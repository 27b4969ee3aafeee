"""Finds the encoding of a text file. No I/O."""

import codecs
import re
from contextlib import suppress

from apps.knowledge.parsing.blocks import Findings, Unreadable

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (b"\x84\x31\x95\x33", "gb18030"),
]
_COMMON = [
    *(f"cp125{number}" for number in range(8)),
    *("gb18030", "big5", "cp932", "euc-jp", "cp949", "cp874", "koi8-r", "iso-8859-2", "mac-roman"),
    *("cp850", "cp866"),
]
#: Browsers read these names as the larger encodings that took their place.
_SUCCESSORS = {
    **dict.fromkeys(["ascii", "iso8859-1"], "cp1252"),
    **dict.fromkeys(["gb2312", "gbk"], "gb18030"),
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_DECLARED = re.compile(rb"""<(?:meta|\?xml)[^>]+(?:charset|encoding)=["']?([\w-]+)""", re.IGNORECASE)
_WESTERN_ALPHABETS = ["äöüßé", "àâæçéèêëîïôœùûüÿ", "áéíóúüñ", "áàâãçéêíóôõú", "àèéìòù", "åäöæøé"]
_WESTERN_SIGNS = "€£¥§©®™°±µ·½¼²«»¿¡ºª\xa0\u2018\u2019\u201a“”„\u2013—…•\xd7"
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]")
_COLOURS = re.compile("\x1b\\[[0-9;]*m")
_STRAY = re.compile("[\udc80-\udcff]")


def text_in(data: bytes, declared: str, findings: Findings) -> str:
    """Decodes a text file. `declared` is the encoding that a server gave for it."""
    text = _COLOURS.sub("", _decoded(data, declared, findings).lstrip("\ufeff").rstrip("\x00\x1a"))
    if len(_CONTROL.findall(text)) > max(1, len(text) // 50):
        raise Unreadable(
            "The file is damaged, or of no supported type: PDF, DOCX, XLSX, CSV, HTML, Markdown or text."
        )
    return re.sub("\r\n?|[\x85\u2028]", "\n", text.replace("\x00", ""))


def _decoded(data: bytes, declared: str, findings: Findings) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    if wide := _unmarked_utf16(data):
        return data.decode(wide, "replace")
    if data.isascii() and b"\x1b$B" in data:
        return data.decode("iso2022_jp", "replace")
    text = data.decode("utf-8", "surrogateescape")
    strays = len(_STRAY.findall(text))
    # Someone pasted a line from another file into it, or it ends in mid-character.
    if not strays or len(re.findall("[^\x00-\x7f]", text)) - strays > 4 * strays:
        return _STRAY.sub(lambda stray: bytes([ord(stray[0]) & 0xFF]).decode("cp1252", "ignore"), text)
    if not declared and (found := _DECLARED.search(data[:2048])):
        declared = found[1].decode()
    with suppress(LookupError, UnicodeError):
        if not (name := codecs.lookup(declared).name).startswith("utf"):
            return data.decode(_SUCCESSORS.get(name, name))
    lines = [(line, _STRAY.search(line.decode("utf-8", "surrogateescape"))) for line in data.splitlines(True)]
    others = [line for line, is_other in lines if is_other]
    encoding = _guessed(b"".join(others))
    findings.warnings.append(f"It does not say its encoding, and was read as {encoding}. Check its text.")
    # Two files may have been joined. Other encodings only seldom pass for UTF-8.
    is_mixed = len(others) < 0.7 * sum(not line.isascii() for line, _ in lines)
    return "".join(
        line.decode(encoding if is_other or not is_mixed else "utf-8", "replace") for line, is_other in lines
    )


def _unmarked_utf16(data: bytes) -> str:
    """Detects UTF-16 with no BOM by where the zero bytes are. Even Chinese has commas and line ends."""
    sample = data[:65536].rstrip(b"\x00")
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) <= max(3 * min(even, odd), len(sample) // 200, 1):
        return ""
    return "utf-16-be" if even > odd else "utf-16-le"


def _guessed(data: bytes) -> str:
    # A few accents are too little for statistics, which then often prefer a rarer encoding.
    western = data.decode("cp1252", "replace")
    letters = {one.lower() for one in set(western) if not one.isascii() and one not in _WESTERN_SIGNS}
    is_sparse = not re.search("[^\x00-\x7f]{4}", western)
    if is_sparse and any(letters <= set(alphabet) for alphabet in _WESTERN_ALPHABETS):
        return "Windows-1252"
    import chardet

    return chardet.detect(data, include_encodings=_COMMON, prefer_superset=True)["encoding"] or "Windows-1252"
