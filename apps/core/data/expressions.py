"""JSON whose strings may hold CEL inside `{{ … }}`. What an expression yields is never evaluated again."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

from apps.core.data.key_order import with_sorted_keys
from apps.core.data.text import map_text, storable, well_formed
from apps.core.errors import Invalid, join_place
from apps.core.loop import require_a_thread

#: What a template gives when it is nothing but the name of a value that is not there.
ABSENT: Any = object()

_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[{}]""", re.DOTALL)
_PATH = re.compile(r"""[A-Za-z_]\w*(\.\??[A-Za-z_]\w*|\[\??(['"])[^'"\\]+\2\])*""", re.ASCII)
_NAME = re.compile(r"""['"]([^'"]+)['"]|(\w+)""")
# The binding cannot hand an optional to Python.
_UNWRAPPED = "type(v) == type(optional.none()) ? (v.hasValue() ? [v.value()] : []) : [v]"
_MISSING_KEY = re.compile(r"Key not found in map")


def check(template: Any, variables: tuple[str, ...], place: str = "") -> None:
    """Raises `Invalid` unless every expression compiles."""
    for where, source in expressions_in(template, place):
        try:
            _compiled(source, variables)
        except RuntimeError as error:
            reason = why_invalid(error)
            raise Invalid({where: f"{{{{ {source[:100]} }}}} is not valid CEL: {reason}."}) from None


def expressions_in(template: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Yields the place (the path in the template) and the source of each expression."""
    if isinstance(template, dict | list):
        for key, item in template.items() if isinstance(template, dict) else enumerate(template):
            yield from expressions_in(item, join_place(place, key))
    elif isinstance(template, str):
        yield from ((place, source) for source in _split(template, place)[1::2])


def render(template: Any, values: Mapping[str, Any], place: str = "") -> Any:
    """Evaluates a template. A string that is one expression keeps its type; `ABSENT` values are left out."""
    return fill(template, lambda source, where: evaluate(source, values, where), place)


def fill(template: Any, value_of: Callable[[str, str], Any], place: str) -> Any:
    """Like `render`, but gets each value from `value_of(source, place)`."""
    if isinstance(template, dict):
        fields = {key: fill(item, value_of, join_place(place, key)) for key, item in template.items()}
        return {key: value for key, value in fields.items() if value is not ABSENT}
    if isinstance(template, list):
        items = [fill(item, value_of, join_place(place, index)) for index, item in enumerate(template)]
        return [item for item in items if item is not ABSENT]
    if not isinstance(template, str):
        return template
    parts: list[Any] = _split(template, place)
    parts[1::2] = [value_of(source, place) for source in parts[1::2]]
    if len(parts) == 3 and parts[0] == parts[2] == "":
        return parts[1]
    if any(part is ABSENT for part in parts):
        raise _failed(place, is_missing=True)
    return "".join(map(as_text, parts))


def is_one_expression(text: str) -> bool:
    parts = _split(text, "")
    return len(parts) == 3 and parts[0] == parts[2] == ""


def as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return well_formed(text)


def _split(text: str, place: str) -> list[str]:
    """Splits a string into alternating text and expressions, beginning and ending with text."""
    parts, position = [], 0
    while (start := text.find("{{", position)) != -1:
        depth = 0
        for token in _TOKEN.finditer(text, start + 2):
            if not depth and text.startswith("}}", token.start()):
                break
            depth += (token[0] == "{") - (token[0] == "}")
        else:
            raise Invalid({place: "A {{ has no }} to close it. For the braces themselves, write {{ '{{' }}."})
        parts += [text[position:start], text[start + 2 : token.start()].strip()]
        position = token.start() + 2
    return [*parts, text[position:]]


def evaluate(source: str, values: Mapping[str, Any], place: str) -> Any:
    # A plain name is looked up here, since CEL would reorder an object's keys and refuse a large number.
    if _PATH.fullmatch(source) and (names := ["".join(name) for name in _NAME.findall(source)])[0] in values:
        value: Any = values
        for name in names:
            value = value.get(name, ABSENT) if isinstance(value, Mapping) else ABSENT
        return value
    require_a_thread()
    try:
        # CEL would silently end a string at a NUL.
        result = _compiled(source, tuple(values)).eval(data=map_text(dict(values), storable))
        if str(result.type()) == "ERROR":
            raise _failed(place, is_missing=bool(_MISSING_KEY.search(result.plain_value())))
        found = json.loads(json.dumps(_plain(result), allow_nan=False, sort_keys=True, default=_as_json))
    except (TypeError, ValueError, RuntimeError, SystemError):
        raise _failed(place, is_missing=False) from None
    return found[0] if found else ABSENT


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


def _failed(place: str, *, is_missing: bool) -> Invalid:
    # CEL's own message quotes values, which may be private.
    cause = (
        "needs a value that was not given"
        if is_missing
        else "cannot be worked out. Check the values' types and size"
    )
    return Invalid({place: f"The template {cause}."})


@lru_cache(maxsize=4096)
def _compiled(source: str, variables: tuple[str, ...]) -> Any:
    """Compiles an expression so that it evaluates to `[value]`, or to `[]` for an empty optional."""
    # Compile the source alone first, so that an error does not mention the wrapper.
    _environment(variables).written.compile(source)
    wrapped = f"[dyn({with_sorted_keys(source)}\n)].map(v, {_UNWRAPPED})[0]"
    return _environment(variables).sorting.compile(wrapped)


@cache
def _environment(variables: tuple[str, ...]) -> "Environment":
    return environment(dict.fromkeys(variables, "DYN"))


def environment(types: Mapping[str, str]) -> "Environment":
    """Builds a CEL environment. `types` maps each variable to the name of a `cel.Type`."""
    # A large library, which a process with no expressions never needs.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_encoders, ext_lists, ext_math, ext_optional, ext_strings

    extensions = [
        ext_strings.ExtStrings(),
        ext_math.ExtMath(),
        ext_encoders.ExtEncoders(),
        ext_optional.ExtOptional(),
    ]
    for_sorting = [ext_bindings.ExtBindings(), ext_lists.ExtLists()]
    variables = {name: getattr(cel.Type, kind) for name, kind in types.items()}
    return Environment(
        cel.NewEnv(variables=variables, extensions=extensions),
        cel.NewEnv(variables=variables, extensions=[*extensions, *for_sorting]),
    )


@dataclass(frozen=True)
class Environment:
    """Compiles all of SOIT's CEL, so that every expression has one fixed order of an object's keys."""

    #: The language that users write.
    written: Any
    #: The same, with the extensions that sorting needs.
    sorting: Any

    def compile(self, source: str) -> Any:
        """Raises `RuntimeError` if `source` is not valid."""
        compiled = self.written.compile(source)
        rewritten = with_sorted_keys(source)
        return compiled if rewritten == source else self.sorting.compile(rewritten)


def why_invalid(error: RuntimeError) -> str:
    return str(error).splitlines()[0].split(": ", 3)[-1]
