"""Removes secrets' values from what an upstream sends back, in the encodings that servers echo them in."""

import asyncio
import base64
import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from html.entities import html5
from typing import Any

import regex

SCRUBBED = "[secret]"

_PLAIN = re.compile("[A-Za-z0-9]+")


class _Form:
    """One encoding of a value. Encoders leave letters and digits alone, and escape the rest as they like."""

    def __init__(self, text: str) -> None:
        self._text = text
        #: No match is possible in a text that lacks this.
        self.anchor = max(_PLAIN.findall(text), key=len, default="")

    @property
    def prefixes(self) -> list[str]:
        """Cheap patterns for the start of a match, including a match that the end of the text cuts off."""
        if (plain := _PLAIN.match(self._text[:4])) is None:
            return [r"[\\%&+]", re.escape(self._text[:1])]
        return [plain[0], *(rf"{plain[0][:length]}\Z" for length in range(1, len(plain[0])))]

    @cached_property
    def pattern(self) -> regex.Pattern[str]:
        return regex.compile("".join(c if _PLAIN.match(c) else _spellings(c) for c in self._text))


class Scrubber:
    def __init__(self, values: Iterable[str]) -> None:
        self._values = frozenset(values)
        self._forms = _forms_for(self._values)
        self._anchors = [form.anchor for form in self._forms]

    def also(self, values: Iterable[str]) -> "Scrubber":
        return Scrubber([*self._values, *filter(None, values)])

    async def prepare(self) -> None:
        """Compiles its patterns off the event loop. For a long secret that takes a second, once."""
        if not all("pattern" in vars(form) for form in self._forms):
            await asyncio.to_thread(lambda: [form.pattern for form in self._forms])

    def text(self, text: str) -> str:
        for form in self._forms:
            if form.anchor in text:
                text = form.pattern.sub(SCRUBBED, text)
        return text

    def value(self, value: Any, *, keys: bool = True) -> Any:
        whole = json.dumps(value) if self._forms else ""
        return self._walk(value, keys) if any(map(whole.__contains__, self._anchors)) else value

    def split(self, text: str) -> tuple[str, str]:
        """For a stream: the scrubbed part to pass on, and a tail that may be a secret's start."""
        if not (self._forms and _prefixes_of(self._values).search(text)):
            return text, ""
        matches = [match for form in self._forms for match in form.pattern.finditer(text, partial=True)]
        cut = min((match.start() for match in matches if match.partial), default=len(text))
        # Never cut through a whole secret.
        for match in sorted(matches, key=lambda match: -match.start()):
            if match.start() < cut < match.end():
                cut = match.start()
        return self.text(text[:cut]), text[cut:]

    def _walk(self, value: Any, keys: bool) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self.text(key) if keys else key: self._walk(item, keys) for key, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item, keys) for item in value]
        # A secret made of digits can come back as a number.
        text = str(value)
        scrubbed = self.text(text)
        return value if scrubbed == text else scrubbed


@lru_cache(maxsize=256)
def _forms_for(values: frozenset[str]) -> list[_Form]:
    # Longest first, so that a secret which contains another goes whole.
    texts = sorted({text for value in values for text in _encodings(value)}, key=len, reverse=True)
    return [_Form(text) for text in texts]


@lru_cache(maxsize=256)
def _prefixes_of(values: frozenset[str]) -> re.Pattern[str]:
    return re.compile("|".join({prefix for form in _forms_for(values) for prefix in form.prefixes}))


def _encodings(value: str) -> Iterator[str]:
    data = value.encode()
    yield from (value, data.hex(), data.hex().upper())
    # Inside a longer base64 text the value may start at any of three offsets. Its first and last
    # characters then depend on its neighbours, and the ones between do not.
    for offset in range(3):
        whole = base64.b64encode(bytes(offset) + data).decode()
        piece = whole[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]
        yield from (piece, piece.replace("+", "-").replace("/", "_"))


@lru_cache(maxsize=1024)
def _spellings(character: str) -> str:
    """A regex for a character as JSON, a URL or HTML may write it, even when that was escaped again."""
    code, slashes, units = ord(character), r"\\{1,8}", character.encode("utf-16-be").hex(" ", 2).split()
    entities = [name for name, meaning in html5.items() if meaning == character and name.endswith(";")]
    entities += [f"#0{{0,4}}{code};", f"#x0{{0,4}}{code:x};"]
    escapes = [
        "".join(f"{slashes}u{unit}" for unit in units),
        f"{slashes}x{code:02x}",
        "".join(f"%(?:25){{0,2}}{byte:02x}" for byte in character.encode()),
        f"(?:&|{slashes}u0026)(?:amp;){{0,2}}(?:{'|'.join(entities)})",
        slashes + regex.escape(json.dumps(character)[1:-1].removeprefix("\\")),
    ]
    return f"(?:(?i:{'|'.join(escapes)})|{regex.escape(character)}{'|[+]' if character == ' ' else ''})"
