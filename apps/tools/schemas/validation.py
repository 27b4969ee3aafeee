"""JSON Schemas for tools' arguments. A `$ref` may point only inside its own schema: nothing is fetched."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012
from rest_framework import serializers

from apps.core.data.text import map_text, storable
from apps.core.errors import Invalid, join_place
from apps.core.loop import require_a_thread
from apps.tools.schemas.keywords import with_safe_keywords

MAX_SCHEMA_BYTES = 256 * 1024
_QUICK_CHARACTERS = 4000
_MAY_BE_SLOW = re.compile(r'"(?:\$\w*[rR]ef"|pattern|unevaluated|\w+Of")')

_UNKNOWN, _FORBIDDEN = "The tool takes no such argument.", "The tool's schema does not allow this."
_REWORDED = {_UNKNOWN: "The schema has no such field.", _FORBIDDEN: "The schema does not allow this."}


@extend_schema_field(OpenApiTypes.OBJECT)
class InputSchema(serializers.Field[dict[str, Any], Any, dict[str, Any], Any]):
    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not isinstance(data, dict) or data.get("type", "object") != "object":
            raise serializers.ValidationError("Expected a JSON Schema of type object.")
        if len(json.dumps(data)) > MAX_SCHEMA_BYTES:
            raise serializers.ValidationError(f"A schema may have up to {MAX_SCHEMA_BYTES // 1024} KiB.")
        if map_text(data, storable) != data:
            raise serializers.ValidationError("Remove the NUL character or the lone surrogate.")
        if not isinstance(data.get("$schema", ""), str):
            raise serializers.ValidationError({"$schema": ["Expected the URL of a JSON Schema draft."]})
        try:
            _validator_class(data).check_schema(data)
            _check_references(data)
        except SchemaError as error:
            problem = [f"Not a valid JSON Schema: {error.message[:200]}."]
            raise serializers.ValidationError(
                {_place("", error): problem} if error.path else problem
            ) from None
        except (RecursionError, ValueError, OverflowError, TypeError, AttributeError):
            raise serializers.ValidationError(
                "This schema cannot be read. Simplify it, and check its $id."
            ) from None
        return data

    def to_representation(self, value: dict[str, Any]) -> dict[str, Any]:
        return value


def check_arguments(
    schema: dict[str, Any], arguments: Any, counts: Callable[[ValidationError], bool] | None = None
) -> None:
    """Raises `Invalid` for arguments that do not fit. With `counts`, only for the errors that it accepts."""
    if not isinstance(arguments, dict):
        raise Invalid({"arguments": "Expected a JSON object."})
    if len(text := json.dumps(schema)) > _QUICK_CHARACTERS or _MAY_BE_SLOW.search(text):
        require_a_thread()
    # With `$schema` left in, a reference to the root would switch back to the stock keywords.
    rules = {key: value for key, value in schema.items() if key != "$schema"}
    errors = with_safe_keywords(_validator_class(schema))(rules, registry=Registry()).iter_errors(arguments)
    errors = filter(counts, errors) if counts else errors
    try:
        problems = dict(problem for error in islice(errors, Invalid.SHOWN) for problem in _explain(error))
    except TimeoutError:
        problems = {"arguments": "A value takes too long to match against its pattern. Send a shorter one."}
    except RecursionError:
        problems = {"arguments": "The tool's schema refers to itself without end. An owner can correct it."}
    if problems:
        raise Invalid(problems)


def checked_object(schema: dict[str, Any], given: Any, place: str) -> dict[str, Any]:
    """Validates an object other than a tool's arguments, and fills in the defaults of missing fields."""
    rules = schema.get("properties", {})
    defaults = {
        name: rule["default"] for name, rule in rules.items() if isinstance(rule, dict) and "default" in rule
    }
    content = {**defaults, **given} if isinstance(given, dict) else given
    try:
        check_arguments(schema, content)
    except Invalid as error:
        problems = {
            join_place(place, where.removeprefix("arguments").removeprefix(".")): _REWORDED.get(what, what)
            for where, what in error.problems.items()
        }
        raise Invalid(problems) from None
    return dict(content)


def _validator_class(schema: dict[str, Any]) -> type[Validator]:
    return validator_for(schema, default=Draft202012Validator)


def _check_references(schema: dict[str, Any]) -> None:
    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    pending = [(root, Registry().resolver_with_root(root))]
    while pending:
        resource, resolver = pending.pop()
        inner = (found for found in resource.subresources() if isinstance(found.contents, dict))
        pending += [(found, resolver.in_subresource(found)) for found in inner]
        for ref in filter(None, map(resource.contents.get, ("$ref", "$dynamicRef"))):
            try:
                target = resolver.lookup(ref).contents
            except (Unresolvable, TypeError, ValueError):
                target = None
            if not isinstance(target, dict | bool):
                message = f"The $ref {ref[:100]!r} is not a schema inside this one. Copy it into $defs."
                raise serializers.ValidationError(message)


def _explain(error: ValidationError) -> Iterator[tuple[str, str]]:
    """Yields a place and a message for each problem.

    jsonschema's messages quote the value, which may be private.
    """
    place, rule = _place("arguments", error), error.validator_value
    if error.validator == "required" and isinstance(rule, list) and isinstance(error.instance, dict):
        yield from (
            (join_place(place, name), "This is required.") for name in rule if name not in error.instance
        )
    elif error.validator == "additionalProperties" and isinstance(error.schema, dict):
        known, patterns = error.schema.get("properties", {}), error.schema.get("patternProperties", {})
        assert isinstance(error.instance, dict)
        for name in error.instance:
            if name not in known and not any(re.search(pattern, name) for pattern in patterns):
                yield join_place(place, name[:64]), _UNKNOWN
    elif error.validator is None:
        yield place, _FORBIDDEN
    else:
        yield place, f"Must satisfy {error.validator}: {json.dumps(rule)[:200]}."


def _place(root: str, error: ValidationError | SchemaError) -> str:
    for part in error.absolute_path:
        root = join_place(root, part if isinstance(part, int) else part[:64])
    return root
