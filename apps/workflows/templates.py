"""A workflow's templates. Unlike a tool's, they fail on a value that is missing, unless it is optional."""

from collections.abc import Iterator, Mapping
from typing import Any

from apps.core.data import expressions
from apps.core.data.expressions import Path
from apps.core.errors import Invalid
from apps.policy import callers

VARIABLES = ("input", "run", "principal", "nodes")
IN_A_LOOP = (*VARIABLES, "item", "index")
#: The node fields that hold one expression, around which braces are optional.
BARE_FIELDS = ("when", "items")
#: The node fields that hold templates, except a loop's `output`.
FIELDS = (
    *("arguments", "idempotency_key", "instructions", "prompt", "input", "value", "message", "query"),
    *("filter", "seconds", "until", *BARE_FIELDS),
)


def template_in(node: Mapping[str, Any], name: str) -> Any:
    given = node.get(name)
    is_bare = name in BARE_FIELDS and isinstance(given, str) and not given.startswith("{{")
    return f"{{{{ {given}\n}}}}" if is_bare else given


def render(template: Any, values: Mapping[str, Any], place: str) -> Any:
    size_limit = expressions.SizeLimit()

    def value_of(source: str, where: str) -> Any:
        try:
            value = expressions.evaluate(source, _narrowed(values, paths_in(source)), where)
        except Invalid as error:
            raise Invalid({where: f"{error.problems[where]} It is {_quoted(source)}."}) from None
        if value is expressions.ABSENT and "?" not in source:
            message = f"{_quoted(source)} has no value. If it may be missing, write a.?b in place of a.b."
            raise Invalid({where: message})
        return size_limit.add(value, where)

    result = expressions.fill(template, value_of, place)
    return None if result is expressions.ABSENT else result


def paths_read(template: Any) -> Iterator[tuple[str, Path]]:
    """Yields each path that the template reads, with the place of its expression."""
    for place, source in expressions.expressions_in(template):
        for path in paths_in(source):
            if path[0] not in callers.TEMPLATE_FIELDS or path in callers.paths_read(source):
                yield place, path


def paths_in(source: str) -> tuple[Path, ...]:
    return expressions.paths_in(source, IN_A_LOOP)


def value_at(values: Any, path: Path) -> Any:
    for name in path:
        values = values.get(name) if isinstance(values, Mapping) else None
    return values


def _narrowed(values: Mapping[str, Any], paths: tuple[Path, ...]) -> dict[str, Any]:
    """Keeps only the values under `paths`.

    CEL copies all that it is given, so each expression would otherwise cost as much as the run's whole state.
    """
    return {**dict.fromkeys(values), **_only(values, list(paths))}


def _only(value: Any, paths: list[Path]) -> Any:
    if not isinstance(value, Mapping):
        return value
    if () in paths:
        return value if isinstance(value, dict) else dict(value)
    names = dict.fromkeys(path[0] for path in paths if path[0] in value)
    return {name: _only(value[name], [path[1:] for path in paths if path[0] == name]) for name in names}


def _quoted(source: str) -> str:
    return f"{{{{ {source[:100]} }}}}"
