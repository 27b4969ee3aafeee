"""A workspace's key for the digests that stand for content. It outlasts a rotation of the encryption keys."""

import hmac
import os

from apps.core.crypto import keyring
from apps.core.loop import in_database, is_in_a_transaction
from apps.core.scope import current_workspace_id
from apps.ledger.models import DigestKey

#: By workspace. A key never changes.
_keys: dict[str, bytes] = {}


async def load() -> bytes:
    """Returns the key of the workspace in scope. After this, digests can be made on the event loop."""
    return _keys.get(current_workspace_id()) or await in_database(_key)


def of_end_user(end_user: str) -> str:
    """Stands for an end user of the workspace in scope, where content may not be. It is "" for none."""
    if not end_user:
        return ""
    return hmac.new(_key(), f"end user {end_user}".encode(errors="replace"), "sha256").hexdigest()[:32]


def derived(purpose: str) -> bytes:
    """A key of the workspace in scope that serves one purpose."""
    return hmac.digest(_key(), f"key for {purpose}".encode(), "sha256")


def _key() -> bytes:
    if (key := _keys.get(current_workspace_id())) is None:
        key = _stored_key()
        # A key that a transaction has just made may be rolled back.
        if not is_in_a_transaction():
            _keys[current_workspace_id()] = key
    return key


def _stored_key() -> bytes:
    fresh = DigestKey()
    fresh.sealed_key = keyring.encrypt(os.urandom(32), owner=fresh.id)
    if not DigestKey.objects.exists():
        DigestKey.objects.bulk_create([fresh], ignore_conflicts=True)
    stored = DigestKey.objects.get()
    try:
        return keyring.decrypt(stored.sealed_key, owner=stored.id)
    except keyring.Undecryptable:
        # Its encryption key is lost, and so is all that it would recognise.
        stored.delete()
        return _stored_key()
