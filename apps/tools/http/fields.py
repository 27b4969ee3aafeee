"""The `http` part of a tool's definition."""

from collections.abc import Iterator
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.core.data import expressions
from apps.core.data.redaction import is_sensitive
from apps.core.data.text import map_text, storable
from apps.core.drf.serializers import Definition
from apps.core.errors import Invalid, join_place
from apps.policy.callers import TEMPLATE_FIELDS
from apps.secrets.headers import Headers
from apps.tools.http import identity
from apps.tools.http.paths import ToolUrl

METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
ENCODINGS = ["json", "form", "multipart"]

_ONLY_IN_HEADERS = "A secret can be sent only in a header: use auth, or headers."


class Method(serializers.ChoiceField):
    def to_internal_value(self, data: Any) -> Any:
        return super().to_internal_value(data.upper() if isinstance(data, str) else data)


@extend_schema_field(OpenApiTypes.ANY)
class RequestTemplate(serializers.Field[Any, Any, Any, Any]):
    """JSON with CEL over `args`, `run` and `principal` in its strings."""

    def to_internal_value(self, data: Any) -> Any:
        if map_text(data, storable) != data:
            raise serializers.ValidationError("Remove the NUL character or the lone surrogate.")
        problems = dict(_credentials_in(data, ""))
        try:
            expressions.check(data, ("args", *TEMPLATE_FIELDS))
            identity.check(data)
        except Invalid as error:
            problems |= error.problems
        if problems:
            raise serializers.ValidationError({place: [message] for place, message in problems.items()})
        return data

    def to_representation(self, value: Any) -> Any:
        return value


def _credentials_in(template: Any, place: str) -> Iterator[tuple[str, str]]:
    if isinstance(template, list):
        for index, item in enumerate(template):
            yield from _credentials_in(item, join_place(place, index))
    elif isinstance(template, dict):
        for key, item in template.items():
            is_fixed = not isinstance(item, dict | list | bool) and item and "{{" not in str(item)
            if is_fixed and (key == "secret_id" or is_sensitive(key)):
                yield join_place(place, key), f"A definition never holds a credential. {_ONLY_IN_HEADERS}"
            yield from _credentials_in(item, join_place(place, key))


@extend_schema_field(OpenApiTypes.OBJECT)
class TemplatedHeaders(Headers):
    """Each value is a template, or `{secret_id}` with an optional `prefix`."""

    def is_fixed(self, text: str) -> bool:
        return "{{" not in RequestTemplate().to_internal_value(text)


class HttpSerializer(Definition):
    method = Method(METHODS, default="POST")
    url = ToolUrl(
        help_text="Each {name} in the path is filled from the argument of that name. The path and the query "
        "may also have {{run.end_user}}, {{principal.email}} and {{principal.id}}."
    )
    headers = TemplatedHeaders(required=False)
    query = RequestTemplate(required=False)
    body = RequestTemplate(required=False)
    encoding = serializers.ChoiceField(
        ENCODINGS, required=False, help_text="Of the body. The default is json."
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        encoding = attrs.get("encoding", "json")
        needs_fields = ["query"] if encoding == "json" else ["query", "body"]
        for part in needs_fields:
            if not isinstance(attrs.get(part, {}), dict | str):
                raise serializers.ValidationError({part: "Expected names, each with its template."})
        if attrs["method"] == "GET" and "body" in attrs:
            raise serializers.ValidationError({"body": "A GET has no body. Use query, or another method."})
        if encoding == "multipart" and "content-type" in map(str.lower, attrs.get("headers", {})):
            raise serializers.ValidationError({"headers": "With multipart, Content-Type is set for you."})
        declared = {name.lower(): value for name, value in attrs.get("headers", {}).items()}.get(
            "content-type", "json"
        )
        if encoding == "json" and attrs["method"] != "GET" and "json" not in str(declared).lower():
            raise serializers.ValidationError(
                {"headers": "The body is JSON, and Content-Type says otherwise. Set encoding."}
            )
        return {part: value for part, value in attrs.items() if (part, value) != ("encoding", "json")}
