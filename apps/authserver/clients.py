"""The apps that may ask to sign in: the `soit` command, and those that register themselves (RFC 7591)."""

from typing import Any

from oauthlib.oauth2 import OAuth2Error

from apps.accounts import throttle
from apps.accounts.models import TokenScope
from apps.authserver import redirects
from apps.authserver.discovery import AUTH_METHODS
from apps.authserver.models import Client
from apps.core.crypto.tokens import hash_token, new_token

#: The only client that can get a person's full rights. Its codes go only to their own computer.
COMMAND = Client(id="soit-cli", name="The soit command", redirect_uris=["http://127.0.0.1/callback"])

MAX_REDIRECT_URIS = 10
MAX_NAME_LENGTH = 100


class InvalidMetadata(OAuth2Error):  # type: ignore[misc]
    error = "invalid_client_metadata"


class InvalidRedirect(OAuth2Error):  # type: ignore[misc]
    error = "invalid_redirect_uri"


def find(client_id: str | None) -> Client | None:
    return COMMAND if client_id == COMMAND.id else Client.objects.filter(id=client_id or "").first()


def scope_of(client: Client) -> str:
    """A client gets this whatever it asks for, and the reply with its tokens says so."""
    return TokenScope.ACCOUNT if client is COMMAND else TokenScope.MCP


def register(metadata: Any) -> dict[str, Any]:
    """Returns what was registered, with any secret. Fields that are not in that have no effect."""
    if not isinstance(metadata, dict):
        raise InvalidMetadata("Send a JSON object.")
    uris, name = _redirect_uris_in(metadata), _name_in(metadata)
    if (method := metadata.get("token_endpoint_auth_method") or "none") not in AUTH_METHODS:
        raise InvalidMetadata(f"token_endpoint_auth_method: Use one of {', '.join(AUTH_METHODS)}.")
    for field, needed in {"grant_types": "authorization_code", "response_types": "code"}.items():
        if not isinstance(given := metadata.get(field) or [needed], list) or needed not in given:
            raise InvalidMetadata(f"{field}: Give a list that includes {needed}.")
    throttle.count(throttle.REGISTRATIONS)
    secret = "" if method == "none" else new_token("soitc")
    client = Client.objects.create(name=name, redirect_uris=uris, secret_hash=secret and hash_token(secret))
    return {
        "client_id": client.id,
        "client_id_issued_at": int(client.created_at.timestamp()),
        **({"client_secret": secret, "client_secret_expires_at": 0} if secret else {}),
        "client_name": name,
        "redirect_uris": uris,
        "token_endpoint_auth_method": method,
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "scope": scope_of(client),
    }


def _redirect_uris_in(metadata: dict[str, Any]) -> list[str]:
    uris = metadata.get("redirect_uris")
    if not isinstance(uris, list) or not 0 < len(uris) <= MAX_REDIRECT_URIS:
        raise InvalidRedirect(f"redirect_uris: Give a list of 1 to {MAX_REDIRECT_URIS}.")
    for place, uri in enumerate(uris):
        if fault := redirects.fault_in(uri if isinstance(uri, str) else ""):
            raise InvalidRedirect(f"redirect_uris[{place}]: {fault}")
    return uris


def _name_in(metadata: dict[str, Any]) -> str:
    name = metadata.get("client_name") or ""
    # Characters that are not printable can reverse or hide the text around the name.
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InvalidMetadata(f"client_name: Give up to {MAX_NAME_LENGTH} printable characters.")
    return name.strip() or "An unnamed app"
