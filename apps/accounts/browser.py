"""Ties a browser's cookie to a sign-in row, the same kind of row that stands behind a token."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from django.contrib.sessions.backends.base import SessionBase
from django.http import HttpRequest

from apps.accounts import services
from apps.accounts.models import User

_SESSION_KEY = "sign_in_id"


def sign_in_of(session: SessionBase) -> str:
    return str(session.get(_SESSION_KEY, ""))


class AccountAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def login(self, request: HttpRequest, user: Any) -> None:
        super().login(request, user)
        request.session[_SESSION_KEY] = services.start_sign_in(user, request).id

    def logout(self, request: HttpRequest) -> None:
        if isinstance(request.user, User):
            services.end_sign_in(request.user, sign_in_of(request.session))
        super().logout(request)

    def add_message(self, *args: object, **kwargs: object) -> None:
        """The page that follows already shows that one is signed in or out."""
