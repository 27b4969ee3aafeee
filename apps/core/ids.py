import re

from ulid import ULID

_ID = re.compile(r"[a-z]+_[0-9A-HJKMNP-TV-Z]{26}")


def new_id(prefix: str) -> str:
    return f"{prefix}_{ULID()}"


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None
