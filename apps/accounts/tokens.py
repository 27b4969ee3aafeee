"""Access tokens: short-lived, signed, and worth nothing without the sign-in that they name."""

from datetime import timedelta

import jwt
from django.conf import settings
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apps.accounts.models import SignIn
from apps.core.errors import Code, SoitError

_ALGORITHM = "HS256"


def issue_access_token(sign_in: SignIn) -> str:
    now = timezone.now()
    expires = min(sign_in.expires_at, now + timedelta(minutes=settings.SOIT_ACCESS_TOKEN_MINUTES))
    return jwt.encode({"sub": sign_in.user_id, "sid": sign_in.id, "exp": expires}, _key(), _ALGORITHM)


def sign_in_named_by(token: str) -> str:
    try:
        return str(jwt.decode(token, _key(), [_ALGORITHM], options={"require": ["exp", "sid"]})["sid"])
    except jwt.ExpiredSignatureError:
        raise SoitError(
            Code.UNAUTHORIZED, "The access token has expired. Refresh it, or sign in again."
        ) from None
    except (jwt.InvalidTokenError, UnicodeError):
        raise SoitError(
            Code.UNAUTHORIZED, "This is not a valid access token or API key. Sign in again."
        ) from None


def _key() -> bytes:
    return salted_hmac("soit access token", "", algorithm="sha256").digest()
