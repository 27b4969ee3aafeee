"""Takes encoded data out of text: `data:` addresses, and long runs of base64. No I/O."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

from apps.knowledge.parsing.blocks import Block, Findings

WARNING = "Encoded data (base64), such as a picture inside the text, is left out."

_LETTERS = "[A-Za-z0-9+/]"
#: Base64 is one long line, or lines of 60 letters or more. In JSON a line ends with a backslash and an n.
_BASE64 = rf"(?:{_LETTERS}{{60,}}+(?:\s|\\[rn/])*+)++(?:{_LETTERS}*+={{1,2}})?"
_ENCODED = re.compile(
    rf"(?P<address>data:[\w.+/-]{{0,80}}(?:;[\w.=-]{{1,40}}){{0,3}};base64,(?:{_BASE64}|[\w+/=%]++)"
    r"|data:image/[\w.+;=-]{1,60},%[^\s\"')]++)"
    rf"|(?<!{_LETTERS}){_BASE64}"
)
#: A shorter run may be a key or a checksum that someone looks for.
_SHORTEST_RUN = 400


def without_encoded_data(blocks: Iterable[Block], findings: Findings) -> Iterator[Block]:
    def kept(found: re.Match[str]) -> str:
        # Checksums and gene sequences have only one case, or no digits.
        is_base64 = len(found[0]) >= _SHORTEST_RUN and all(
            re.search(kind, found[0]) for kind in ("[g-z]", "[G-Z]", "[0-9]")
        )
        if not (found["address"] or is_base64):
            return found[0]
        if WARNING not in findings.warnings:
            findings.warnings.append(WARNING)
        return " "

    # Every row of a table has the same header.
    header = lru_cache(1)(partial(_ENCODED.sub, kept))
    for block in blocks:
        text, columns = _ENCODED.sub(kept, block.text), header(block.columns)
        is_unchanged = (text, columns) == (block.text, block.columns)
        yield block if is_unchanged else replace(block, text=text, columns=columns)
