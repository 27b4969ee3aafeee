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
#: Servers give the first name for text in the second, and say "ascii" when they do not know.
_MEANT = {"iso8859-1": "cp1252", "euc_kr": "cp949", "shift_jis_2004": "cp932", "ascii": ""}


def decode(data: bytes, warnings: list[str] | None = None, *, declared: str = "") -> str:
    """Returns the text of a file. `declared` is the encoding that a server gave for it.

    An encoding older than Unicode can only be guessed, and a broken character only replaced. Either is added
    to `warnings`. With no `warnings`, either raises `Invalid`.
    """
    known = _MEANT.get(named := lookup_encoding(declared.lower().removeprefix("x-")) or "", named)
    others = [] if warnings is None else [known] if known else _LEGACY
    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=_UNICODE + others,
        no_match_encoding=known or "utf-8",
        prefer_superset=False,
        compat_names=False,
    )
    # It names no encoding for what starts like a binary format, as a text about "ID3" tags does.
    encoding = found["encoding"] or known or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"Line {line} is not valid {encoding.upper()}."
        if warnings is None:
            raise Invalid({"": f"{problem} Save the text as UTF-8."}) from None
        warnings.append(f"{problem} Each broken character was read as \ufffd.")
        text = data.decode(encoding, "replace")
    if encoding.startswith("utf"):
        # UTF-16 with no mark is told by its NULs, and other text may have one too.
        is_guess = encoding.endswith(("-le", "-be")) and not text.isascii()
    else:
        is_guess = found["confidence"] < _CERTAIN
    if is_guess and not known and warnings is not None:
        warnings.append(
            f"It does not say its encoding, and was read as {encoding}. Check its text, and if that is "
            "wrong, save it as UTF-8."
        )
    return text.lstrip("\ufeff")
