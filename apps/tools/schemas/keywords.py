"""JSON Schema keywords whose stock versions take unbounded time, or are wrong for money."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import Any

import regex
from jsonschema import ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend

PATTERN_SECONDS = 0.5


@cache
def with_safe_keywords(draft: type[Validator]) -> Any:
    keywords = {"uniqueItems": _unique_items, "pattern": _pattern, "multipleOf": _multiple_of}
    return extend(draft, keywords)  # type: ignore[no-untyped-call]


def _unique_items(validator: Any, required: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
    if required and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError("")


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else (isinstance(value, bool), value)


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    """Raises TimeoutError."""
    if isinstance(value, str) and not regex.search(pattern, value, timeout=PATTERN_SECONDS, concurrent=True):
        yield ValidationError("")


def _multiple_of(validator: Any, unit: float, value: Any, schema: Any) -> Iterator[ValidationError]:
    # In binary, 19.99 is no multiple of 0.01.
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(unit)):
        yield ValidationError("")
