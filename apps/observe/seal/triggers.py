"""Database triggers that queue records for the sealer and refuse changes to audit events.

They are installed after migrating, and not by a migration, because SQLite loses a table's triggers whenever
a migration rebuilds that table.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db import connection, transaction

from apps.audit.models import AuditEvent
from apps.core.crypto.fields import Encrypted
from apps.observe.seal.shapes import KINDS

_AUDIT, _RUN = "audit_auditevent", "ledger_run"
_QUEUE = "INSERT INTO observe_unsealed (id, workspace_id, created_at)"
_REFUSAL = "Audit events are only ever added. Retention alone removes them."
_REENCRYPTING = "reencrypting"


@dataclass(frozen=True)
class Trigger:
    name: str
    table: str
    event: str
    condition: str = "1 = 1"
    #: The timestamp column, for a trigger that queues its row. If empty, the trigger refuses the change.
    time: str = ""


def _wanted() -> Iterator[Trigger]:
    kept = [field.column for field in AuditEvent._meta.fields if not isinstance(field, Encrypted)]
    is_same = " AND ".join(f'NEW."{column}" = OLD."{column}"' for column in kept)
    is_allowed = f"EXISTS (SELECT 1 FROM observe_unsealed WHERE id = '{_REENCRYPTING}') AND {is_same}"
    yield Trigger("soit_audit_update", _AUDIT, "UPDATE", f"NOT ({is_allowed})")
    buried = "SELECT 1 FROM observe_leaf WHERE id = OLD.id AND removed_by <> ''"
    yield Trigger("soit_audit_delete", _AUDIT, "DELETE", f"NOT EXISTS ({buried})")
    if connection.vendor == "sqlite":
        # INSERT OR REPLACE fires no trigger for the row that it deletes.
        yield Trigger(
            "soit_audit_replace", _AUDIT, "INSERT", f"EXISTS (SELECT 1 FROM {_AUDIT} WHERE id = NEW.id)"
        )
    else:
        yield Trigger("soit_audit_truncate", _AUDIT, "TRUNCATE")
    has_ended = "NEW.ended_at IS NOT NULL"
    yield Trigger("soit_queue_run", _RUN, "INSERT", has_ended, "ended_at")
    yield Trigger(
        "soit_queue_ended_run",
        _RUN,
        "UPDATE OF ended_at",
        f"{has_ended} AND OLD.ended_at IS NULL",
        "ended_at",
    )
    for kind in (kind for kind in KINDS if kind not in ("run", "tombstone")):
        yield Trigger(f"soit_queue_{kind}", KINDS[kind].model._meta.db_table, "INSERT", time="created_at")


@contextmanager
def reencrypting_audit() -> Iterator[None]:
    """Lets the current transaction update the encrypted columns of audit events.

    The trigger looks for a row that is never committed, so no other transaction is let through.
    """
    with connection.cursor() as cursor:
        cursor.execute(f"{_QUEUE} VALUES (%s, '', CURRENT_TIMESTAMP)", [_REENCRYPTING])
        yield
        cursor.execute("DELETE FROM observe_unsealed WHERE id = %s", [_REENCRYPTING])


def missing() -> list[Trigger]:
    listing = {
        "sqlite": "SELECT name FROM sqlite_master WHERE type = 'trigger'",
        "postgresql": "SELECT tgname FROM pg_trigger WHERE tgenabled IN ('O', 'A') "
        "AND pg_table_is_visible(tgrelid)",
    }
    with connection.cursor() as cursor:
        cursor.execute(listing[connection.vendor])
        present = {name for (name,) in cursor.fetchall()}
    return [trigger for trigger in _wanted() if trigger.name not in present]


def install(**_: Any) -> None:
    """Creates any missing triggers, and queues the rows that were written while they were missing."""
    tables = set(connection.introspection.table_names())
    if not {"observe_unsealed", "ledger_feedback"} <= tables:
        return
    for trigger in (one for one in missing() if one.table in tables):
        with transaction.atomic(), connection.cursor() as cursor:
            for statement in _on_sqlite(trigger) if connection.vendor == "sqlite" else _on_postgres(trigger):
                cursor.execute(statement)
            if trigger.time:
                cursor.execute(
                    f"{_QUEUE} SELECT id, workspace_id, {trigger.time} FROM {trigger.table} AS one "
                    f"WHERE {trigger.time} IS NOT NULL "
                    "AND NOT EXISTS (SELECT 1 FROM observe_leaf WHERE id = one.id) ON CONFLICT DO NOTHING"
                )


def drop_before_migrating(plan: Any = (), **_: Any) -> None:
    """Drops the triggers before migrating on SQLite, which cannot rebuild a table that a trigger names."""
    if plan and connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            for trigger in _wanted():
                cursor.execute(f"DROP TRIGGER IF EXISTS {trigger.name}")


def _queueing(trigger: Trigger) -> str:
    return f"{_QUEUE} VALUES (NEW.id, NEW.workspace_id, NEW.{trigger.time}) ON CONFLICT DO NOTHING"


def _on_sqlite(trigger: Trigger) -> list[str]:
    when, action = (
        ("AFTER", _queueing(trigger)) if trigger.time else ("BEFORE", f"SELECT RAISE(ABORT, '{_REFUSAL}')")
    )
    head = f"CREATE TRIGGER IF NOT EXISTS {trigger.name} {when} {trigger.event} ON {trigger.table}"
    return [f"{head} WHEN {trigger.condition} BEGIN {action}; END"]


def _on_postgres(trigger: Trigger) -> list[str]:
    refusing = f"RAISE integrity_constraint_violation USING MESSAGE = '{_REFUSAL}'"
    each = "STATEMENT" if trigger.event == "TRUNCATE" else "ROW"
    if trigger.time:
        when, body = "AFTER", f"{_queueing(trigger)}; RETURN NULL"
        each += f" WHEN ({trigger.condition})"
    else:
        # The row that it returns is the one that an update stores.
        row = "NEW" if trigger.event == "UPDATE" else "OLD"
        when, body = "BEFORE", f"IF {trigger.condition} THEN {refusing}; END IF; RETURN {row}"
    return [
        f"CREATE OR REPLACE FUNCTION {trigger.name}() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN {body}; END $$",
        f"CREATE OR REPLACE TRIGGER {trigger.name} {when} {trigger.event} ON {trigger.table} "
        f"FOR EACH {each} EXECUTE FUNCTION {trigger.name}()",
    ]
