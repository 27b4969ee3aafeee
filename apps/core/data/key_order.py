"""Rewrites CEL so that `map` and `filter` go through an object's keys in sorted order.

The library's own order differs in each process, and it has no option for that. Sorting in a Python function
is no way out, since the binding crashes when it hands over a map that holds an optional. The other macros,
such as `all`, give the same answer in any order.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

_MACROS = ("map", "filter")
# These go around what a macro is called on. A list passes through as it is.
_BEFORE = "cel.bind(it, dyn("
_AFTER = "), type(it) == type({}) ? it.map(key, key).sort() : it)"

_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*)
    | (?P<operand>
        (?:[bB]?[rR]|[rR][bB])(?P<raw>"{3}|'{3}|["']).*?(?P=raw)
        | [bB]?(?P<quote>"{3}|'{3}|["'])(?:\\.|[^\\])*?(?P=quote)
        | `[^`]*`
        | (?!in\b)\w+
        | \.(?:\s*\?)?
    )
    | in | \S""",
    re.VERBOSE | re.DOTALL,
)


@dataclass
class _Chain:
    """An operand with the fields, indexes and calls that follow it, such as `a.b[0].c(d)`."""

    start: int | None = None
    is_in_macro: bool = False
    #: The index of the token that closed its last call of a macro.
    last_macro_end: int | None = None


def with_sorted_keys(source: str) -> str:
    """`source` must be valid CEL. The result needs the bindings and lists extensions."""
    tokens = [token for token in _TOKEN.finditer(source) if not token["comment"]]
    inserts: dict[int, str] = defaultdict(str)
    chains = [_Chain()]
    for index, token in enumerate(tokens):
        chain, text = chains[-1], token[0]
        if text in (")", "]", "}"):
            chains.pop()
            if chains[-1].is_in_macro:
                chains[-1].is_in_macro, chains[-1].last_macro_end = False, index
        elif token["operand"] or text in ("(", "[", "{"):
            if chain.start is None:
                chain.start = token.start()
            if text == "(" and index > 2 and tokens[index - 2][0] == "." and tokens[index - 1][0] in _MACROS:
                # A macro's own result is a list already.
                if chain.last_macro_end != index - 3:
                    inserts[chain.start] += _BEFORE
                    inserts[tokens[index - 2].start()] += _AFTER
                chain.is_in_macro = True
            if not token["operand"]:
                chains.append(_Chain())
        else:
            chains[-1] = _Chain()
    return "".join(inserts.get(place, "") + character for place, character in enumerate(source))
