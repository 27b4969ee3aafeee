"""Removes secrets' values from what a far side sends back, in the encodings that servers echo them in."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

SCRUBBED = "[secret]"

# Shorter pieces of base64 would match ordinary text.
_SHORTEST_PIECE = 8


class Scrubber:
    def __init__(self, values: Iterable[str]) -> None:
        # Longest first, so that a secret which contains another goes whole.
        self._forms = sorted({form for value in values for form in _forms_of(value)}, key=len, reverse=True)

    def text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, SCRUBBED)
        return text

    def value(self, value: Any) -> Any:
        if not self._forms or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        # A secret made of digits can come back as a number.
        scrubbed = self.text(text := str(value))
        return value if scrubbed == text else scrubbed

    def split(self, text: str) -> tuple[str, str]:
        """For a stream: the scrubbed part to pass on, and a tail that may be a secret's start."""
        cut = min((_unfinished(form, text) for form in self._forms), default=len(text))
        # Never cut through a whole secret.
        while (start := self._straddling(text, cut)) is not None:
            cut = start
        return self.text(text[:cut]), text[cut:]

    def _straddling(self, text: str, cut: int) -> int | None:
        starts = (text.find(form, max(0, cut - len(form) + 1), cut + len(form) - 1) for form in self._forms)
        return next((start for start in starts if 0 <= start < cut), None)


def _unfinished(form: str, text: str) -> int:
    start = max(0, len(text) - len(form) + 1)
    while (start := text.find(form[0], start)) != -1:
        if form.startswith(text[start:]):
            return start
        start += 1
    return len(text)


def _forms_of(value: str) -> Iterator[str]:
    escaped = json.dumps(value)[1:-1]
    yield from (
        value,
        escaped,
        escaped.replace("/", "\\/"),
        html.escape(value),
        html.escape(value, quote=False),
    )
    for encoded in (quote(value, safe=""), quote(value), quote_plus(value)):
        yield encoded
        yield re.sub("%[0-9A-F]{2}", lambda match: match[0].lower(), encoded)
    data = value.encode()
    yield from (data.hex(), data.hex().upper())
    # Inside a longer base64 text the value may start at any of three offsets. Its first and last
    # characters then depend on its neighbours, and the ones between do not.
    for offset in range(3):
        whole = base64.b64encode(bytes(offset) + data).decode()
        piece = whole[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]
        if len(piece) >= _SHORTEST_PIECE or not offset:
            yield from (piece, piece.replace("+", "-").replace("/", "_"))
