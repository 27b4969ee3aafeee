"""Hides values by the name of their key, in whatever people will read. Never applied to what is sent."""

import json
import re
from typing import Any

from apps.core.data.text import clip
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
_SPELLINGS = "|".join("[ ._-]?".join(name) for name in sorted(_NAMES))
# `"token": "…"` in JSON that is broken or set in prose, and `token=…` in a query string or a form.
_QUOTED_PAIR = re.compile(
    rf"""((["'])(?:{_SPELLINGS})\2\s*:\s*)(?:"(?:[^"\\]|\\.)*"?|'[^']*'?|[^\s,{{}}\[\]]+)""", re.IGNORECASE
)
_QUERY_PAIR = re.compile(rf"""((?<![\w.-])(?:{_SPELLINGS})=)[^&\s"']+""", re.IGNORECASE)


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


def summarise(value: Any) -> str:
    """A redacted, storable and shortened copy of a value, for people to read in a ledger row."""
    if isinstance(value, str):
        # Text past the cut is never shown, so it need not be searched.
        return clip(redact(value[: 8 * MAX_SUMMARY_BYTES]), MAX_SUMMARY_BYTES)
    return clip(json.dumps(redact(value), ensure_ascii=False), MAX_SUMMARY_BYTES)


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
    if ":" in text and ('"' in text or "'" in text):
        text = _QUOTED_PAIR.sub(rf'\1"{REDACTED}"', text)
    return _QUERY_PAIR.sub(rf"\1{REDACTED}", text) if "=" in text else text
