"""A document's file, encrypted in artifact storage."""

import logging

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from apps.core import keyring
from apps.core.errors import Code, SoitError
from apps.knowledge.models import Edition

logger = logging.getLogger(__name__)


def save(edition: Edition, data: bytes) -> None:
    try:
        default_storage.delete(edition.path)
        default_storage.save(edition.path, ContentFile(keyring.encrypt(data, owner=edition.id)))
    except OSError as error:
        raise _unavailable(error) from None


def load(edition: Edition) -> bytes:
    try:
        with default_storage.open(edition.path) as file:
            return keyring.decrypt(file.read(), owner=edition.id)
    except FileNotFoundError:
        raise SoitError(Code.SNAPSHOT_MISSING, "The stored file is gone. Upload it again.") from None
    except OSError as error:
        raise _unavailable(error) from None


def is_stored(edition: Edition) -> bool:
    return default_storage.exists(edition.path)


def remove(edition: Edition) -> None:
    try:
        default_storage.delete(edition.path)
    except OSError as error:
        raise _unavailable(error) from None


def _unavailable(error: OSError) -> SoitError:
    logger.error("Artifact storage failed: %s", error)
    return SoitError(Code.SERVICE_UNAVAILABLE, "File storage is unavailable. The operator can check the log.")
