"""JSON whose strings may hold CEL inside `{{ … }}`. What an expression yields is never evaluated again."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from apps.core.bounded.evaluators import TooCostly
from apps.core.bounded.work import bounded
from apps.core.data import cel
from apps.core.data.text import well_formed
from apps.core.errors import Invalid, join_place
from apps.core.limits import MAX_NESTING, MAX_REPLY_BYTES, MIB
from apps.core.loop import require_a_thread, require_time_left

#: A name and the fields that are selected from it.
Path = tuple[str, ...]

#: What a template gives when it is nothing but the name of a value that is not there.
ABSENT: Any = object()

#: The event loop walks no more of a value than this.
_QUICK_BYTES = 16 * 1024

# If an escaped quote could open a string, each one after an unclosed quote would be a search to the end.
_TOKEN = re.compile(r"""(?<!\\)(?:"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')|[{}]""", re.DOTALL)
_PATH = re.compile(r"""[A-Za-z_]\w*(\.\??[A-Za-z_]\w*|\[\??(['"])[^'"\\]+\2\])*""", re.ASCII)
_NAME = re.compile(r"""['"]([^'"]+)['"]|(\w+)""")
_TEXT = r"""[rR](?:"[^"]*"|'[^']*')|"{3}.*?"{3}|'{3}.*?'{3}|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_FIELD = r"\.\s*\??\s*(\w+)\b(?!\s*\()"
_SELECTION = re.compile(rf"""\s*(?:{_FIELD}|\[\s*\??\s*(?:"([^"\\]*)"|'([^'\\]*)')\s*\])""")
_WORD = re.compile(rf"{_TEXT}|//[^\n]*|\.\s*\??\s*\w+|(?P<name>\w+)", re.DOTALL)


def check(template: Any, variables: tuple[str, ...], place: str = "") -> None:
    """Raises `Invalid` unless every expression compiles."""
    for where, source in expressions_in(template, place):
        if reason := problem_in(source, _untyped(variables), is_a_condition=False):
            raise Invalid({where: f"{{{{ {source[:100]} }}}} is not valid CEL: {reason}."})


def problem_in(
    source: str, variables: cel.Variables, functions: tuple[cel.Function, ...] = (), *, is_a_condition: bool
) -> str | cel.Fault | None:
    """`cel.problem_in`, within the bounds."""
    try:
        return bounded(cel.problem_in, source, variables, is_a_condition, functions, is_a_check=True)
    except TooCostly as cost:
        return f"compiling it takes {cost}"


def expressions_in(template: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Yields the place (the path in the template) and the source of each expression."""
    if isinstance(template, dict | list):
        for key, item in template.items() if isinstance(template, dict) else enumerate(template):
            yield from expressions_in(item, join_place(place, key))
    elif isinstance(template, str):
        yield from ((place, source) for source in _split(template, place)[1::2])


@lru_cache(maxsize=8192)
def paths_in(source: str, variables: tuple[str, ...]) -> tuple[Path, ...]:
    """The paths that an expression reads, of those that start at one of the variables."""
    paths = []
    for token in _WORD.finditer(source):
        if token["name"] in variables:
            path, position = [token["name"]], token.end()
            while selection := _SELECTION.match(source, position):
                path.append(next(name for name in selection.groups() if name is not None))
                position = selection.end()
            paths.append(tuple(path))
    return tuple(dict.fromkeys(paths))


def render(template: Any, values: Mapping[str, Any], place: str = "") -> Any:
    """Evaluates a template. A string that is one expression keeps its type; `ABSENT` values are left out."""
    limit = SizeLimit()
    return fill(template, lambda source, where: limit.add(evaluate(source, values, where), where), place)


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
    if len(text) > _QUICK_BYTES:
        require_a_thread()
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
    require_time_left()
    # A plain name is looked up here, since CEL would reorder an object's keys and refuse a large number.
    if _PATH.fullmatch(source) and (names := ["".join(name) for name in _NAME.findall(source)])[0] in values:
        value: Any = values
        for name in names:
            value = value.get(name, ABSENT) if isinstance(value, Mapping) else ABSENT
        return value
    try:
        found = bounded(cel.value_of, source, _untyped(values), dict(values))
    except TooCostly as cost:
        raise Invalid({place: f"The template takes {cost}. Simplify it, or give it less."}) from None
    if isinstance(found, cel.Fault):
        raise _failed(place, is_missing=found is cel.Fault.MISSING)
    return found[0] if found else ABSENT


def _untyped(names: Iterable[str]) -> cel.Variables:
    return tuple((name, "DYN") for name in names)


def _failed(place: str, *, is_missing: bool) -> Invalid:
    cause = (
        "needs a value that was not given"
        if is_missing
        else "cannot be worked out. Check the values' types and size"
    )
    return Invalid({place: f"The template {cause}."})


class SizeLimit:
    """Limits the size and depth of the values that templates build, which each one could otherwise double."""

    def __init__(self, most: int = MAX_REPLY_BYTES) -> None:
        self._left = most

    def add(self, value: Any, place: str) -> Any:
        pending, size = [(value, 0)], 0
        while pending:
            part, depth = pending.pop()
            size += 2 + (len(part) if isinstance(part, str | dict | list) else 0)
            if size > self._left or depth > 2 * MAX_NESTING:
                message = f"The value is over {MAX_REPLY_BYTES // MIB} MiB, or nested too deeply. Keep less."
                raise Invalid({place: message})
            if size > _QUICK_BYTES:
                require_a_thread()
            if isinstance(part, dict | list):
                size -= len(part)
                inner = [*part, *part.values()] if isinstance(part, dict) else part
                pending += [(one, depth + 1) for one in inner]
        self._left -= size
        return value
