"""Highlights the code blocks of an answer, in bounded time. What would take longer stays plain."""

import time
from collections.abc import Sequence
from contextvars import ContextVar

from django.utils.html import escape

from apps.console import code_tokens
from apps.console.code_tokens import Pieces
from apps.core.bounded import work
from apps.core.bounded.evaluators import TooCostly
from apps.core.data.canonical import digest
from apps.core.http import request_context
from apps.core.scope import workspace_id_if_any

#: Once a page has waited this long for evaluators, its other answers are not highlighted.
SECONDS_FOR_A_PAGE = 2
MOST_REMEMBERED_PIECES = 200_000

#: A request's id, and how long it has waited.
_waited = ContextVar("waited_for_highlighting", default=("", 0.0))
#: By a digest of the blocks. It holds lengths and classes, and none of the text.
_remembered: dict[str, list[Pieces]] = {}
_remembered_pieces = 0


def as_html(blocks: Sequence[tuple[str, str]]) -> list[str]:
    """Takes each block's language and its code, and returns the code as HTML."""
    known = [block for block in blocks if block[0] in code_tokens.languages()]
    pieces = dict(zip(known, _pieces_of(known), strict=False)) if known else {}
    return [_marked(block[1], pieces.get(block, [(len(block[1]), "")])) for block in blocks]


def _pieces_of(blocks: list[tuple[str, str]]) -> list[Pieces]:
    key = digest([workspace_id_if_any(), [list(block) for block in blocks]])
    if (found := _remembered.get(key)) is not None:
        return found
    request_id, began = request_context.request_id.get(), time.monotonic()
    seconds = _waited.get()[1] if request_id and _waited.get()[0] == request_id else 0
    if seconds >= SECONDS_FOR_A_PAGE:
        return []
    try:
        found = work.in_an_evaluator(code_tokens.split_all, blocks)
    except (TooCostly, RuntimeError):
        found = []
    _waited.set((request_id, seconds + time.monotonic() - began))
    _remember(key, found)
    return found


def _remember(key: str, found: list[Pieces]) -> None:
    global _remembered_pieces
    if _remembered_pieces > MOST_REMEMBERED_PIECES:
        _remembered.clear()
        _remembered_pieces = 0
    _remembered[key] = found
    _remembered_pieces += 1 + sum(map(len, found))


def _marked(code: str, pieces: Pieces) -> str:
    html, start = [], 0
    for length, name in pieces:
        text = escape(code[start : start + length])
        html.append(f'<span class="{name}">{text}</span>' if name else text)
        start += length
    return "".join(html)
