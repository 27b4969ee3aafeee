"""Tools as the manifest and the API have them."""

import re
from collections.abc import Mapping
from typing import Any

from rest_framework import serializers

from apps.core.serializers import PLAINTEXT_CREDENTIAL, Amount, Definition, Number, Prose
from apps.egress.urls import UrlArguments
from apps.ledger.models import Effect
from apps.secrets.references import SecretName
from apps.tenancy.definitions import NamedDefinition, Section
from apps.tenancy.roles import Action
from apps.tools.models import Tool
from apps.tools.paths import ToolUrl
from apps.tools.schemas import InputSchema, any_object

METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,100}")
_OWN_HEADERS = {
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "upgrade",
    "te",
    "idempotency-key",
}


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
        if name.lower() in _OWN_HEADERS or name.lower().startswith("proxy-"):
            raise serializers.ValidationError(f"{name} is set when the request is sent, and cannot be given.")
        return name


class HttpSerializer(Definition):
    method = Method(METHODS, default="POST")
    url = ToolUrl(help_text="Each {name} in the path is filled from the argument of that name.")


class AuthSerializer(Definition):
    type = serializers.ChoiceField(["bearer", "api_key"])
    secret_id = SecretName()
    header = HeaderName(required=False, help_text="For api_key. The default is X-API-Key.")

    def unknown(self, key: str) -> str:
        if key in ("in", "query", "param", "location"):
            return "A key in a query string ends up in logs, so it can be sent only in a header."
        return PLAINTEXT_CREDENTIAL if key in ("key", "value") else super().unknown(key)

    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, Mapping):
            raise serializers.ValidationError(
                f"Expected {{type: bearer, secret_id: NAME}}. {PLAINTEXT_CREDENTIAL}"
            )
        return super().to_internal_value(data)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs["type"] == "api_key":
            return {"header": "X-API-Key", **attrs}
        if "header" in attrs:
            raise serializers.ValidationError({"header": "Only the type api_key takes a header."})
        return attrs


class ToolPriceSerializer(Definition):
    call = Amount(help_text="USD for each call.")


class ToolSerializer(NamedDefinition):
    ref = serializers.CharField(read_only=True)
    kind = serializers.ChoiceField(Tool.Kind.values, default=Tool.Kind.HTTP.value)
    description = Prose(max_length=10_000, allow_blank=True, default="")
    effect = serializers.ChoiceField(Effect.values, default=Effect.WRITE.value)
    input_schema = InputSchema(default=any_object)
    http = HttpSerializer()
    auth = AuthSerializer(default=None, allow_null=True)
    timeout_seconds = Number(min_value=0.1, max_value=3600, default=30)
    max_attempts = serializers.IntegerField(
        min_value=1,
        max_value=10,
        default=None,
        allow_null=True,
        help_text="By default 1 for a write, else 3.",
    )
    price = ToolPriceSerializer(default=None, allow_null=True)
    url_arguments = serializers.ChoiceField(UrlArguments.values, default=UrlArguments.CHECK.value)


TOOLS = Section("tools", Tool, ToolSerializer, Action.GOVERN, merges=("http",))
