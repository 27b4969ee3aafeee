"""Keeps erased files until a backup, whose snapshot may still name them, has copied them."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import connection, transaction

#: The consumer that deletes them.
CONSUMER = "erased_files"

_ADVISORY_LOCK = int.from_bytes(b"backup")


@contextmanager
def sparing_files() -> Iterator[None]:
    """It waits for another backup's end. A process that dies lets go."""
    if connection.vendor == "sqlite":
        with (settings.SOIT_DATA_DIR / "backup.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL lock_timeout = 0")
        cursor.execute("SELECT pg_advisory_lock(%s)", [_ADVISORY_LOCK])
    try:
        yield
    finally:
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_unlock(%s)", [_ADVISORY_LOCK])


@contextmanager
def between_backups() -> Iterator[bool]:
    """False during a backup. Otherwise none begins meanwhile, so its snapshot will have what is seen here."""
    if connection.vendor == "sqlite":
        with (settings.SOIT_DATA_DIR / "backup.lock").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                is_free = True
            except BlockingIOError:
                is_free = False
            yield is_free
        return
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_xact_lock_shared(%s)", [_ADVISORY_LOCK])
        yield cursor.fetchone()[0]
