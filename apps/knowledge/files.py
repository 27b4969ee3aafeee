"""A document's file, encrypted in artifact storage."""

import hashlib

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from apps.core.crypto import keyring
from apps.core.errors import Code, SoitError
from apps.knowledge.models import Edition
from apps.ledger.storage import files


def save(edition: Edition, data: bytes) -> None:
    with files.reaching():
        default_storage.save(edition.path, ContentFile(keyring.encrypt(data, owner=edition.id)))


def load(edition: Edition) -> bytes:
    if (ciphertext := files.load(edition.path)) is None:
        raise SoitError(Code.SNAPSHOT_MISSING, "The stored file is gone. Upload it again.")
    data = keyring.decrypt(ciphertext, owner=edition.id)
    if edition.sha256 not in ("", hashlib.sha256(data).hexdigest()):
        raise SoitError(Code.SNAPSHOT_MISSING, "The stored file is not the one that was added. Add it again.")
    return data


def is_stored(edition: Edition) -> bool:
    return files.exists(edition.path)


def remove(edition: Edition) -> None:
    with files.reaching():
        default_storage.delete(edition.path)
