"""Canonical JSON, so that equal values have equal digests. Stored digests depend on this format."""

import hashlib
from typing import Any

from apps.core.data.json_writer import write_json


def canonical(value: Any) -> bytes:
    return write_json(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def digest(value: Any) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()


def differ(one: Any, other: Any) -> bool:
    """Compares as JSON. Python's own comparison takes 1, 1.0 and True for the same value."""
    return canonical(one) != canonical(other)


def changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """The entries of `after` that `before` does not have. A missing entry counts as null."""
    entries = {**dict.fromkeys(before), **after}
    return {name: value for name, value in entries.items() if differ(before.get(name), value)}
