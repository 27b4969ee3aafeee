"""Parses untrusted JSON within the limits."""

import json
import math
import re
from typing import Any

import msgspec

from apps.core.data.decoding import decode
from apps.core.data.json_writer import compact
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http.precedence import give_way, giving_way
from apps.core.limits import MAX_BODY_VALUES, MAX_NESTING, MAX_SUMMARY_BYTES

_CONTAINERS = (dict, list)
_COUNTED_AT_ONCE = 256 * 1024

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def too_deep() -> Invalid:
    return Invalid({"": f"Values are nested more than {MAX_NESTING} deep. Flatten them."})


def read_json(text: str, *, unique_keys: bool = False) -> Any:
    try:
        value = (_STRICT_DECODER if unique_keys else _DECODER).decode(text)
    except RecursionError:
        raise too_deep() from None
    except json.JSONDecodeError as error:
        raise Invalid(
            {"": f"Not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}."}
        ) from None
    except ValueError:
        raise Invalid({"": "A number is too large, or is not a number. Send it as a string."}) from None
    if text.count("{") + text.count("[") > MAX_NESTING:
        check_nesting(value)
    return value


def read_body(data: bytes) -> Any:
    if len(data) > MAX_BODY_VALUES:
        require_few_values(decode(data))
        give_way()
    try:
        value = msgspec.json.decode(data)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        # The slower reader takes other encodings and lone surrogates, and says what else is wrong.
        return read_json(decode(data))
    check_nesting(value)
    return value


def require_few_values(text: str) -> None:
    """Counts the values in JSON without parsing it. Once parsed, a small one takes 25 times its size."""
    if len(text) > MAX_BODY_VALUES and _separators_in(text) > MAX_BODY_VALUES:
        pieces = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * MAX_BODY_VALUES)
        outside_strings = "".join(pieces[::2])
        if _separators_in(outside_strings) > MAX_BODY_VALUES:
            message = f"The JSON has over {MAX_BODY_VALUES:,} values. Send less at a time."
            raise SoitError(Code.TOO_LARGE, message, {"field": "body", "limit_values": MAX_BODY_VALUES})


def _separators_in(text: str) -> int:
    """One of these comes before each value in a list or an object."""
    starts = giving_way(range(0, len(text), _COUNTED_AT_ONCE))
    return sum(text.count(sign, start, start + _COUNTED_AT_ONCE) for start in starts for sign in ",[{")


def read_loosely(text: str, *, unique_keys: bool = False) -> Any:
    """Parses the text as JSON, or returns it unchanged if it is not JSON."""
    try:
        return read_json(text, unique_keys=unique_keys)
    except Invalid:
        return text


def write_loosely(value: Any) -> str:
    """Writes a value on one line, in a form that `read_loosely` reads back."""
    is_plain = isinstance(value, str) and value.isprintable() and read_loosely(value) == value
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def check_nesting(value: Any) -> None:
    level: list[Any] = [[value]]
    for _ in range(MAX_NESTING + 1):
        level = [
            child
            for item in level
            for child in (item.values() if isinstance(item, dict) else item)
            if type(child) is not str and isinstance(child, _CONTAINERS)
        ]
        if not level:
            return
    raise too_deep()


def is_small(value: Any, most_bytes: int = MAX_SUMMARY_BYTES) -> bool:
    """Whether the value's JSON fits in so many bytes. Stops early on a large value."""
    pending, left = [[value]], most_bytes
    for container in pending:
        if (left := left - len(container)) < 0:
            return False
        for part in container.values() if isinstance(container, dict) else container:
            if (kind := type(part)) is str:
                left -= len(part)
            elif kind is dict or kind is list:
                pending.append(part)
    return left >= 0 and len(compact(value)) <= most_bytes


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise Invalid({key[:100]: "This key appears twice in one object. Keep one."})
        result[key] = value
    return result


_DECODER = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)
_STRICT_DECODER = json.JSONDecoder(
    parse_constant=_finite, parse_float=_finite, object_pairs_hook=_without_repeats
)


def fenced_in(text: str) -> re.Match[str] | None:
    """Finds the JSON that a model has put in a Markdown fence. It is the match's first group."""
    start = -1 if text.lstrip().startswith("{") else text.find("```")
    return None if start < 0 else _FENCED.match(text, start)
