"""Compiles and evaluates all of SOIT's CEL. No I/O. Call it under `bounded`.

The library stops an expression after 10,000 turns of its loops, and limits nothing else.
"""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from functools import cache, lru_cache
from itertools import pairwise
from types import MappingProxyType
from typing import Any, NamedTuple

from apps.core.bounded import quick
from apps.core.data.documents import is_small
from apps.core.data.key_order import code_tokens, with_sorted_keys
from apps.core.data.text import all_storable
from apps.core.limits import MAX_REPLY_BYTES

#: Each variable's name, with the name of its `cel.Type`.
Variables = tuple[tuple[str, str], ...]


class Function(NamedTuple):
    """A function of one argument that is written in Python. Types are given by their names in `cel.Type`."""

    name: str
    takes: tuple[str, ...]
    gives: str


Functions = Mapping[Function, Callable[[Any], Any]]

_NO_FUNCTIONS: Functions = MappingProxyType({})
_QUICK_LENGTH = 500
#: The size of the data times the number of places that read it.
_QUICK_BYTES = 32 * 1024
#: None of these gives much more than it is given, or takes long over it.
_QUICK_FUNCTIONS = frozenset(
    {
        *("has", "size", "type", "dyn", "bool", "int", "uint", "double", "string", "timestamp", "duration"),
        *("contains", "startsWith", "endsWith", "lowerAscii", "upperAscii", "trim", "substring", "charAt"),
        *("orValue", "hasValue", "value", "or", "round", "floor", "ceil", "abs", "least", "greatest"),
    }
)
#: Each of these binds a variable, whose type can be twice as large as the last one's.
_BINDING = re.compile(r"all|exists\w*|map|filter|opt\w*Map")
_MOST_QUICK_BINDINGS = 2
# The binding cannot hand an optional to Python.
_UNWRAPPED = "type(v) == type(optional.none()) ? (v.hasValue() ? [v.value()] : []) : [v]"
_FAILURES = (TypeError, ValueError, RuntimeError, SystemError)


class Fault(Enum):
    """Why an expression has no value. CEL's own message quotes values, which may be private."""

    MISSING = auto()
    WRONG_TYPE = auto()
    OTHER = auto()
    NOT_A_CONDITION = auto()


def problem_in(
    source: str, variables: Variables, is_a_condition: bool, functions: tuple[Function, ...] = ()
) -> str | Fault | None:
    """Returns why the source does not compile, or `NOT_A_CONDITION` if it should be one and is not."""
    _require_quick_to_compile(source)
    try:
        kind = str(_compiled(source, variables, functions, not is_a_condition).return_type())
    except RuntimeError as error:
        return str(error).splitlines()[0].split(": ", 3)[-1]
    return Fault.NOT_A_CONDITION if is_a_condition and kind not in ("BOOL", "DYN") else None


def truth_of(
    source: str, variables: Variables, data: Mapping[str, Any], functions: Functions = _NO_FUNCTIONS
) -> bool | Fault:
    if isinstance(result := _evaluated(source, variables, data, functions, is_wrapped=False), Fault):
        return result
    return bool(result.value()) if str(result.type()) == "BOOL" else Fault.NOT_A_CONDITION


def value_of(source: str, variables: Variables, data: Mapping[str, Any]) -> list[Any] | Fault:
    """Returns the JSON value in a list, which is empty for an optional that has none."""
    if isinstance(result := _evaluated(source, variables, data, _NO_FUNCTIONS, is_wrapped=True), Fault):
        return result
    try:
        text = json.dumps(
            _plain(result), allow_nan=False, sort_keys=True, ensure_ascii=False, default=_as_json
        )
    except _FAILURES:
        return Fault.OTHER
    return Fault.OTHER if len(text) > MAX_REPLY_BYTES else list(json.loads(text))


def timestamp_of(time: datetime) -> Any:
    """Inside a list or a map, the binding takes a time only in this form."""
    from google.protobuf.timestamp_pb2 import Timestamp  # type: ignore[import-untyped]

    return Timestamp(seconds=int(time.timestamp()), nanos=time.microsecond * 1000)


def _evaluated(
    source: str, variables: Variables, data: Mapping[str, Any], functions: Functions, *, is_wrapped: bool
) -> Any:
    _require_quick_to_compile(source)
    outline = _outline_of(source)
    # Only what the expression names is measured and converted.
    data = {name: value for name, value in data.items() if name in outline.names}
    reads = sum([outline.names[name] for name, _ in variables])
    if not (outline.functions <= _QUICK_FUNCTIONS and is_small(data, _QUICK_BYTES // max(reads, 1))):
        quick.require_an_evaluator()
    try:
        compiled = _compiled(source, variables, tuple(functions), is_wrapped)
        # None of them is quick. That matters, since the binding crashes if it hands one an optional.
        called = [one for one in functions if one.name in outline.functions]
        # CEL would silently end a string at a NUL.
        result = compiled.eval(
            data=all_storable(data), functions=_bound(called, functions) if called else None
        )
        if str(result.type()) != "ERROR":
            return result
        why = result.plain_value()
    except _FAILURES:
        return Fault.OTHER
    if "Key not found in map" in why:
        return Fault.MISSING
    return Fault.WRONG_TYPE if "No matching overloads" in why else Fault.OTHER


def _bound(called: list[Function], functions: Functions) -> list[Any]:
    from cel_expr_python import cel

    return [
        cel.Function(one.name, [getattr(cel.Type, kind)], False, functions[one], getattr(cel.Type, one.gives))
        for one in called
        for kind in one.takes
    ]


@dataclass(frozen=True)
class _Outline:
    #: How often it has each token.
    names: Counter[str]
    functions: frozenset[str]
    bindings: int


@lru_cache(maxsize=4096)
def _outline_of(source: str) -> _Outline:
    names = [token[0] for token in code_tokens(source)]
    called = [
        name for name, after in pairwise(names) if after == "(" and name.isidentifier() and name != "in"
    ]
    return _Outline(Counter(names), frozenset(called), sum(bool(_BINDING.fullmatch(name)) for name in called))


def _require_quick_to_compile(source: str) -> None:
    if len(source) > _QUICK_LENGTH or _outline_of(source).bindings > _MOST_QUICK_BINDINGS:
        quick.require_an_evaluator()


def _plain(result: Any) -> Any:
    """Converts a CEL result to Python.

    The binding's `plain_value` crashes on a map with an optional in it.
    """
    value = result.value()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _as_json(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return base64.b64encode(value).decode()


@lru_cache(maxsize=4096)
def _compiled(source: str, variables: Variables, functions: tuple[Function, ...], is_wrapped: bool) -> Any:
    """Compiles with one fixed order of an object's keys. Raises `RuntimeError` if `source` is not valid.

    A wrapped expression evaluates to `[value]`, or to `[]` for an empty optional.
    """
    quick.require_a_thread()
    written, sorting = _environments(variables, functions)
    # Compile the source alone first, so that an error does not mention what is added to it.
    compiled = written.compile(source)

    def rewritten(*, in_slices: bool) -> Any:
        text = with_sorted_keys(source, in_slices=in_slices)
        if is_wrapped:
            return sorting.compile(f"[dyn({text}\n)].map(v, {_UNWRAPPED})[0]")
        return compiled if text == source else sorting.compile(text)

    try:
        return rewritten(in_slices=True)
    except RuntimeError:
        # Slices make an expression deeper, and the parser limits that.
        return rewritten(in_slices=False)


@cache
def _environments(variables: Variables, functions: tuple[Function, ...]) -> tuple[Any, Any]:
    """The language that users write, and the same with the extensions that sorting needs."""
    # A large library, which a process with no expressions never needs.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_encoders, ext_lists, ext_math, ext_optional, ext_strings

    extensions = [
        ext_strings.ExtStrings(),
        ext_math.ExtMath(),
        ext_encoders.ExtEncoders(),
        ext_optional.ExtOptional(),
    ]
    for_sorting = [ext_lists.ExtLists()]
    types = {name: getattr(cel.Type, kind) for name, kind in variables}

    def overload(function: Function, kind: str) -> Any:
        gives = getattr(cel.Type, function.gives)
        return cel.Overload(
            f"{function.name}_{kind}", return_type=gives, parameters=[getattr(cel.Type, kind)]
        )

    declared = [cel.FunctionDecl(one.name, [overload(one, kind) for kind in one.takes]) for one in functions]
    return (
        cel.NewEnv(variables=types, extensions=extensions, functions=declared),
        cel.NewEnv(variables=types, extensions=[*extensions, *for_sorting], functions=declared),
    )
