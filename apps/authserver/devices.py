"""The device flow (RFC 8628), by which `soit login` signs in on a machine that has no browser."""

import re
import secrets
from datetime import timedelta

from django.utils import timezone

from apps.accounts import throttle
from apps.authserver.models import DeviceRequest
from apps.core.crypto.tokens import hash_token
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http.request_context import client
from apps.tenancy.identity import Credential

LIFE = timedelta(minutes=10)
POLL_SECONDS = 2

#: With no vowels, a code spells no word.
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"


def new_user_code() -> str:
    while True:
        letters = "".join(secrets.choice(_LETTERS) for _ in range(8))
        if not DeviceRequest.objects.filter(user_code_hash=_hash_of(letters)).exists():
            return f"{letters[:4]}-{letters[4:]}"


def store(device_code: str, user_code: str) -> None:
    DeviceRequest.objects.create(
        device_code_hash=hash_token(device_code),
        user_code_hash=_hash_of(user_code),
        address=client.get().address,
        expires_at=timezone.now() + LIFE,
    )


def find(credential: Credential, user_code: str) -> DeviceRequest:
    """The request that waits with this code. Wrong codes are throttled, so call it in no transaction."""
    with throttle.attempt(throttle.DEVICE_CODES, credential.user.email):
        waiting = DeviceRequest.objects.filter(sign_in=None, expires_at__gt=timezone.now())
        if (found := waiting.filter(user_code_hash=_hash_of(user_code)).first()) is None:
            raise Invalid({"code": "No sign-in waits with this code. Check it, or run `soit login` again."})
    return found


def answer(credential: Credential, asked: DeviceRequest, *, is_allowed: bool) -> None:
    throttle.count(throttle.CONSENTS, credential.user.email)
    waiting = DeviceRequest.objects.filter(id=asked.id, sign_in=None)
    if not waiting.update(sign_in_id=credential.sign_in_id, is_allowed=is_allowed):
        raise SoitError(Code.CONFLICT, "That request has already been answered.")


def _hash_of(user_code: str) -> str:
    return hash_token(re.sub(r"[\s-]", "", user_code).upper())
