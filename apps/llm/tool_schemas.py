"""Rewrites a tool's schema so that providers accept it. Arguments are still checked against the original."""

from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]

_ONE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref", "$schema", "$id")

_GEMINI_TYPES = ("string", "number", "integer", "boolean", "array", "object")
_GEMINI_KEEPS = (
    "type",
    "description",
    "enum",
    "minimum",
    "maximum",
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
    "pattern",
)
_GEMINI_CANNOT = ("anyOf", "oneOf", "allOf", "$ref", "const", "prefixItems", "patternProperties")


def portable(schema: Schema) -> Schema:
    """Rewrites a schema to have a plain object at its root, and `items` in every array."""
    root = {
        name: rule for name, rule in _flattened(schema, schema, 0).items() if name not in _NOT_AT_THE_ROOT
    }
    return _walk({**root, "type": "object"}, _with_items)


def gemini_parameters(schema: Schema) -> dict[str, Schema]:
    """The part of a function's declaration that describes its arguments, from a portable schema."""
    if not (schema["properties"] or schema.get("additionalProperties") or schema.get("patternProperties")):
        return {}
    try:
        return {"parameters": _as_openapi(schema)}
    except ValueError:
        return {"parametersJsonSchema": schema}


def _flattened(schema: Any, root: Schema, depth: int) -> Schema:
    """Gathers the properties of a schema's alternatives and of what it refers to."""
    if not isinstance(schema, dict) or depth > 3:
        return {"properties": {}}
    certain = [
        _flattened(part, root, depth + 1) for part in [*schema.get("allOf", []), _referent(schema, root)]
    ]
    possible = [
        _flattened(part, root, depth + 1) for part in [*schema.get("anyOf", []), *schema.get("oneOf", [])]
    ]
    properties = {
        name: rule
        for part in [*possible, *certain, schema]
        for name, rule in part.get("properties", {}).items()
    }
    required = list(dict.fromkeys(name for part in [schema, *certain] for name in part.get("required") or []))
    return {**schema, "properties": properties, **({"required": required} if required else {})}


def _referent(schema: Schema, root: Schema) -> Any:
    found: Any = root if schema.get("$ref", "").startswith("#/") else None
    for name in schema.get("$ref", "").split("/")[1:]:
        found = found.get(name) if isinstance(found, dict) else None
    return found


def _walk(schema: Any, change: Callable[[Schema], Schema]) -> Schema:
    result = change(dict(schema) if isinstance(schema, dict) else {})
    for name, value in result.items():
        if name in _ONE and isinstance(value, dict):
            result[name] = _walk(value, change)
        elif name in _LISTS and isinstance(value, list):
            result[name] = [_walk(part, change) for part in value]
        elif name in _MAPS and isinstance(value, dict):
            result[name] = {key: _walk(part, change) for key, part in value.items()}
    return result


def _with_items(schema: Schema) -> Schema:
    items, kind = schema.get("items"), schema.get("type")
    if isinstance(items, list) and items:
        return {**schema, "items": {"anyOf": items}}
    is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
    return {**schema, "items": {}} if is_array and not isinstance(items, dict) else schema


def _as_openapi(schema: Schema) -> Schema:
    """Converts a schema to Gemini's subset of OpenAPI.

    Raises ValueError where the subset would mislead the model about a value's shape.
    """
    kind = schema.get("type")
    is_open_object = kind == "object" and not schema.get("properties")
    has_other_choices = any(not isinstance(choice, str) for choice in schema.get("enum", []))
    if kind not in _GEMINI_TYPES or is_open_object or has_other_choices or schema.keys() & _GEMINI_CANNOT:
        raise ValueError(kind)
    result = {name: schema[name] for name in _GEMINI_KEEPS if name in schema}
    if kind == "array":
        result["items"] = _as_openapi(schema["items"] or {"type": "string"})
    if kind == "object":
        result["properties"] = {name: _as_openapi(rule) for name, rule in schema["properties"].items()}
        result["required"] = [name for name in schema.get("required", []) if name in schema["properties"]]
    return result
