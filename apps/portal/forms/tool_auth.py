"""The authentication fields that the forms for tools, MCP servers and OpenAPI imports share."""

from collections.abc import Collection
from typing import Any, ClassVar

from django import forms

from apps.console.forms.base import RowForm
from apps.core.forms import Lines
from apps.secrets.models import Secret
from apps.tools.auth import AUTHORIZATION_CODE, CLIENT_AUTHS, CLIENT_CREDENTIALS, OAUTH_PARTS

AUTH_TYPES = {
    "": "None",
    "bearer": "Bearer token",
    "api_key": "API key in a header",
    "basic": "User name and password",
    "oauth2": "OAuth",
}


class AuthFields(RowForm):
    names = ("auth_type", "username", *OAUTH_PARTS[:2], "secret", "header", *OAUTH_PARTS[2:])
    #: Most servers need none of these.
    folded: ClassVar[Collection[str]] = (
        "client_auth",
        "omit_resource",
        "resource",
        "issuer",
        "token_url",
        "authorize_url",
    )
    places = {
        "auth": "auth_type",
        "auth.secret_id": "secret",
        **{f"auth.{part}": part for part in ("header", "username", *OAUTH_PARTS)},
    }
    shown_when = {
        "secret": ("auth_type", ["bearer", "api_key", "basic", "oauth2"]),
        "header": ("auth_type", ["api_key"]),
        "username": ("auth_type", ["basic"]),
        **dict.fromkeys(OAUTH_PARTS, ("auth_type", ["oauth2"])),
        "authorize_url": ("flow", [AUTHORIZATION_CODE]),
    }

    auth_type = forms.ChoiceField(label="Authentication", choices=AUTH_TYPES, required=False)
    username = forms.CharField(label="User name", required=False)
    secret = forms.ChoiceField(
        required=False, help_text="It must be bound to the URL's host, or for OAuth to the token endpoint's."
    )
    header = forms.CharField(required=False, initial="X-API-Key")
    flow = forms.ChoiceField(
        label="Calls are made as",
        required=False,
        choices={
            CLIENT_CREDENTIALS: "The client itself",
            AUTHORIZATION_CODE: "Each member, who connects their own account",
        },
    )
    client_id = forms.CharField(
        label="Client id", required=False, help_text="For members' accounts, leave it empty to register one."
    )
    client_auth = forms.ChoiceField(
        label="Client authentication",
        required=False,
        choices={"": "As the server says", **{one: one for one in CLIENT_AUTHS}},
    )
    scopes = Lines(help_text="Leave it empty for what the server asks for.")
    omit_resource = forms.BooleanField(
        label="Send no resource",
        required=False,
        help_text="Microsoft Entra ID needs this. The scopes then say what the token is for.",
    )
    resource = forms.CharField(
        required=False,
        help_text="This, the issuer and the URLs are needed only if they cannot be discovered.",
    )
    issuer = forms.CharField(required=False)
    token_url = forms.CharField(label="Token URL", required=False)
    authorize_url = forms.CharField(label="Authorization URL", required=False)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("secret", Secret.objects.all(), blank="Choose one")
        self.fields["scopes"].widget.attrs["rows"] = 1

    def auth_fields(self, auth: dict[str, Any] | None) -> dict[str, Any]:
        auth = auth or {}
        return {"header": "X-API-Key", **auth, "auth_type": auth.get("type"), "secret": auth.get("secret_id")}

    def auth(self) -> dict[str, Any] | None:
        username = {"username": self.cleaned_data["username"]} if self.is_shown("username") else {}
        return {
            **self.given("header", *OAUTH_PARTS, type="auth_type", secret_id="secret"),
            **username,
        } or None
