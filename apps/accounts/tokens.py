"""Access tokens: short-lived, and worth nothing without the sign-in that they stand for."""

from datetime import timedelta

import jwt
from django.conf import settings
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apps.accounts.models import AccessToken, SignIn
from apps.core.crypto.tokens import hash_token, new_token
from apps.core.errors import Code, SoitError

LIMITED_PREFIX = "soita"

_ALGORITHM = "HS256"


def issue_access_token(sign_in: SignIn) -> str:
    now = timezone.now()
    expires = min(sign_in.expires_at, now + timedelta(minutes=settings.SOIT_ACCESS_TOKEN_MINUTES))
    if sign_in.is_limited:
        token = new_token(LIMITED_PREFIX)
        AccessToken.objects.create(sign_in=sign_in, token_hash=hash_token(token), expires_at=expires)
        return token
    return jwt.encode({"sub": sign_in.user_id, "sid": sign_in.id, "exp": expires}, _key(), _ALGORITHM)


def seconds_for(sign_in: SignIn) -> int:
    """How long an access token lasts if it is issued now."""
    left = round((sign_in.expires_at - timezone.now()).total_seconds())
    return min(left, settings.SOIT_ACCESS_TOKEN_MINUTES * 60)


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
