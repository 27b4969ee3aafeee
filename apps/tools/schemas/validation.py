"""Checks JSON Schemas, and values under them, within the bounds on time and memory."""

import json
from collections.abc import Callable
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from jsonschema import ValidationError
from rest_framework import serializers

from apps.core.bounded.evaluators import TooCostly
from apps.core.bounded.work import bounded
from apps.core.data.text import all_storable
from apps.core.errors import Invalid, join_place
from apps.tools.schemas import problems

MAX_SCHEMA_BYTES = 256 * 1024
#: Checking a schema takes far longer than checking a value of the same size.
SCHEMA_SECONDS = 10

_REWORDED = {
    problems.UNKNOWN: "The schema has no such field.",
    problems.FORBIDDEN: "The schema does not allow this.",
}


@extend_schema_field(OpenApiTypes.OBJECT)
class InputSchema(serializers.Field[dict[str, Any], Any, dict[str, Any], Any]):
    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not isinstance(data, dict) or data.get("type", "object") != "object":
            raise serializers.ValidationError("Expected a JSON Schema of type object.")
        if len(json.dumps(data)) > MAX_SCHEMA_BYTES:
            raise serializers.ValidationError(f"A schema may have up to {MAX_SCHEMA_BYTES // 1024} KiB.")
        if all_storable(data) != data:
            raise serializers.ValidationError("Remove the NUL character or the lone surrogate.")
        if not isinstance(data.get("$schema", ""), str):
            raise serializers.ValidationError({"$schema": ["Expected the URL of a JSON Schema draft."]})
        for place, problem in (self.problems_in(data) or {}).items():
            raise serializers.ValidationError({place: [problem]} if place else [problem])
        return data

    def problems_in(self, schema: dict[str, Any]) -> problems.Problems | None:
        try:
            return bounded(problems.in_schema, schema, is_a_check=True, seconds=SCHEMA_SECONDS)
        except TooCostly as cost:
            return {"": f"Reading this schema takes {cost}. Simplify it, and its patterns."}

    def to_representation(self, value: dict[str, Any]) -> dict[str, Any]:
        return value


class InstalledSchema(InputSchema):
    """A schema from the operator's own code. It is checked at once, wherever it is first needed."""

    def problems_in(self, schema: dict[str, Any]) -> problems.Problems | None:
        return problems.in_schema(schema)


def is_usable_pattern(pattern: str) -> bool:
    try:
        return not bounded(problems.in_pattern, pattern, is_a_check=True)
    except TooCostly:
        return False


def check_arguments(
    schema: dict[str, Any],
    arguments: Any,
    counts: Callable[[ValidationError], bool] | None = None,
    *,
    checks_formats: bool = False,
) -> None:
    """Raises `Invalid` for arguments that do not fit. With `counts`, only for the errors that it accepts."""
    if not isinstance(arguments, dict):
        raise Invalid({"arguments": "Expected a JSON object."})
    try:
        found = bounded(problems.in_arguments, schema, arguments, counts, checks_formats, is_a_check=True)
    except TooCostly as cost:
        found = {"arguments": f"Checking against the schema takes {cost}. Send less, or simplify the schema."}
    if found:
        raise Invalid(found)


def checked_object(
    schema: dict[str, Any], given: Any, place: str, *, checks_formats: bool = False
) -> dict[str, Any]:
    """Validates an object other than a tool's arguments, and fills in the defaults of missing fields."""
    rules = schema.get("properties", {})
    defaults = {
        name: rule["default"] for name, rule in rules.items() if isinstance(rule, dict) and "default" in rule
    }
    content = {**defaults, **given} if isinstance(given, dict) else given
    try:
        check_arguments(schema, content, checks_formats=checks_formats)
    except Invalid as error:
        reworded = {
            join_place(place, where.removeprefix("arguments").removeprefix(".")): _REWORDED.get(what, what)
            for where, what in error.problems.items()
        }
        raise Invalid(reworded) from None
    return dict(content)
