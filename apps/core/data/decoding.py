"""Turns the bytes of a file into text. No I/O."""

import chardet
from chardet.registry import lookup_encoding

from apps.core.errors import Invalid

_UNICODE = [
    "ascii",
    "utf-8",
    "utf-8-sig",
    *(f"utf-{bits}{end}" for bits in (16, 32) for end in ("", "-le", "-be")),
]
#: With every encoding to choose from, a short text is often taken for a rare one, or for UTF-7.
_LEGACY = [
    *(f"cp125{number}" for number in range(8)),
    *("gb18030", "big5", "cp932", "euc-jp", "iso2022_jp_2", "cp949", "cp874", "koi8-r", "iso-8859-2"),
    *("mac-roman", "cp850", "cp866"),
]
_CERTAIN = 0.95


def decode(data: bytes, warnings: list[str] | None = None, *, declared: str = "") -> str:
    """Returns the text of a file, or raises `Invalid`.

    An encoding older than Unicode can only be guessed, so it is accepted only if there are `warnings` to
    add that to. `declared` is the encoding that a server gave for the file.
    """
    # Servers say Latin-1 for Windows-1252, which adds the euro and curly quotes to it.
    known = {"iso8859-1": "cp1252"}.get(named := lookup_encoding(declared) or "", named)
    legacy = [] if warnings is None else [known] if known and known not in _UNICODE else _LEGACY
    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=_UNICODE + legacy,
        no_match_encoding="utf-8",
        prefer_superset=False,
        compat_names=False,
    )
    # It names no encoding for what starts like a binary format, as a text about "ID3" tags does.
    encoding = found["encoding"] or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid({"": f"Line {line} is not valid {encoding.upper()}. Save the text as UTF-8."}) from None
    is_guess = legacy is _LEGACY and found["confidence"] < _CERTAIN and not encoding.startswith("utf")
    if is_guess and warnings is not None:
        warnings.append(f"It does not say its encoding, and was read as {encoding}. Check its text.")
    return text.lstrip("\ufeff")
