"""Authenticates requests by bearer token or session cookie."""

from typing import Any

from django.contrib.sessions.backends.base import SessionBase
from django.http import HttpResponse
from django.middleware.csrf import CsrfViewMiddleware
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request

from apps.accounts.browser import sign_in_of
from apps.accounts.models import User
from apps.core.errors import Code, SoitError
from apps.tenancy import identity
from apps.tenancy.identity import Credential

WORKSPACE_SESSION_KEY = "workspace_id"


def from_session(session: SessionBase, workspace: str = "", *, is_use: bool = True) -> Credential | None:
    """A browser's credential, in the workspace that it asks for or last switched to.

    A browser that has done neither starts in a workspace that is not archived, if there is one.
    """
    if not (sign_in_id := sign_in_of(session)):
        return None
    chosen = session.get(WORKSPACE_SESSION_KEY, "")
    credential = identity.from_sign_in(sign_in_id, workspace or chosen, is_use=is_use)
    if credential.actor is None and chosen and not workspace:
        credential, chosen = identity.from_sign_in(sign_in_id, is_use=is_use), ""
    if credential.actor and credential.actor.workspace.is_archived and not (workspace or chosen):
        for member in identity.memberships_of(credential.user.id):
            if not (member.workspace.is_archived or member.workspace.is_management):
                return identity.from_sign_in(sign_in_id, member.workspace_id, is_use=is_use)
    return credential


class TokenOrCookie(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Credential] | None:
        workspace = request.headers.get("X-Workspace", "").strip()
        if header := request.headers.get("Authorization"):
            credential = identity.from_authorization(header, workspace, path=request.path)
            return credential.user, credential
        if (cookie := from_session(request.session, workspace)) is None:
            return None
        if CsrfViewMiddleware(_no_view).process_view(request._request, _no_view, (), {}) is not None:
            raise SoitError(
                Code.FORBIDDEN, "A request signed in by cookie needs its CSRF token. Reload the page."
            )
        return cookie.user, cookie

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


def _no_view(*args: Any) -> HttpResponse:
    raise AssertionError("The CSRF check calls no view.")


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = TokenOrCookie
    name = "bearer"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer", "description": "An access token or an API key."}
