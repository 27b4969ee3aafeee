"""The `http` part of a tool's definition."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.core.data import expressions
from apps.core.data.redaction import is_sensitive
from apps.core.data.text import map_text, storable
from apps.core.drf.serializers import PLAINTEXT_CREDENTIAL, UNQUOTED_NUMBER, Definition
from apps.core.errors import Invalid, join_place
from apps.secrets.references import SecretName
from apps.tools.http.paths import ToolUrl

METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
ENCODINGS = ["json", "form", "multipart"]

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,100}")
OWN_HEADERS = {
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "upgrade",
    "te",
    "idempotency-key",
    "accept-encoding",
    "expect",
}
_CREDENTIAL_HEADER = re.compile(
    r"(api|auth|access|private|secret|subscription)[-_]?(key|token)|password|secret$", re.IGNORECASE
)
_CREDENTIAL_VALUE = re.compile(r"(bearer|basic) +[^\s{]", re.IGNORECASE)
_ONLY_IN_HEADERS = "A secret can be sent only in a header: use auth, or headers."


class Method(serializers.ChoiceField):
    def to_internal_value(self, data: Any) -> Any:
        return super().to_internal_value(data.upper() if isinstance(data, str) else data)


class HeaderName(serializers.CharField):
    def to_internal_value(self, data: Any) -> str:
        name = super().to_internal_value(data)
        if not _HEADER_NAME.fullmatch(name):
            raise serializers.ValidationError(
                "Give a header's name, such as X-API-Key, with no space or colon."
            )
        if name.lower() in OWN_HEADERS or name.lower().startswith("proxy-"):
            raise serializers.ValidationError(f"{name} is set when the request is sent, and cannot be given.")
        return name


def _header_text(**options: Any) -> serializers.RegexField:
    message = "A header can hold only printable ASCII, on one line."
    return serializers.RegexField(
        r"\A[ -~]*\Z", max_length=2000, error_messages={"invalid": message}, **options
    )


class SecretHeader(Definition):
    secret_id = SecretName()
    prefix = _header_text(required=False, trim_whitespace=False)


@extend_schema_field(OpenApiTypes.ANY)
class RequestTemplate(serializers.Field[Any, Any, Any, Any]):
    """JSON with CEL over `args` in its strings."""

    def to_internal_value(self, data: Any) -> Any:
        if map_text(data, storable) != data:
            raise serializers.ValidationError("Remove the NUL character or the lone surrogate.")
        problems = dict(_credentials_in(data, ""))
        try:
            expressions.check(data, ("args",))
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
class Headers(RequestTemplate):
    """Each value is a template, or `{secret_id}` with an optional `prefix`."""

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if (
            not isinstance(data, Mapping)
            or len({name.lower() for name in data}) != len(data)
            or len(data) > 50
        ):
            raise serializers.ValidationError("Expected up to 50 different names, each with its value.")
        headers = {}
        for name, value in data.items():
            try:
                headers[HeaderName().run_validation(name)] = self._value(name, value)
            except serializers.ValidationError as error:
                raise serializers.ValidationError({name[:100]: error.detail}) from None
        return headers

    def _value(self, name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return SecretHeader(context=self.context).run_validation(value)
        if isinstance(value, float):
            raise serializers.ValidationError(UNQUOTED_NUMBER)
        text = _header_text().run_validation(expressions.as_text(value) if isinstance(value, bool) else value)
        is_for_credentials = is_sensitive(name) or _CREDENTIAL_HEADER.search(name)
        if _CREDENTIAL_VALUE.match(text) or (is_for_credentials and "{{" not in text):
            raise serializers.ValidationError(PLAINTEXT_CREDENTIAL)
        return super().to_internal_value(text)


class HttpSerializer(Definition):
    method = Method(METHODS, default="POST")
    url = ToolUrl(help_text="Each {name} in the path is filled from the argument of that name.")
    headers = Headers(required=False)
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
