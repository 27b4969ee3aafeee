"""Recognises text that may be a credential, so that it is never printed."""

import re
from collections.abc import Iterator
from typing import Any

_CREDENTIAL_NAME = re.compile(
    r"key(?![-_]?id)|token(?!s|iz)|secret|passw|credential(?!_name)|auth|cookie|signature|jwt", re.IGNORECASE
)
_KEY_PREFIX = re.compile(
    r"(?<![A-Za-z0-9_-])(?:sk-[\w-]{4}|(?:AIza|eyJ|ABSK|gsk_|hf_|ghp_|xai-|pplx-|nvapi-|csk-)\w{16})"
)
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*[0-9])[A-Za-z0-9]{16}")
#: A UUID, or base64 whose dashes and underscores break up its runs.
_RANDOM_IN_PARTS = re.compile(
    r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}|(?<![\w-])(?=[\w-]*[a-z])(?=[\w-]*[A-Z])(?=[\w-]*[0-9])[\w-]{24}"
)
_SETTING_NAME = re.compile(r"[\w*][\w*./-]{0,79}", re.ASCII)
#: A shorter value, such as the stand-in key `ollama`, also occurs in ordinary names.
_SHORTEST_SOUGHT = 16


def is_credential_name(name: str) -> bool:
    return _CREDENTIAL_NAME.search(name) is not None


def has_key_prefix(text: str) -> bool:
    return _KEY_PREFIX.search(text) is not None


def looks_random(text: str) -> bool:
    return bool(_RANDOM_RUN.search(text) or _RANDOM_IN_PARTS.search(text))


def is_printable_name(name: str) -> bool:
    """Whether a mapping's key may be shown. A missing space, as in `{api_key:sk-1}`, puts a value there."""
    return bool(_SETTING_NAME.fullmatch(name)) and not (has_key_prefix(name) or _RANDOM_RUN.search(name))


def credentials_in(value: Any, name: str = "") -> Iterator[str]:
    """The texts that a configuration gives under a credential's name, at any depth."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from credentials_in(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from credentials_in(item)
    elif isinstance(value, str) and len(value) >= _SHORTEST_SOUGHT and is_credential_name(name):
        # The key of a fallback or an alias is a model's name, which may contain a word such as "auth".
        yield from [value] if _RANDOM_RUN.search(value) or name.lower().endswith("key") else []
