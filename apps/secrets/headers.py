"""The request headers that a definition may set. A credential in one is always a reference to a secret."""

import re
from collections.abc import Mapping
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.core.data import expressions
from apps.core.data.redaction import is_sensitive
from apps.core.drf.serializers import PLAINTEXT_CREDENTIAL, UNQUOTED_NUMBER, Definition
from apps.secrets.references import SecretName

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


@extend_schema_field(OpenApiTypes.OBJECT)
class Headers(serializers.Field[Any, Any, Any, Any]):
    """Each value is a text, or `{secret_id}` with an optional `prefix`."""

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

    def to_representation(self, value: Any) -> Any:
        return value

    def is_fixed(self, text: str) -> bool:
        """Whether the text is sent as it is written."""
        return True

    def _value(self, name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return SecretHeader(context=self.context).run_validation(value)
        if isinstance(value, float):
            raise serializers.ValidationError(UNQUOTED_NUMBER)
        text = _header_text().run_validation(expressions.as_text(value) if isinstance(value, bool) else value)
        is_for_credentials = is_sensitive(name) or _CREDENTIAL_HEADER.search(name)
        if _CREDENTIAL_VALUE.match(text) or (self.is_fixed(text) and is_for_credentials):
            raise serializers.ValidationError(PLAINTEXT_CREDENTIAL)
        return text
