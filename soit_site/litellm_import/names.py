"""Gives definitions valid and distinct names."""

import re
import unicodedata
from itertools import count

from apps.core.ids import is_id

_VALID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_ALIAS = re.compile(r"[!-~]{1,200}")
_LONGEST_STEM = 58


def is_valid(name: str) -> bool:
    return _VALID.fullmatch(name) is not None and not is_id(name)


def is_valid_alias(name: str) -> bool:
    return _ALIAS.fullmatch(name) is not None and name.count("*") <= 1


def claim(wanted: str, taken: set[str]) -> str:
    """Adds a valid name that is near to `wanted` to `taken`, and returns it."""
    unaccented = "".join(
        one for one in unicodedata.normalize("NFKD", wanted) if not unicodedata.combining(one)
    )
    stem = (
        re.sub(r"[^A-Za-z0-9._]+", "-", unaccented.replace("*", "-any-")).strip("-._")[:_LONGEST_STEM]
        or "model"
    )
    candidates = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    name = next(one for one in candidates if one not in taken and is_valid(one))
    taken.add(name)
    return name
