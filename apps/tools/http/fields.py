"""The `http` part of a tool's definition."""

from collections.abc import Iterator
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.core.data import expressions
from apps.core.data.redaction import is_sensitive
from apps.core.data.text import map_text, storable, suggest
from apps.core.drf.serializers import Definition
from apps.core.errors import Invalid, join_place
from apps.policy.callers import TEMPLATE_FIELDS
from apps.secrets.headers import Headers
from apps.tools.http import identity
from apps.tools.http.paths import ToolUrl, placeholders
from apps.tools.http.styles import MEDIA_TYPE, OTHERS, STYLES_IN

METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
ENCODINGS = ["json", "form", "multipart", "raw"]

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


@extend_schema_field(OpenApiTypes.OBJECT)
class Cookies(RequestTemplate):
    def to_internal_value(self, data: Any) -> Any:
        if not (isinstance(data, dict) and all(name and isinstance(one, str) for name, one in data.items())):
            raise serializers.ValidationError("Expected names, each with its template as text.")
        return super().to_internal_value(data)


class StyleSerializer(Definition):
    part = serializers.ChoiceField(list(STYLES_IN))
    name = serializers.CharField(
        max_length=200, trim_whitespace=False, help_text="As it is sent, or * for all others in that part."
    )
    style = serializers.ChoiceField(  # type: ignore[assignment]
        list(dict.fromkeys(style for styles in STYLES_IN.values() for style in styles)),
        required=False,
        help_text="As in OpenAPI. By default simple in a path or a header, and otherwise form.",
    )
    explode = serializers.BooleanField(required=False, help_text="By default true only for form.")
    allow_reserved = serializers.BooleanField(
        required=False, help_text="Leave : / ? @ and the like unencoded."
    )
    content_type = serializers.CharField(
        max_length=200, required=False, help_text="In place of a style, such as application/json."
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        part, allowed = attrs["part"], STYLES_IN[attrs["part"]]
        if attrs.get("style", allowed[0]) not in allowed:
            raise serializers.ValidationError({"style": f"In the {part}, use one of: {', '.join(allowed)}."})
        if attrs.get("allow_reserved") and part not in ("query", "body"):
            raise serializers.ValidationError({"allow_reserved": "Only a query or a form can have this."})
        if attrs.get("style") == "deepObject" and attrs.get("explode") is False:
            raise serializers.ValidationError({"explode": "A deepObject is always exploded."})
        if "content_type" in attrs and not MEDIA_TYPE.fullmatch(attrs["content_type"]):
            raise serializers.ValidationError({"content_type": "Give a type such as application/json."})
        if "content_type" in attrs and attrs.keys() & {"style", "explode"}:
            raise serializers.ValidationError({"content_type": "Give this or a style, but not both."})
        return {key: value for key, value in attrs.items() if (key, value) != ("allow_reserved", False)}


def _style_problems(http: dict[str, Any]) -> Iterator[tuple[int, str]]:
    seen, in_path = set(), dict.fromkeys(placeholders(http["url"]))
    templates = {"headers": {}, "cookies": {}, **http, "path": in_path}
    for index, one in enumerate(http.get("styles", ())):
        part, name = one["part"], one["name"]
        if (part, name) in seen:
            yield index, f"{name!r} has two styles. Keep one."
        elif part == "body" and http.get("encoding") not in ("form", "multipart"):
            yield index, "Only the fields of a form or of multipart have styles. Set encoding."
        elif part == "body" and http["encoding"] == "multipart" and one.get("allow_reserved"):
            yield index, "Nothing in multipart is percent-encoded. Leave out allow_reserved."
        elif isinstance(names := templates.get(part), dict) and name != OTHERS and name not in names:
            yield index, f"There is no {name!r} in the {part}.{suggest(name, list(names))}"
        seen.add((part, name))


class HttpSerializer(Definition):
    method = Method(METHODS, default="POST")
    url = ToolUrl(
        help_text="Each {name} in the path is filled from the argument of that name. The path and the query "
        "may also have {{run.end_user}}, {{principal.email}} and {{principal.id}}."
    )
    headers = TemplatedHeaders(required=False)
    cookies = Cookies(required=False, help_text="Names, each with its template.")
    query = RequestTemplate(required=False)
    body = RequestTemplate(required=False)
    encoding = serializers.ChoiceField(
        ENCODINGS, required=False, help_text="Of the body. The default is json."
    )
    styles = serializers.ListField(
        child=StyleSerializer(),
        required=False,
        max_length=1000,
        help_text="How lists and objects are written.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        encoding = attrs.get("encoding", "json")
        needs_fields = ["query"] if encoding in ("json", "raw") else ["query", "body"]
        for part in needs_fields:
            if not isinstance(attrs.get(part, {}), dict | str):
                raise serializers.ValidationError({part: "Expected names, each with its template."})
        if attrs["method"] == "GET" and "body" in attrs:
            raise serializers.ValidationError({"body": "A GET has no body. Use query, or another method."})
        if encoding == "raw" and "body" not in attrs:
            raise serializers.ValidationError(
                {"body": "A raw body needs a template, such as {{ args.text }}."}
            )
        for index, problem in _style_problems(attrs):
            raise serializers.ValidationError({join_place("styles", index): problem})
        if encoding == "multipart" and "content-type" in map(str.lower, attrs.get("headers", {})):
            raise serializers.ValidationError({"headers": "With multipart, Content-Type is set for you."})
        declared = {name.lower(): value for name, value in attrs.get("headers", {}).items()}.get(
            "content-type", "json"
        )
        if encoding == "json" and attrs["method"] != "GET" and "json" not in str(declared).lower():
            raise serializers.ValidationError(
                {"headers": "The body is JSON, and Content-Type says otherwise. Set encoding."}
            )
        # A default is left out, so that stating it changes no digest.
        defaults = [("encoding", "json"), ("cookies", {}), ("styles", [])]
        return {part: value for part, value in attrs.items() if (part, value) not in defaults}
