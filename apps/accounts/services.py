from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone

from apps.accounts.models import RefreshToken, SignIn, User, live_sign_ins, normalise_email
from apps.accounts.tokens import issue_access_token
from apps.audit import services as audit
from apps.core.errors import Code, Invalid, SoitError
from apps.core.text import clip
from apps.core.tokens import hash_token, new_token


@dataclass(frozen=True)
class TokenPair:
    access_token: str
    refresh_token: str
    expires_in: int
    token_type: str = "Bearer"


def signed_out() -> SoitError:
    return SoitError(Code.UNAUTHORIZED, "This sign-in has ended. Sign in again.")


def author(user: User) -> audit.Person:
    return audit.Person(user.id, user.email)


def create_user(email: str, password: str, *, is_instance_admin: bool = False) -> User:
    user = User(email=normalise_email(email), is_instance_admin=is_instance_admin)
    user.set_password(password)
    user.save(force_insert=True)
    return user


def check_strength(password: str, field: str) -> None:
    try:
        validate_password(password)
    except ValidationError as error:
        raise Invalid({field: " ".join(error.messages)}) from None


def authenticate(email: str, password: str) -> User:
    user = User.objects.filter(email=normalise_email(email), is_active=True).first()
    if user is None:
        # Take as long as a real check, so that timing does not tell which accounts exist.
        User().set_password(password)
    if user is None or not user.check_password(password):
        raise SoitError(Code.UNAUTHORIZED, "The email address or the password is wrong.")
    return user


@transaction.atomic
def start_sign_in(user: User, request: HttpRequest) -> SignIn:
    sign_in = SignIn.objects.create(
        user=user,
        expires_at=timezone.now() + timedelta(days=settings.SOIT_SESSION_DAYS),
        address=clip(request.META.get("REMOTE_ADDR") or "", 64),
        user_agent=clip(request.headers.get("User-Agent", ""), 256),
    )
    audit.record_for_instance(author(user), "session.started", sign_in)
    return sign_in


def issue_tokens(sign_in: SignIn) -> TokenPair:
    refresh_token = new_token("soitr")
    RefreshToken.objects.create(sign_in=sign_in, token_hash=hash_token(refresh_token))
    return TokenPair(issue_access_token(sign_in), refresh_token, settings.SOIT_ACCESS_TOKEN_MINUTES * 60)


@transaction.atomic
def refresh(refresh_token: str) -> TokenPair:
    """Trades a refresh token, once, for a new pair. The sign-in's life is not extended."""
    token = RefreshToken.objects.filter(token_hash=hash_token(refresh_token))
    if not token.filter(used_at=None, sign_in__in=live_sign_ins()).update(used_at=timezone.now()):
        raise SoitError(Code.UNAUTHORIZED, "This refresh token is used, expired or unknown. Sign in again.")
    return issue_tokens(token.select_related("sign_in").get().sign_in)


@transaction.atomic
def end_sign_in(user: User, sign_in_id: str) -> None:
    for sign_in in live_sign_ins().filter(user=user, id=sign_in_id):
        sign_in.revoked_at = timezone.now()
        sign_in.save(update_fields=["revoked_at"])
        audit.record_for_instance(author(user), "session.ended", sign_in)


def change_password(user: User, current: str, new: str, *, keep_sign_in_id: str) -> None:
    if not user.check_password(current):
        raise Invalid({"current_password": "This is not your present password."})
    check_strength(new, "new_password")
    user.set_password(new)
    with transaction.atomic():
        user.save(update_fields=["password"])
        live_sign_ins().filter(user=user).exclude(id=keep_sign_in_id).update(revoked_at=timezone.now())
        audit.record_for_instance(author(user), "user.password_changed", user)
