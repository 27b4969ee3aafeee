"""Evaluates a rule's condition, with the functions that only rules have. No I/O. Call it under `bounded`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import MAX_PREC, Decimal, localcontext
from typing import Any

from apps.core.data import cel

TYPES = {
    "tool": "STRING",
    "model": "STRING",
    "effect": "STRING",
    "args": "DYN",
    "principal": "DYN",
    "run": "DYN",
    "history": "LIST",
    "now": "TIMESTAMP",
}
_JSON_TYPES = ("STRING", "INT", "UINT", "DOUBLE", "BOOL", "NULL", "LIST", "MAP")

VARIABLES = tuple(TYPES.items())
FUNCTIONS = (
    # Declared as a double, its result could not be compared with a whole number.
    cel.Function("sum", takes=("LIST",), gives="DYN"),
    cel.Function("provenance", takes=_JSON_TYPES, gives="STRING"),
)


@dataclass(frozen=True)
class Untraced:
    """The condition asks where these values came from. An evaluator cannot look that up itself."""

    #: Each is a `key_of` a value.
    keys: frozenset[str]


def key_of(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def truth_of(source: str, data: Mapping[str, Any], traced: Mapping[str, str]) -> bool | cel.Fault | Untraced:
    """`traced` has the provenance of some values, by their `key_of`."""
    asked = set()

    def provenance(value: Any) -> str:
        asked.add(key := key_of(value))
        # After an error, CEL still goes through the rest of a list. So one try finds all of its items.
        return traced[key]

    functions = dict(zip(FUNCTIONS, (_exact_sum, provenance), strict=True))
    found = cel.truth_of(source, VARIABLES, data, functions)
    untraced = frozenset(asked - traced.keys())
    return Untraced(untraced) if untraced and isinstance(found, cel.Fault) else found


def _exact_sum(numbers: list[Any]) -> float:
    """Adds the numbers as they are written, so that 0.1 and 0.2 make 0.3."""
    if not all(type(number) in (int, float) for number in numbers):
        raise TypeError
    with localcontext(prec=MAX_PREC):
        return float(sum(Decimal(repr(number)) for number in numbers))
