"""The `auth` of an HTTP tool or an MCP server, and the header that it makes."""

import base64
from collections.abc import Callable, Mapping
from typing import Any

import httpx
from rest_framework import serializers

from apps.core.drf.serializers import PLAINTEXT_CREDENTIAL, Definition, Distinct
from apps.core.errors import Code, SoitError
from apps.egress.urls import UrlField
from apps.ledger.outcomes import AttemptResult
from apps.ports import Failure
from apps.ports.targets import Token
from apps.secrets.headers import HeaderName
from apps.secrets.references import SecretName

CLIENT_CREDENTIALS, AUTHORIZATION_CODE = FLOWS = "client_credentials", "authorization_code"
CLIENT_AUTHS = ("client_secret_basic", "client_secret_post", "private_key_jwt")
OAUTH_PARTS = (
    "flow",
    "client_id",
    "client_auth",
    "scopes",
    "omit_resource",
    "resource",
    "issuer",
    "token_url",
    "authorize_url",
)


class AuthSerializer(Definition):
    type = serializers.ChoiceField(["bearer", "api_key", "basic", "oauth2"])
    secret_id = SecretName(required=False, help_text="For oauth2, the client's secret or private key.")
    header = HeaderName(required=False, help_text="For api_key. The default is X-API-Key.")
    username = serializers.CharField(max_length=256, required=False, allow_blank=True, help_text="For basic.")

    flow = serializers.ChoiceField(FLOWS, required=False, help_text="For oauth2. The default is the first.")
    client_id = serializers.CharField(max_length=2000, required=False)
    client_auth = serializers.ChoiceField(CLIENT_AUTHS, required=False)
    scopes = Distinct(child=serializers.RegexField(r"\A[!#-\[\]-~]+\Z", max_length=500), required=False)
    resource = serializers.CharField(max_length=2000, required=False)
    omit_resource = serializers.BooleanField(required=False, help_text="Send none, as Entra ID needs.")
    issuer = UrlField(required=False)
    token_url = UrlField(required=False)
    authorize_url = UrlField(required=False)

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
        for part, kind in {
            "header": "api_key",
            "username": "basic",
            **dict.fromkeys(OAUTH_PARTS, "oauth2"),
        }.items():
            if part in attrs and attrs["type"] != kind:
                raise serializers.ValidationError({part: f"Only the type {kind} takes a {part}."})
        if attrs["type"] == "oauth2":
            return _as_oauth(
                {"flow": CLIENT_CREDENTIALS, **{part: value for part, value in attrs.items() if value}}
            )
        if "secret_id" not in attrs:
            raise serializers.ValidationError({"secret_id": "This field is required."})
        if attrs["type"] == "basic" and ":" in attrs.get("username", ":"):
            raise serializers.ValidationError(
                {"username": "Give the user name, with no colon. The secret is the password."}
            )
        return {"header": "X-API-Key", **attrs} if attrs["type"] == "api_key" else attrs


def _as_oauth(attrs: dict[str, Any]) -> dict[str, Any]:
    if "resource" in attrs and "omit_resource" in attrs:
        raise serializers.ValidationError({"resource": "Give a resource or leave it out, but not both."})
    needs = [("secret_id", "client_id"), ("client_auth", "secret_id"), ("authorize_url", "token_url")]
    if attrs["flow"] == CLIENT_CREDENTIALS:
        needs += [("flow", "client_id"), ("flow", "secret_id")]
        if "authorize_url" in attrs:
            raise serializers.ValidationError(
                {"authorize_url": f"Only the flow {AUTHORIZATION_CODE} takes this."}
            )
    else:
        needs += [("token_url", "authorize_url"), ("token_url", "client_id")]
    for given, needed in needs:
        if given in attrs and needed not in attrs:
            because = attrs["flow"] if given == "flow" else given
            raise serializers.ValidationError({needed: f"This field is required with {because}."})
    return attrs


def header_value(secret: str) -> str:
    if not (secret.isascii() and secret.isprintable()):
        message = "The secret has a line break or a character that a header cannot carry. Enter it again."
        raise Failure(AttemptResult.REJECTED, SoitError(Code.VALIDATION_ERROR, message))
    return secret


def auth_header(
    auth: dict[str, Any] | None, secret: Callable[[str], str], token: Token | None
) -> dict[str, str]:
    """The header that authenticates a request. `secret` returns the value for a secret's name."""
    match auth:
        case {"type": "oauth2"} if token is not None:
            return {"Authorization": f"Bearer {token.value}"}
        case {"type": "basic", "username": username, "secret_id": name}:
            return {
                "Authorization": f"Basic {base64.b64encode(f'{username}:{secret(name)}'.encode()).decode()}"
            }
        case {"type": "api_key", "header": header, "secret_id": name}:
            return {header: header_value(secret(name))}
        case {"type": "bearer", "secret_id": name}:
            return {"Authorization": f"Bearer {header_value(secret(name))}"}
    return {}


async def token_failure(
    token: Token | None, response: httpx.Response | None, error: SoitError
) -> Failure | None:
    """The failure for a response that rejected the OAuth token, or None.

    Retryable if a new token may help.
    """
    if token is None or response is None or response.status_code not in (401, 403):
        return None
    if (hopeless := await token.turned_down(response)) is None:
        message = f"{error.message} The token has been dropped, and the next attempt gets a new one."
        return Failure(AttemptResult.DECLINED, SoitError(error.code, message, error.details), retry_after=0)
    details = {**error.details, **hopeless.details}
    return Failure(
        AttemptResult.REJECTED, SoitError(error.code, f"{error.message} {hopeless.message}".strip(), details)
    )
