"""Ties a browser's cookie to a sign-in row, the same kind of row that stands behind a token."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter, get_adapter
from django.conf import settings
from django.contrib.sessions.backends.base import SessionBase
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse

from apps.accounts import services, sessions, sign_in
from apps.accounts.models import Method, SignIn, User, live_sign_ins
from apps.core.errors import Code, SoitError

_SESSION_KEY = "sign_in_id"
_CHALLENGE_KEY = "challenge"


def sign_in_of(session: SessionBase) -> str:
    return str(session.get(_SESSION_KEY, ""))


def admit(request: HttpRequest, user: User, method: str, destination: str | None = None) -> HttpResponse:
    """Signs the browser in, or sends it on to give a code. `destination` must be one of our own pages."""
    destination = destination or settings.LOGIN_REDIRECT_URL
    admitted = sign_in.admit(user, method)
    if isinstance(admitted, SignIn):
        return _enter(request, admitted, destination)
    request.session.cycle_key()
    request.session[_CHALLENGE_KEY] = admitted.mfa_token, destination
    return HttpResponseRedirect(reverse("challenge"))


def is_challenged(request: HttpRequest) -> bool:
    return _CHALLENGE_KEY in request.session


def answer(request: HttpRequest, code: str) -> HttpResponse:
    token, destination = request.session[_CHALLENGE_KEY]
    return _enter(request, sign_in.answer(token, code), destination)


def _enter(request: HttpRequest, sign_in: SignIn, destination: str) -> HttpResponse:
    _end_sign_in(request)
    request.session.cycle_key()
    get_adapter(request).login(request, sign_in.user)
    request.session.pop(_CHALLENGE_KEY, None)
    request.session[_SESSION_KEY] = sign_in.id
    request.session.set_expiry(sign_in.expires_at)
    return HttpResponseRedirect(destination)


def _end_sign_in(request: HttpRequest) -> None:
    if sign_in := live_sign_ins().filter(id=sign_in_of(request.session)).first():
        sessions.end_one(sign_in.user, sign_in.id, "signed_out")


class AccountAdapter(DefaultAccountAdapter):
    """allauth serves the pages. Passwords and second factors are checked as they are for the API."""

    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def is_safe_url(self, url: str) -> bool:
        try:
            return bool(super().is_safe_url(url))
        except ValueError:
            return False

    def authenticate(self, request: HttpRequest, **credentials: Any) -> User | None:
        try:
            return services.authenticate(credentials["email"], credentials["password"])
        except SoitError as error:
            if error.code is not Code.UNAUTHORIZED:
                raise
            return None

    def pre_login(self, request: HttpRequest, user: Any, **options: Any) -> HttpResponse:
        return admit(request, user, Method.PASSWORD, options["redirect_url"])

    def logout(self, request: HttpRequest) -> None:
        _end_sign_in(request)
        super().logout(request)

    def add_message(self, *args: object, **kwargs: object) -> None:
        """Shows no message: the next page already shows that the user is signed in or out."""
