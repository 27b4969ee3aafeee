"""The database that a restore fills. The restore is all or nothing, even if it is interrupted."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from django.db import connection, transaction

from apps.core.db.sqlite.base import close_idle
from apps.observe import heartbeats
from apps.ops.backup import rows
from apps.ops.backup.archive import Refused
from apps.tenancy.models import TENANT_PREFIX

_MIGRATIONS = "django_migrations"
#: An unused instance may have one row in each of these, from `soit migrate`, starting and signing in.
_ONE_ROW_TABLES = (
    "accounts_user",
    "tenancy_tenant",
    "tenancy_workspace",
    "tenancy_membership",
    "policy_revision",
)
_DISPOSABLE_TABLES = (
    *("django_content_type", "auth_permission", "django_session", "audit_auditevent", rows.LEFT_OUT),
    *("accounts_signin", "accounts_refreshtoken", "accounts_strike", "outbox_delivery"),
    *("observe_log", "observe_leaf", "observe_unsealed", "observe_runindex"),
)
_FIRST_EVENTS = r"^(user\.created|workspace\.created|session\..*)$"
_ADVICE = "Restore into a new database, or with a new SOIT_DATA_DIR. Nothing was changed."


def require_unused() -> None:
    # A process that has run leaves statistics for SQLite's planner.
    names = connection.introspection.table_names()
    present = {name for name in names if name != _MIGRATIONS and not name.startswith("sqlite_stat")}
    tables = rows.tables_at(rows.nodes_of(rows.applied_migrations(), "This database")) if present else {}
    if foreign := sorted(present - tables.keys()):
        raise Refused(f"This database is in use: it has the table {foreign[0]}. {_ADVICE}")
    for table in (tables[name] for name in sorted(present)):
        found = table.rows
        if table.name == "audit_auditevent":
            found = found.exclude(action__regex=_FIRST_EVENTS)
        elif table.name == "tenancy_workspace":
            # A tenant comes with its management workspace.
            found = found.exclude(name__startswith=TENANT_PREFIX)
        elif table.name in _DISPOSABLE_TABLES:
            continue
        if found[int(table.name in _ONE_ROW_TABLES) :].exists():
            raise Refused(f"This database is in use: it has rows in {table.name}. {_ADVICE}")
    if rows.LEFT_OUT in present and (alive := heartbeats.alive()):
        raise Refused(
            f"SOIT is running on this database ({alive[0].roles}, on {alive[0].host}). Stop every process "
            "first. One that was killed counts as running for two leases."
        )


@contextmanager
def replacing() -> Iterator[None]:
    """Gives the block an empty database, which replaces the real one only if the block succeeds."""
    with _in_a_draft() if connection.vendor == "sqlite" else _in_one_transaction():
        yield


@contextmanager
def _in_one_transaction() -> Iterator[None]:
    with transaction.atomic(), connection.cursor() as cursor:
        if names := ", ".join(map(connection.ops.quote_name, connection.introspection.table_names())):
            cursor.execute(f"LOCK TABLE {names}")
            require_unused()
            cursor.execute(f"DROP TABLE {names} CASCADE")
        yield


@contextmanager
def _in_a_draft() -> Iterator[None]:
    """Restores into a temporary database file, because Django cannot migrate SQLite in a transaction."""
    real = Path(connection.settings_dict["NAME"])
    draft = real.with_name(f"{real.name}.restoring")
    _remove(draft)
    try:
        _switch_to(draft)
        try:
            yield
        finally:
            _switch_to(real)
        require_unused()
        # Unlike a rename, this copy is a transaction on the real file, so its write-ahead log cannot undo it.
        with connection.wrap_database_errors, closing(sqlite3.connect(draft)) as source:
            source.backup(connection.connection)
    finally:
        _remove(draft)


def _switch_to(path: Path) -> None:
    connection.close()
    close_idle()
    connection.settings_dict["NAME"] = path


def _remove(database: Path) -> None:
    for suffix in ("", "-wal", "-shm", "-journal"):
        Path(f"{database}{suffix}").unlink(missing_ok=True)
