"""Rewrites CEL so that `map` and `filter` go through an object's keys in sorted order.

The library's own order differs in each process, and it has no option for that. Sorting in a Python function
is no way out, since the binding crashes when it hands over a map that holds an optional. The other macros,
such as `all`, give the same answer in any order.

The library also copies the result so far for each item, which takes 1.6 GB for 10,000 items. So the same two
macros are made to go through a list in slices.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

_MACROS = ("map", "filter")
# These go around what a macro is called on. A list passes through as it is.
# A value is named by mapping a list of one. `cel.bind` would take the item at which an earlier `exists` or
# `all` stopped for its own value.
_BEFORE = "[dyn("
_AFTER = ")].map(it, type(it) == type({}) ? it.map(key, key).sort() : it)[0]"
_SLICE = 250
# These go before the sorting, after it, and after the macro. Adding `[]` refuses what is not a list.
_SLICING = (
    "[",
    f" + []].map(all__, lists.range((size(all__) + {_SLICE - 1}) / {_SLICE}).map(slice__, all__.slice("
    f"slice__ * {_SLICE}, math.least(size(all__), (slice__ + 1) * {_SLICE}))",
    ").flatten())[0]",
)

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


def code_tokens(source: str) -> list[re.Match[str]]:
    return [token for token in _TOKEN.finditer(source) if not token["comment"]]


def with_sorted_keys(source: str, *, in_slices: bool) -> str:
    """`source` must be valid CEL. The result needs the lists extension."""
    tokens = code_tokens(source)
    inserts: dict[int, str] = defaultdict(str)
    opening, middle, closing = _SLICING if in_slices else ("", "", "")
    chains = [_Chain()]
    for index, token in enumerate(tokens):
        chain, text = chains[-1], token[0]
        if text in (")", "]", "}"):
            chains.pop()
            if chains[-1].is_in_macro:
                chains[-1].is_in_macro, chains[-1].last_macro_end = False, index
                inserts[token.end()] += closing
        elif token["operand"] or text in ("(", "[", "{"):
            if chain.start is None:
                chain.start = token.start()
            if text == "(" and index > 2 and tokens[index - 2][0] == "." and tokens[index - 1][0] in _MACROS:
                # A macro's own result is a list already.
                before, after = ("", "") if chain.last_macro_end == index - 3 else (_BEFORE, _AFTER)
                inserts[chain.start] = opening + before + inserts[chain.start]
                inserts[tokens[index - 2].start()] += after + middle
                chain.is_in_macro = True
            if not token["operand"]:
                chains.append(_Chain())
        else:
            chains[-1] = _Chain()
    return "".join(inserts.get(place, "") + character for place, character in enumerate([*source, ""]))
