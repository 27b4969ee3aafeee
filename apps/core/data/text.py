"""Text from users, models and tools, made fit for a database or a page."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

import msgspec

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSTORABLE_IN_JSON = re.compile(r"\\u(?:0000|d[89a-f])")
#: Fillers and variation selectors, which Python calls printable though they show as nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
#: Thai, Japanese and Chinese, which have no spaces between words, as ranges for a character class.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
#: Korean has spaces, but writes its particles straight after a word.
HANGUL = "\uac00-\ud7a3"
ELLIPSIS = "…"


def storable(text: str) -> str:
    """Replaces NUL, which PostgreSQL refuses, and lone surrogates, which UTF-8 cannot carry."""
    return text.replace("\0", "\ufffd") if text.isascii() else _UNSTORABLE.sub("\ufffd", text)


def well_formed(text: str) -> str:
    """Joins surrogates that arrived apart, and replaces the ones that stay alone."""
    if not text.isascii() and _SURROGATE.search(text):
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def clip(text: str, max_bytes: int) -> str:
    data = storable(text[: max_bytes + 1]).encode()
    if len(data) <= max_bytes:
        return data.decode()
    return data[: max_bytes - len(ELLIPSIS.encode())].decode(errors="ignore") + ELLIPSIS


def with_escapes(text: str) -> str:
    """Spells out the characters that show as nothing, or that reorder what is around them."""
    escaped = "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
    return _BLANK.sub(lambda found: json.dumps(found[0])[1:-1], escaped)


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Applies `change` to every string of a JSON value, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(item, change) for item in value]
    return value


def well_formed_json(value: Any) -> bytes:
    """A parsed JSON value as UTF-8, with `well_formed` applied to every string."""
    try:
        return msgspec.json.encode(value)
    except (UnicodeEncodeError, TypeError):
        return json.dumps(map_text(value, well_formed), ensure_ascii=False, separators=(",", ":")).encode()


def all_storable(value: Any) -> Any:
    """Applies `storable` to a JSON value, keys included. A value that needs no change is not copied."""
    written = json.dumps(value, default=lambda _: None)
    return map_text(value, storable) if _UNSTORABLE_IN_JSON.search(written) else value


def split_at_commas(text: str) -> list[str]:
    """Reads a list that a person has typed on one line. An item in double quotes may have commas."""
    items = re.findall(r'\s*"((?:[^"]|"")*)"\s*(?:,|$)|([^,]+)', text)
    return list(filter(None, (quoted.replace('""', '"') or plain.strip() for quoted, plain in items)))


def with_commas(items: Iterable[str]) -> str:
    """The reverse of `split_at_commas`."""
    return ", ".join('"' + item.replace('"', '""') + '"' if {*',"'} & {*item} else item for item in items)


def suggest(name: str, known: list[str]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    nearest = get_close_matches(name[:100].lower(), known, n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def as_utc(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")
