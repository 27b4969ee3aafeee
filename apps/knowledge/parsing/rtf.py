"""Rich Text Format, read by anydoc."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from apps.knowledge.parsing.blocks import Block, Findings
from apps.knowledge.parsing.converted import blocks_of
from apps.knowledge.parsing.typography import in_symbol_font

#: The first alternative passes over a backslash in the text.
_HIDDEN = re.compile(rb"\\\\|\\(v|deleted)(?![a-zA-Z])")
#: Hidden text whose format goes on to say that it is not struck through.
_HIDDEN_AND_UNSTRUCK = re.compile(
    rb"(?<!\\)(\\(?:v|deleted)1?\b(?:\s*\\(?!v0|deleted0|plain)[a-z]+-?\d*+){0,30}?\s*\\strike)0"
)
_RAISED_NUMBER = re.compile(rb"(?<!\\)(\\super\b(?:\s*\\[a-z]+-?\d*+){0,30}+\s+)(-?\d+\s*[\\}])")
_SYMBOL_FONT = re.compile(rb"\\f(\d++)(?:\\[a-z]+\d*+ ?|\{[^{}]*\}){0,10}+Symbol ?[;{]")
#: The text of a run in one of these fonts.
_SYMBOL_RUN = (
    rb"(\\f(?:%b)(?!\d)(?:\s*\\(?!f\d|u-?\d|plain)[a-z]+-?\d*+){0,30}+\s?)"
    rb"((?:\\'[0-9a-f]{2}|[^\\{};])++)(?!;)"
)
#: Word writes an inserted symbol as a field with no result.
_SYMBOL_FIELD = re.compile(
    rb'\{\\field\{\\\*\\fldinst SYMBOL (\d{2,3}) \\\\f "Symbol"[^{}]*\}\{\\fldrslt[^{}]*\}\}'
)


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    data = data[data.index(b"{") :].rstrip(b"\x00\x1a \t\r\n")
    if not data.endswith(b"}"):
        findings.warnings.append("The file was cut short, so its end may be missing. Save it again.")
    # A script that fills in a template writes UTF-8, which would be read in the file's code page.
    if not data.isascii() and rb"\bin" not in data:
        with suppress(UnicodeDecodeError):
            data = re.sub(r"[^\0-\x7f]+", lambda found: _escaped(found[0]), data.decode()).encode()
    # anydoc reports text that is struck through, which is then left out, but not hidden or deleted text.
    data = _HIDDEN_AND_UNSTRUCK.sub(rb"\1", data)
    data = _HIDDEN.sub(lambda found: rb"\strike" if found[1] else found[0], data)
    if fonts := _SYMBOL_FONT.findall(data)[:10]:
        data = _SYMBOL_FIELD.sub(lambda found: _symbols(bytes([int(found[1]) % 256])), data)
        data = re.sub(_SYMBOL_RUN % b"|".join(fonts), lambda found: found[1] + _symbols(found[2]), data)
    # Otherwise 10 to the 6th would read as 106.
    return blocks_of(_RAISED_NUMBER.sub(rb"\1^\2", data), "rtf")


def _symbols(run: bytes) -> bytes:
    """Returns a run of the Symbol font as the Unicode characters that it shows."""
    codes = re.findall(rb"\\'(..)|([^\r\n])", run)
    text = in_symbol_font("".join(chr(int(code, 16) if code else plain[0]) for code, plain in codes))
    return _escaped(text).encode()


def _escaped(text: str) -> str:
    units = struct.iter_unpack("<h", text.encode("utf-16-le"))
    return "{\\uc0" + "".join(f"\\u{unit} " for (unit,) in units) + "}"
