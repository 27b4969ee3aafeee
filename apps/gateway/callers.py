"""Finds out whose a request is from its headers alone, before any of its body is read.

This only decides what a request may cost the process. Each route still authenticates it.
"""

import time
from collections.abc import Mapping
from contextlib import suppress

from django.conf import settings
from django.http import parse_cookie

from apps.accounts.cookies import SessionStore
from apps.core.data.text import storable
from apps.core.errors import SoitError
from apps.core.http.asgi import Message
from apps.core.http.request_context import Client, client_address
from apps.core.http.responses import SCIM_PREFIX
from apps.core.loop import in_database
from apps.tenancy import identity
from apps.tenancy.authentication import from_session
from apps.tenancy.directory import tokens
from apps.tenancy.identity import Credential

Headers = Mapping[bytes, bytes]

#: A credential is checked again after this long, so that a revoked one stops using its workspace's share.
TRUSTED_FOR_SECONDS = 60

_MOST_REMEMBERED = 50_000
_CREDENTIALS = (b"authorization", b"x-api-key", b"cookie")

#: Callers' names, by the hash of the headers that last authenticated them, and when that was.
_names: dict[int, tuple[str, float]] = {}


def headers_of(scope: Message) -> Headers:
    """Joins the lines of a repeated header as Django does, so that a route finds the same credential."""
    headers: dict[bytes, bytes] = {}
    for name, value in scope["headers"]:
        headers[name] = headers[name] + b"," + value if name in headers else value
    return headers


def authorization_in(authorization: str, api_key: str) -> str:
    """Anthropic's clients send X-Api-Key, some beside an unrelated Authorization."""
    is_the_one = identity.is_ours(api_key) or (api_key and not authorization)
    return f"Bearer {api_key}" if is_the_one else authorization


def has_credential(headers: Headers) -> bool:
    return any(name in headers for name in _CREDENTIALS)


def remembered(headers: Headers) -> str | None:
    return _names.get(_hash_of(headers), (None,))[0]


def claim_due_check(headers: Headers) -> bool:
    """Whether a remembered credential is due to be checked again. Only one request is told so."""
    key = _hash_of(headers)
    name, checked_at = _names[key]
    if is_due := time.monotonic() - checked_at >= TRUSTED_FOR_SECONDS:
        _names[key] = name, time.monotonic()
    return is_due


def forget(headers: Headers) -> None:
    _names.pop(_hash_of(headers), None)


async def identify(headers: Headers, path: str) -> str | None:
    """The id of the request's workspace, or of its user if that has none. None for a stranger."""
    if (name := await _name_in(headers, path)) is None:
        forget(headers)
        return None
    if len(_names) >= _MOST_REMEMBERED:
        _names.clear()
    _names[_hash_of(headers)] = name, time.monotonic()
    return name


def address_of(scope: Message, headers: Headers) -> str:
    peer = scope["client"][0] if scope.get("client") else ""
    return client_address(peer, _text(headers, b"x-forwarded-for"), settings.SOIT_TRUSTED_PROXIES)


def stranger_at(address: str) -> str:
    """A stranger's name."""
    return Client(address).network


async def _name_in(headers: Headers, path: str) -> str | None:
    if path.startswith(SCIM_PREFIX) and tokens.secret_in(authorization := _text(headers, b"authorization")):
        with suppress(SoitError):
            return (await in_database(tokens.authenticate, authorization)).workspace_id
    if (credential := await _credential_in(headers, path)) is None:
        return None
    return credential.actor.workspace.id if credential.actor else credential.user.id


async def _credential_in(headers: Headers, path: str) -> Credential | None:
    workspace = storable(_text(headers, b"x-workspace"))
    authorization = _text(headers, b"authorization")
    for header in dict.fromkeys(
        [authorization_in(authorization, _text(headers, b"x-api-key")), authorization]
    ):
        with suppress(SoitError):
            return await identity.read_authorization(header, workspace, path=path)
    if session_key := parse_cookie(_text(headers, b"cookie")).get(settings.SESSION_COOKIE_NAME):
        with suppress(SoitError):
            return await in_database(from_session, SessionStore(session_key), workspace, is_use=False)
    return None


def _hash_of(headers: Headers) -> int:
    return hash(tuple(headers.get(name) for name in (*_CREDENTIALS, b"x-workspace")))


def _text(headers: Headers, name: bytes) -> str:
    return headers.get(name, b"").decode("latin-1").strip()
