"""The instance's signing keys, newest first."""

from functools import cache

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from django.conf import settings

from apps.core.data.canonical import digest

_loaded = cache(Ed25519PrivateKey.from_private_bytes)


def private() -> list[Ed25519PrivateKey]:
    return list(map(_loaded, settings.SOIT_SIGNING_KEYS))


def public() -> list[Ed25519PublicKey]:
    return [key.public_key() for key in private()]


def fingerprint() -> str:
    return digest([key.public_bytes_raw().hex() for key in public()])
