"""Row ids: a prefix and a ULID, so that ids sort by age."""

import re

from ulid import ULID

_ID = re.compile(r"[a-z]+_[0-9A-HJKMNP-TV-Z]{26}")
_new_ulid = ULID


def new_id(prefix: str) -> str:
    """Within a process, each is higher than the last."""
    return f"{prefix}_{_new_ulid()}"


def first_id(prefix: str, seconds: float) -> str:
    """The lowest possible id made at this Unix time."""
    return f"{prefix}_{ULID.from_int(max(int(seconds * 1000), 0) << 80)}"


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None
