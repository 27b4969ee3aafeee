import re

from ulid import ULID

_ID = re.compile(r"[a-z]+_[0-9A-HJKMNP-TV-Z]{26}")


def new_id(prefix: str) -> str:
    return f"{prefix}_{ULID()}"


def first_id(prefix: str, seconds: float) -> str:
    """The least that an id made at this time, since 1970, can be."""
    return f"{prefix}_{ULID.from_int(max(int(seconds * 1000), 0) << 80)}"


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None
