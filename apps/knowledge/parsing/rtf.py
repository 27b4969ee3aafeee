"""Rich Text Format, read by anydoc."""

import re
from collections.abc import Iterator

from apps.knowledge.parsing.blocks import Block, Findings
from apps.knowledge.parsing.converted import blocks_of

#: The first alternative passes over a backslash in the text.
_HIDDEN = re.compile(rb"\\\\|\\(v|deleted)(?![a-zA-Z])")
_RAISED_NUMBER = re.compile(rb"(?<!\\)(\\super\b(?:\s*\\[a-z]+-?\d*+){0,30}+\s+)(-?\d+\s*[\\}])")


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    data = data[data.index(b"{") :].rstrip(b"\x00\x1a \t\r\n")
    if not data.endswith(b"}"):
        findings.warnings.append("The file was cut short, so its end may be missing. Save it again.")
    # anydoc reports text that is struck through, which is then left out, but not hidden or deleted text.
    data = _HIDDEN.sub(lambda found: rb"\strike" if found[1] else found[0], data)
    # Otherwise 10 to the 6th would read as 106.
    return blocks_of(_RAISED_NUMBER.sub(rb"\1^\2", data), "rtf")
