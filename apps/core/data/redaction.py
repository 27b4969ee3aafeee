"""Hides values by the name of their key, in whatever people will read. Never applied to what is sent."""

import json
import re
from itertools import takewhile
from typing import Any

from apps.core.data.json_writer import write_json
from apps.core.data.text import ELLIPSIS, clip
from apps.core.limits import MAX_NESTING, MAX_SUMMARY_BYTES

REDACTED = "[redacted]"

_NAMES = frozenset(
    {
        "accesstoken",
        "apikey",
        "authorization",
        "clientsecret",
        "cookie",
        "credential",
        "password",
        "privatekey",
        "refreshtoken",
        "secret",
        "secretaccesskey",
        "sessiontoken",
        "token",
        "xapikey",
    }
)
_PUNCTUATION = re.compile(r"[\W_]+")
_STARTS_AS_JSON = re.compile(r"\s*[{\[]")
_SPELLINGS = "|".join("[ ._-]?".join(name) for name in sorted(_NAMES))
_QUOTED_NAME = rf"""(?P<quote>["'])(?:{_SPELLINGS})(?P=quote)"""
_QUERY_NAME = rf"(?<![\w.-])(?:{_SPELLINGS})="
#: The same, for a text that is reversed. It starts with one character, which is far quicker to find.
_QUERY_NAME_BACKWARDS = re.compile(
    "=(?:{})".format("|".join("[ ._-]?".join(reversed(name)) for name in sorted(_NAMES))), re.IGNORECASE
)
#: One search holds the interpreter, so a long text is searched in parts, which overlap by more than a name.
_PART, _OVERLAP = 8192, 64
# `"token": "…"` in JSON that is broken or set in prose, and `token=…` in a query string or a form.
_QUOTED_PAIR = re.compile(
    rf"""({_QUOTED_NAME}\s*+:\s*+)(?:"(?:[^"\\]++|\\.)*+"?|'[^']*'?|[^\s,{{}}\[\]]+)""", re.IGNORECASE
)
_QUERY_PAIR = re.compile(rf"""({_QUERY_NAME})[^&\s"']+""", re.IGNORECASE)


def is_sensitive(key: str) -> bool:
    return _PUNCTUATION.sub("", key).casefold() in _NAMES


def is_reference(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == ["secret_id"] and isinstance(value["secret_id"], str)


def redact(value: Any, _depth: int = 0) -> Any:
    if _depth > 2 * MAX_NESTING:
        return REDACTED
    if isinstance(value, dict):
        return {
            key: REDACTED if _must_hide(key, item) else redact(item, _depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact(item, _depth + 1) for item in value]
    return _redact_text(value, _depth) if isinstance(value, str) else value


def summarise(value: Any, most_bytes: int = MAX_SUMMARY_BYTES) -> str:
    """A redacted, storable and shortened copy of a value, for people to read in a ledger row."""
    if isinstance(value, str):
        # Text past the cut is never shown, so it need not be searched.
        return clip(redact(value[: 8 * most_bytes]), most_bytes)
    shortener = _Shortener(2 * most_bytes)
    text = write_json(redact(shortener.start_of(value)), ensure_ascii=False)
    return clip(text + ELLIPSIS if shortener.left <= 0 else text, most_bytes)


class _Shortener:
    """Takes about so many characters from the start of a value, so that the rest need not be redacted."""

    def __init__(self, characters: int) -> None:
        self.left = characters

    def start_of(self, value: Any) -> Any:
        self.left -= 1
        if isinstance(value, str):
            # JSON in a string is redacted by its keys, which needs all of it.
            text = value if _STARTS_AS_JSON.match(value) else value[: max(self.left, 0)]
            self.left -= len(text)
            return text
        if isinstance(value, dict):
            items = takewhile(lambda _: self.left > 0, value.items())
            return {key: item if is_sensitive(key) else self.start_of(item) for key, item in items}
        if isinstance(value, list | tuple):
            return [self.start_of(item) for item in takewhile(lambda _: self.left > 0, value)]
        return value


def _must_hide(key: str, value: Any) -> bool:
    return value is not None and is_sensitive(key) and not is_reference(value)


def _redact_text(text: str, depth: int) -> str:
    if text.lstrip()[:1] in ("{", "["):
        try:
            inner = json.loads(text)
        except (ValueError, RecursionError):
            pass
        else:
            hidden = redact(inner, depth + 1)
            return text if hidden == inner else json.dumps(hidden, ensure_ascii=False)
    if not _may_have_a_name(text):
        return text
    if ":" in text and ('"' in text or "'" in text):
        text = _hidden(text, _QUOTED_NAME, _QUOTED_PAIR, f'"{REDACTED}"')
    return (
        _hidden(text, _QUERY_NAME, _QUERY_PAIR, REDACTED) if "=" in text and _has_a_query_name(text) else text
    )


def _has_a_query_name(text: str) -> bool:
    parts = (text[at : at + _PART + _OVERLAP] for at in range(0, len(text), _PART))
    return any(_QUERY_NAME_BACKWARDS.search(part[::-1]) for part in parts)


def _may_have_a_name(text: str) -> bool:
    """Many times as fast as the patterns. Outside ASCII, only they know which letters are alike."""
    if len(text) > _PART or not text.isascii():
        return True
    letters = text.encode().lower().translate(None, b" ._-").decode()
    return any(map(letters.__contains__, _NAMES))


def _hidden(text: str, name: str, pair: re.Pattern[str], cover: str) -> str:
    """Puts `cover` in place of each pair's value. `name` is the pattern of a pair's start."""
    if len(text) <= _PART:
        return pair.sub(lambda found: found[1] + cover, text)
    names, pieces, kept, position = re.compile(name, re.IGNORECASE), [], 0, 0
    while position < len(text):
        start = names.search(text, position, position + _PART + _OVERLAP)
        if start is None or start.start() >= position + _PART:
            position += _PART
        elif found := pair.match(text, start.start()):
            pieces += [text[kept : found.end(1)], cover]
            kept = position = found.end()
        else:
            position = start.start() + 1
    return "".join([*pieces, text[kept:]])
