"""Brings the database up to date, one process at a time."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

from apps.core.db import statements
from apps.core.db.locks import lock_across_transactions
from apps.core.scope import unscoped
from apps.observe.seal import triggers
from apps.ops import migration_runner
from apps.tenancy.workspaces import create_first_admin

_ADVISORY_LOCK = int.from_bytes(b"soit")


def unapplied_migrations() -> list[str]:
    applied = MigrationRecorder(connection).applied_migrations()
    return [".".join(migration) for migration in _known_migrations() if migration not in applied]


@cache
def _known_migrations() -> list[tuple[str, str]]:
    """Lists the migrations on disk. Cached, since every readiness probe needs them."""
    return sorted(MigrationLoader(None).graph.nodes)


def migrate() -> str | None:
    """Migrates and creates the first admin. Returns the admin's password if it was just generated."""
    with migration_lock(), unscoped():
        if unapplied_migrations():
            migration_runner.apply()
            # With nothing left to apply, this adds the permissions and the triggers.
            call_command("migrate", interactive=False, verbosity=0)
        # A migration that was interrupted at its very end leaves the triggers missing.
        triggers.install()
        return create_first_admin()


@contextmanager
def migration_lock() -> Iterator[None]:
    """Takes the lock that lets only one process migrate or restore at a time."""
    if connection.vendor == "sqlite":
        with (settings.SOIT_DATA_DIR / "migrate.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    # A migration may wait for a lock, or idle between statements, longer than the usual timeouts.
    with lock_across_transactions(_ADVISORY_LOCK), statements.database().without_timeouts():
        yield
