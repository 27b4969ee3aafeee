"""Answers oauthlib's questions from our tables. oauthlib decides what is asked, and in which order.

One instance serves one request, and keeps what it has found. It keeps none of that on oauthlib's request,
whose attributes a caller can set with parameters.
"""

import base64
import hmac
from dataclasses import asdict
from datetime import timedelta
from typing import Any
from urllib.parse import unquote_plus

from django.utils import timezone
from oauthlib.common import Request
from oauthlib.oauth2 import DeviceCodeGrant, InvalidGrantError, OAuth2Error, RequestValidator

from apps.accounts import sessions
from apps.accounts.models import AccessToken, RefreshToken, SignIn
from apps.authserver import app_sessions, clients, devices, discovery, redirects
from apps.authserver.models import AuthorizationCode, Client, DeviceRequest
from apps.core.crypto.tokens import hash_token
from apps.core.errors import SoitError
from apps.tenancy import identity


class InvalidTarget(OAuth2Error):  # type: ignore[misc]
    error = "invalid_target"


class Validator(RequestValidator):  # type: ignore[misc]
    client: Client
    _code: AuthorizationCode
    _refresh_token: RefreshToken
    _device: DeviceRequest

    def __init__(self, issuer: str) -> None:
        self.issuer = issuer

    # The client

    def validate_client_id(self, client_id: str, request: Request) -> bool:
        if (client := clients.find(client_id)) is not None:
            self.client = request.client = client
        return client is not None

    def client_authentication_required(self, request: Request) -> bool:
        """`authenticate_client` serves public clients too, since they may also name themselves by Basic."""
        return True

    def authenticate_client(self, request: Request) -> bool:
        client_id, secret = _basic_credentials(request) or (request.client_id, request.client_secret or "")
        if request.client_id not in (None, client_id) or not self.validate_client_id(client_id, request):
            return False
        return not self.client.secret_hash or hmac.compare_digest(self.client.secret_hash, hash_token(secret))

    def validate_grant_type(self, client_id: str, grant_type: str, client: Client, request: Request) -> bool:
        return grant_type != discovery.DEVICE_GRANT or client is clients.COMMAND

    def validate_response_type(self, client_id: str, kind: str, client: Client, request: Request) -> bool:
        return kind == "code"

    def validate_redirect_uri(self, client_id: str, redirect_uri: str, request: Request) -> bool:
        return any(redirects.matches(redirect_uri, one) for one in self.client.redirect_uris)

    def get_default_redirect_uri(self, client_id: str, request: Request) -> str | None:
        return self.client.redirect_uris[0] if len(self.client.redirect_uris) == 1 else None

    def is_origin_allowed(self, client_id: str, origin: str, request: Request) -> bool:
        """The endpoints add CORS headers themselves, to errors too."""
        return False

    # Scopes and resources

    def get_default_scopes(self, client_id: str, request: Request) -> list[str]:
        return [clients.scope_of(self.client)]

    def get_original_scopes(self, refresh_token: str, request: Request) -> list[str]:
        return [clients.scope_of(self.client)]

    def validate_scopes(self, client_id: str, scopes: list[str], client: Client, request: Request) -> bool:
        """Clients ask for scopes of their own invention. RFC 6749 lets a server grant another, and say so."""
        request.scopes = [clients.scope_of(client)]
        return True

    def is_within_original_scope(self, scopes: list[str], refresh_token: str, request: Request) -> bool:
        return True

    def mcp_server_asked(self, request: Request) -> str:
        if not request.resource:
            return ""
        if (server := discovery.mcp_server_in(request.resource, self.issuer)) is None:
            raise InvalidTarget(f"Tokens are issued only for {self.issuer}/mcp.", request=request)
        return server

    def _require_resource(self, request: Request, granted: str) -> None:
        if request.resource and self.mcp_server_asked(request) != granted:
            raise InvalidTarget("This is not the resource that the person allowed.", request=request)

    # Authorization codes

    def is_pkce_required(self, client_id: str, request: Request) -> bool:
        return True

    def validate_code(self, client_id: str, code: str, client: Client, request: Request) -> bool:
        codes = AuthorizationCode.objects.select_for_update().filter(expires_at__gt=timezone.now())
        if (found := codes.filter(code_hash=hash_token(code), client_id=client.id).first()) is not None:
            self._code = found
        return found is not None

    def get_code_challenge(self, code: str, request: Request) -> str:
        return self._code.challenge

    def get_code_challenge_method(self, code: str, request: Request) -> str:
        return "S256"

    def confirm_redirect_uri(self, client_id: str, code: str, uri: str, client: Client, _: Request) -> bool:
        if uri != self._code.redirect_uri:
            raise InvalidGrantError("This is not the redirect_uri that the code was sent to.")
        return True

    def trade_code(self, request: Request) -> SignIn:
        code = self._code
        if code.traded_for:
            sessions.revoke_as_stolen(code.sign_in.user.locked(), code.traded_for)
            raise InvalidGrantError("This code has been used. Sign in again.")
        self._require_resource(request, code.mcp_server)
        sign_in = self._start(code.sign_in, member_id=code.member_id, mcp_server=code.mcp_server)
        AuthorizationCode.objects.filter(id=code.id).update(traded_for=sign_in.id)
        return sign_in

    def invalidate_authorization_code(self, client_id: str, code: str, request: Request) -> None:
        """`trade_code` has marked it. The row stays until it expires, so that reuse is noticed."""

    # Device codes

    def validate_device_code(self, client_id: str, code: str, request: Request) -> str | None:
        rows, now = DeviceRequest.objects.filter(device_code_hash=hash_token(code)), timezone.now()
        if (asked := rows.select_for_update().first()) is None:
            return None
        self._device, request.scopes = asked, [clients.scope_of(self.client)]
        if asked.expires_at <= now:
            status = DeviceCodeGrant.DEVICE_CODE_EXPIRED
        elif asked.sign_in_id:
            status = (
                DeviceCodeGrant.DEVICE_CODE_AUTHORIZED
                if asked.is_allowed
                else DeviceCodeGrant.DEVICE_CODE_DENIED
            )
        elif asked.polled_at and now - asked.polled_at < timedelta(seconds=devices.POLL_SECONDS / 2):
            status = DeviceCodeGrant.DEVICE_CODE_SLOW_DOWN
        else:
            rows.update(polled_at=now)
            status = DeviceCodeGrant.DEVICE_CODE_PENDING
        return str(status)

    def trade_device_code(self, request: Request) -> SignIn:
        assert self._device.sign_in is not None
        sign_in = self._start(self._device.sign_in)
        self._device.delete()
        return sign_in

    # Tokens

    def validate_refresh_token(self, refresh_token: str, client: Client, request: Request) -> bool:
        found = sessions.find_refresh_token(refresh_token)
        if found is None or found.sign_in.client_id != client.id:
            return False
        self._refresh_token = found
        return True

    def trade_refresh_token(self, request: Request) -> SignIn:
        sign_in = self._refresh_token.sign_in
        self._require_resource(request, sign_in.mcp_server)
        may_act = not sign_in.is_limited or identity.app_actors([sign_in.id])
        if not may_act or (present := sessions.use_up(self._refresh_token)) is None:
            raise InvalidGrantError("This refresh token is used, or its sign-in has ended. Sign in again.")
        return present

    def create_token(self, request: Request, refresh_token: bool) -> dict[str, Any]:
        """oauthlib calls this, as its token handler, once the request has passed every check."""
        trade = {
            "authorization_code": self.trade_code,
            "refresh_token": self.trade_refresh_token,
            discovery.DEVICE_GRANT: self.trade_device_code,
        }
        try:
            sign_in = trade[request.grant_type](request)
        except SoitError as error:
            raise InvalidGrantError(error.message) from None
        return {**asdict(sessions.issue_tokens(sign_in)), "scope": sign_in.scope}

    def save_token(self, token: dict[str, Any], request: Request) -> None:
        """`create_token` has stored their hashes."""

    def revoke_token(self, token: str, token_type_hint: str | None, request: Request) -> None:
        """Either kind of token ends the app's whole sign-in."""
        own = {"token_hash": hash_token(token), "sign_in__client_id": self.client.id}
        found = RefreshToken.objects.filter(**own).first() or AccessToken.objects.filter(**own).first()
        if found is not None:
            sessions.end_one(found.sign_in.user, found.sign_in_id, "signed_out")

    def _start(self, parent: SignIn, **limits: str) -> SignIn:
        client = self.client
        return app_sessions.start(
            parent, scope=clients.scope_of(client), client_id=client.id, app=client.name, **limits
        )


def _basic_credentials(request: Request) -> tuple[str, str] | None:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return None
    try:
        client_id, _, secret = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return "", ""
    client_id = unquote_plus(client_id)
    return client_id if client_id.isprintable() else "", unquote_plus(secret)
