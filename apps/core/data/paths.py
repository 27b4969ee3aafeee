"""Changes parts of a JSON value. A path is keys joined by dots, and `*` is each item of a list."""

from collections.abc import Callable, Iterable
from typing import Any


def map_at(value: Any, paths: Iterable[str], change: Callable[[Any], Any]) -> Any:
    """Returns `value` with `change` applied to each part that a path names, unless that part is empty."""
    for path in paths:
        value = _changed(value, path, change)
    return value


def emptied(value: Any) -> Any:
    """The empty value of the same JSON type."""
    return {} if isinstance(value, dict) else [] if isinstance(value, list) else ""


def _changed(value: Any, path: str, change: Callable[[Any], Any]) -> Any:
    if not (path and value):
        return change(value) if value else value
    key, _, rest = path.partition(".")
    if key == "*" and isinstance(value, list):
        return [_changed(item, rest, change) for item in value]
    if isinstance(value, dict) and key in value:
        return {**value, key: _changed(value[key], rest, change)}
    return value
