"""Splits code into coloured pieces. It runs in an evaluator process, since some lexers backtrack."""

from collections.abc import Sequence
from functools import cache

from pygments.lexers import find_lexer_class_by_name, get_all_lexers
from pygments.token import Token

#: The length of each piece of a text, with its CSS class or "".
Pieces = list[tuple[int, str]]

_CLASSES = [
    (Token.Comment, "tok-comment"),
    (Token.Literal.String, "tok-string"),
    (Token.Generic.Inserted, "tok-string"),
    (Token.Literal.Number, "tok-number"),
    (Token.Keyword.Constant, "tok-number"),
    (Token.Keyword, "tok-keyword"),
    (Token.Operator.Word, "tok-keyword"),
    (Token.Generic.Deleted, "tok-keyword"),
    *((getattr(Token.Name, kind), "tok-name") for kind in ("Function", "Class", "Builtin", "Tag")),
]


@cache
def languages() -> frozenset[str]:
    return frozenset(alias for _, aliases, _, _ in get_all_lexers(plugins=False) for alias in aliases)


def split_all(blocks: Sequence[tuple[str, str]]) -> list[Pieces]:
    """Takes each block's language and its code."""
    return [_split(language, code) for language, code in blocks]


def _split(language: str, code: str) -> Pieces:
    lexer = find_lexer_class_by_name(language)(stripnl=False, ensurenl=False)
    tokens = list(lexer.get_tokens(code))
    # A few lexers drop or rewrite text.
    if "".join(text for _, text in tokens) != code:
        return [(len(code), "")]
    pieces: Pieces = []
    for kind, text in tokens:
        name = next((name for parent, name in _CLASSES if kind in parent), "")
        joined = pieces.pop()[0] if pieces and pieces[-1][1] == name else 0
        pieces.append((joined + len(text), name))
    return pieces
