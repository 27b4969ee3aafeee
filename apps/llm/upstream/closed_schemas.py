"""Rewrites an answer's schema into the subset of JSON Schema that Anthropic, or OpenAI, can enforce."""

import json
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

_KEPT = ("type", "title", "description", "required", "$ref")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_ALTERNATIVES = {"anyOf": "anyOf", "oneOf": "anyOf", "allOf": "allOf"}
#: Metadata keywords, which do not constrain a value.
_NOTES = ("$schema", "$id", "$comment")
#: Anthropic compiles no schema with more of these.
_MOST_OPTIONAL, _MOST_UNIONS = 24, 16


class _Inexpressible(Exception):
    """Raised if the provider's subset of JSON Schema would reject valid answers."""


def close(schema: Schema) -> tuple[Schema | None, set[str]]:
    """Returns the rewritten schema, or None if there is none, and the keywords moved into descriptions."""
    left_out: set[str] = set()
    parts = list(_parts_of(closed)) if (closed := _closed_if_possible(schema, left_out)) else []
    optional = sum(len(_optional_in(part)) for part in parts)
    unions = sum("anyOf" in part or isinstance(part.get("type"), list) for part in parts)
    return (closed, left_out) if optional <= _MOST_OPTIONAL and unions <= _MOST_UNIONS else (None, set())


def strict(schema: Schema) -> Schema | None:
    """Returns the schema for OpenAI's strict mode, or None if that would demand what the schema does not."""
    parts = list(_parts_of(closed)) if (closed := _closed_if_possible(schema, set())) else []
    return closed if all(map(_is_strict, parts)) else None


def _is_strict(part: Schema) -> bool:
    if "$ref" in part:
        return len(part) == 1
    is_typed = bool(part.keys() & {"type", "anyOf"})
    return is_typed and "allOf" not in part and part.get("format") != "uri" and not _optional_in(part)


def _optional_in(part: Schema) -> set[str]:
    return set(part.get("properties", {})) - set(part.get("required", []))


def _parts_of(closed: Schema) -> Iterator[Schema]:
    yield closed
    named = [one for name in ("properties", "$defs", "definitions") for one in closed.get(name, {}).values()]
    for part in filter(
        None, [*named, *closed.get("anyOf", []), *closed.get("allOf", []), closed.get("items")]
    ):
        yield from _parts_of(part)


def _closed_if_possible(schema: Schema, left_out: set[str]) -> Schema | None:
    try:
        _refuse_cycles(schema, schema, (), set())
        return _closed(schema, left_out)
    except (_Inexpressible, AttributeError, TypeError, RecursionError):
        left_out.clear()
        return None


def _closed(schema: Schema, left_out: set[str]) -> Schema:
    rest = {name: rule for name, rule in schema.items() if name not in _NOTES}
    closed = {name: rest.pop(name) for name in _KEPT if name in rest}
    for name in rest.keys() & {"$defs", "definitions", "properties"}:
        closed[name] = {key: _closed(rule, left_out) for key, rule in rest.pop(name).items()}
    for name in rest.keys() & _ALTERNATIVES.keys():
        closed[_ALTERNATIVES[name]] = [_closed(rule, left_out) for rule in rest.pop(name)]
    if "items" in rest:
        closed["items"] = _closed(rest.pop("items"), left_out)
    is_kept = {
        "enum": not any(isinstance(value, dict | list) for value in rest.get("enum", [])),
        "const": not isinstance(rest.get("const"), dict | list),
        "format": rest.get("format") in _FORMATS,
        "minItems": rest.get("minItems") in (0, 1),
    }
    closed |= {name: rest.pop(name) for name in is_kept if is_kept[name] and name in rest}
    if "properties" in closed:
        closed.setdefault("type", "object")
    if not closed.keys() & {"type", "$ref", "enum", "const", "anyOf", "allOf"}:
        raise _Inexpressible
    # Alternatives may have only notes beside them, and a closed object has no room for an unlisted name.
    has_unlisted = not set(closed.get("required", [])) <= set(closed.get("properties", {}))
    if has_unlisted or closed.keys() >= {"anyOf", "type"}:
        raise _Inexpressible
    if "object" in closed.get("type", ""):
        others = rest.pop("additionalProperties", True)
        # Closing an object that exists for its additional properties would force it to be empty.
        if (
            isinstance(others, dict)
            or "patternProperties" in rest
            or (others and not closed.get("properties"))
        ):
            raise _Inexpressible
        closed["additionalProperties"] = False
    if rest:
        left_out |= rest.keys()
        closed["description"] = f"{closed.get('description', '')} Also: {json.dumps(rest)}".lstrip()
    return closed


def _refuse_cycles(value: Any, root: Schema, followed: tuple[str, ...], cleared: set[str]) -> None:
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _refuse_cycles(item, root, followed, cleared)
    ref = value.get("$ref") if isinstance(value, dict) else None
    if not isinstance(ref, str) or ref in cleared:
        return
    _, *path = ref.split("/")
    if ref in followed or len(path) != 2 or path[0] not in ("$defs", "definitions"):
        raise _Inexpressible
    _refuse_cycles(root.get(path[0], {}).get(path[1]), root, (*followed, ref), cleared)
    cleared.add(ref)
