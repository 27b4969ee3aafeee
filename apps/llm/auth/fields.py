"""The `auth` part of a provider's definition."""

from typing import Any

from rest_framework import serializers

from apps.core.drf.serializers import Definition
from apps.egress.urls import UrlField


def _shaped(pattern: str, example: str, help_text: str) -> serializers.RegexField:
    message = f"Give one such as {example}."
    return serializers.RegexField(
        rf"\A(?a:{pattern})\Z", required=False, error_messages={"invalid": message}, help_text=help_text
    )


class ProviderAuthSerializer(Definition):
    access_key_id = _shaped(
        "[A-Z0-9]{16,128}",
        "AKIAIOSFODNN7EXAMPLE",
        "For bedrock. The credential is then its secret access key.",
    )
    role_arn = _shaped(
        r"arn:[\w-]{3,20}:iam::[0-9]{12}:role/[\w+=,.@/-]{1,576}",
        "arn:aws:iam::123456789012:role/soit",
        "For bedrock: a role to assume.",
    )
    external_id = _shaped(r"[\w+=,.@:/-]{2,1224}", "acme-42", "For a role that asks for one.")
    tenant_id = _shaped(r"\w[\w.-]{0,252}", "acme.onmicrosoft.com", "For azure: the directory in Entra ID.")
    client_id = _shaped(
        r"[\w.-]{1,100}", "the application's id", "For azure. The credential is its client secret."
    )
    scope = _shaped(
        "[!-~]{1,300}", "https://cognitiveservices.azure.us/.default", "For a national cloud of Azure."
    )
    token_url = UrlField(required=False, help_text="Where tokens come from, if not from the usual address.")
    machine_identity = serializers.BooleanField(
        required=False, help_text="Uses the machine's own identity, where the operator has allowed that."
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in attrs.items() if value}
