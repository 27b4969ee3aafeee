"""Converts a description's schemas into JSON Schemas that a tool can have.

Only keywords with a valid value are kept, so the result needs no further check. Each schema is converted
once, however many operations use it.
"""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from apps.tools.openapi.description import Description, Unsupported, flag
from apps.tools.schemas.validation import MAX_SCHEMA_BYTES, is_usable_pattern

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_ONE = (
    *("items", "contains", "unevaluatedItems", "contentSchema", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "dependentSchemas")
_NESTED = {*_ONE, *_LISTS, *_MAPS}
#: Their schemas apply to the value itself, and not to a part of it.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")
#: Room for the key `$defs`, and for the quotes and commas round each of its names.
_SPARE_BYTES, _BYTES_PER_NAME = 100, 8


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(one, str) for one in value)


_TESTS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("default", "const"), lambda value: True),
    **dict.fromkeys(
        ("title", "description", "format", "pattern", "contentMediaType", "contentEncoding"),
        lambda value: isinstance(value, str),
    ),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(
        (f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")),
        lambda value: _is_number(value) and value >= 0 and value % 1 == 0,
    ),
    **dict.fromkeys(("uniqueItems", "deprecated"), lambda value: isinstance(value, bool)),
    **dict.fromkeys(_ONE, lambda value: isinstance(value, dict | bool)),
    **dict.fromkeys((*_LISTS, "enum"), lambda value: isinstance(value, list) and bool(value)),
    **dict.fromkeys(_MAPS, lambda value: isinstance(value, dict)),
    "type": lambda value: value in _TYPES or (_is_names(value) and bool(value) and set(value) <= set(_TYPES)),
    "required": _is_names,
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "dependentRequired": lambda value: (
        isinstance(value, dict)
        and all(_is_names(one) and len(set(one)) == len(one) for one in value.values())
    ),
}


@dataclass
class Converted:
    #: What it was made from. Keeping that also keeps its id from being used again.
    source: Any
    schema: Any = None
    size: int = 0
    #: The names of the definitions that it refers to, each with whether that applies to the value itself.
    refs: dict[str, bool] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    problem: str = ""


class Schemas:
    def __init__(self, description: Description) -> None:
        self._description = description
        self._converted: dict[int, Converted] = {}
        self._names: dict[int, str] = {}
        self._sources: dict[str, Any] = {}
        self._is_usable_pattern = cache(is_usable_pattern)

    def convert(self, schema: Any) -> Converted:
        is_bare = isinstance(schema, dict) and not (schema.keys() & _TESTS.keys()) - {"description", "title"}
        source = self._description.follow(schema) if is_bare and not _is_nullable(schema) else schema
        if (found := self._converted.get(id(source))) is None:
            found = Converted(source)
            try:
                found.schema = self._convert(source, found, root=source, is_in_place=True)
                found.size = len(json.dumps(found.schema))
            except Unsupported as why:
                found.problem = str(why)
            self._converted[id(source)] = found
        if found.problem:
            raise Unsupported(found.problem)
        return found

    def with_definitions(
        self, schema: dict[str, Any], parts: list[Converted]
    ) -> tuple[dict[str, Any], list[str]]:
        """Adds what the schema's `parts` refer to, nearest first while there is room. Also gives warnings."""
        definitions: dict[str, Any] = {name: {} for part in parts for name in part.refs}
        self._description.count(sum(part.size // 50 for part in parts))
        room = MAX_SCHEMA_BYTES - _SPARE_BYTES - len(json.dumps(schema)) - _room_for(list(definitions))
        if room < 0:
            raise Unsupported(f"Its arguments take over {MAX_SCHEMA_BYTES // 1024} KiB to describe.")
        warnings = [warning for part in parts for warning in part.warnings]
        pending, in_place = deque(definitions), {}
        while pending:
            one = self.convert(self._sources[name := pending.popleft()])
            self._description.count(5 + len(one.refs) + len(one.warnings))
            new = [ref for ref in one.refs if ref not in definitions]
            if (room := room - one.size - _room_for(new)) < 0:
                warnings.append(
                    f"Its schemas take over {MAX_SCHEMA_BYTES // 1024} KiB, so the most deeply nested values "
                    "are neither described nor checked."
                )
                break
            definitions |= {**{ref: {} for ref in new}, name: one.schema}
            if refs := [ref for ref, is_in_place in one.refs.items() if is_in_place]:
                in_place[name] = refs
            pending += new
            warnings += one.warnings
        try:
            TopologicalSorter(in_place).prepare()
        except CycleError as cycle:
            raise Unsupported(f"Its schema {cycle.args[1][0]} is defined by itself, without end.") from None
        return {**schema, **({"$defs": definitions} if definitions else {})}, warnings

    def _convert(self, schema: Any, into: Converted, *, root: Any, is_in_place: bool) -> Any:
        """`root` is what a `$recursiveRef` means here."""
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else {}
        self._description.count(10 + len(schema))
        root = schema if schema.get("$recursiveAnchor") is True else root
        result = self._valid_keywords(self._in_todays_dialect(schema), into)
        self._leave_out_read_only(result)
        for key in [key for key in result if key in _NESTED]:
            where = {"root": root, "is_in_place": is_in_place and key in _IN_PLACE}
            if key in _ONE:
                result[key] = self._convert(result[key], into, **where)
            elif key in _LISTS:
                result[key] = [self._convert(one, into, **where) for one in result[key]]
            else:
                result[key] = {name: self._convert(one, into, **where) for name, one in result[key].items()}
        ref = schema.get("$ref", schema.get("$dynamicRef"))
        if ref is not None or "$recursiveRef" in schema:
            name = self._name_for(root if ref is None else self._description.target(ref), ref or "recursive")
            into.refs[name] = into.refs.get(name, False) or is_in_place
            result["$ref"] = f"#/$defs/{name}"
        return {"anyOf": [result, {"type": "null"}]} if _is_nullable(schema) else result

    def _in_todays_dialect(self, schema: dict[str, Any]) -> dict[str, Any]:
        result = dict(schema)
        for bound in ("Minimum", "Maximum"):
            # Before OpenAPI 3.1, `exclusiveMinimum` and `exclusiveMaximum` are flags on the plain bound.
            key = f"exclusive{bound}"
            if isinstance(result.get(key), bool) and result.pop(key) and bound.lower() in result:
                result[key] = result.pop(bound.lower())
        if isinstance(result.get("items"), list):
            result["prefixItems"], result["items"] = result["items"], result.get("additionalItems")
        if result.get("type") == "file":
            result |= {"type": "string", "format": "binary"}
        if isinstance(result.get("type"), list):
            result["type"] = ["null" if one is None else one for one in result["type"]]
        if "discriminator" in result and "oneOf" in result and "anyOf" not in result:
            # The discriminator tells the alternatives apart, so a value may well fit several.
            result["anyOf"] = result.pop("oneOf")
        if isinstance(result.get("allOf"), list):
            result["allOf"] = [self._as_a_parent(one, schema) for one in result["allOf"]]
        return result

    def _as_a_parent(self, schema: Any, child: dict[str, Any]) -> Any:
        """A parent may list its children as alternatives. A child that kept those would contain itself."""
        parent = self._description.follow(schema)
        for key in ("oneOf", "anyOf") if isinstance(parent, dict) else ():
            if any(self._description.follow(one) is child for one in parent.get(key) or ()):
                return {name: value for name, value in parent.items() if name != key}
        return schema

    def _valid_keywords(self, schema: dict[str, Any], into: Converted) -> dict[str, Any]:
        result = {}
        for key, value in schema.items():
            if key not in _TESTS or (value is None and key not in ("default", "const")):
                continue
            patterns = [value] if key == "pattern" else value if key == "patternProperties" else ()
            if _TESTS[key](value) and all(map(self._is_usable_pattern, patterns)):
                is_a_set = key in ("type", "required") and isinstance(value, list)
                result[key] = list(dict.fromkeys(value)) if is_a_set else value
            else:
                into.warnings.append(
                    f"A schema's {key}, {json.dumps(value)[:60]}, is not valid and is ignored."
                )
        if schema.get("patternProperties") and "patternProperties" not in result:
            result.pop("additionalProperties", None)
        return result

    def _leave_out_read_only(self, schema: dict[str, Any]) -> None:
        """A request leaves out what only the server writes."""
        if "required" in schema:
            inherited = self._description.properties_of({"allOf": schema.get("allOf")})
            rules = {**inherited, **schema.get("properties", {})}
            schema["required"] = [one for one in schema["required"] if not self._is_read_only(rules.get(one))]
        if "properties" in schema:
            rules = schema["properties"]
            schema["properties"] = {name: one for name, one in rules.items() if not self._is_read_only(one)}

    def _is_read_only(self, rule: Any) -> bool:
        return isinstance(rule, dict) and any(
            isinstance(one, dict) and flag(one, "readOnly") for one in (rule, self._description.follow(rule))
        )

    def _name_for(self, source: Any, ref: str) -> str:
        if id(source) not in self._names:
            name = "".join(c if c.isascii() and c.isalnum() else "_" for c in ref.rpartition("/")[2][:100])
            while name in self._sources or not name:
                name = f"{name}_{len(self._sources)}"
            self._names[id(source)], self._sources[name] = name, source
        return self._names[id(source)]


def _is_nullable(schema: dict[str, Any]) -> bool:
    return bool(flag(schema, "nullable") or flag(schema, "x-nullable"))


def _room_for(names: list[str]) -> int:
    return sum(len(name) + _BYTES_PER_NAME for name in names)
