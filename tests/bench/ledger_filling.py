"""Copies a ledger's first ten runs many times, with all their rows, and seals the copies as the clock does.

They are spread over 30 days and 20 principals. Their whole content is bound to its row, and will not open.
"""

import os
import sys
import time
from datetime import timedelta

import django
from ulid import ULID

django.setup()

from django.db import connection, transaction  # noqa: E402
from django.utils import timezone  # noqa: E402

from apps.audit.models import AuditEvent  # noqa: E402
from apps.core.crypto import keyring  # noqa: E402
from apps.core.scope import unscoped  # noqa: E402
from apps.ledger.models import Content, CostEntry, Run, RunEvent, Step, ToolCall  # noqa: E402
from apps.observe.models import Unsealed  # noqa: E402
from apps.observe.seal import sealer  # noqa: E402

AT_ONCE = 20_000


def copy_rows(cursor, model, original):
    """An id keeps its prefix and its last four characters, around the stem of its copy."""
    table, values = model._meta.db_table, {}
    for column in (field.column for field in model._meta.concrete_fields):
        values[column] = f't."{column}"'
        if column in ("id", "run_id", "step_id", "object_id"):
            own = values[column]
            values[column] = (
                f"substr({own}, 1, length({own}) - 26) || c.stem || substr({own}, length({own}) - 3)"
            )
    values |= {"created_at": "c.began"} | ({"ended_at": "c.ended"} if "ended_at" in values else {})
    values |= {"sealed_salt": "c.salt", "principal_id": "c.principal"} if model is Run else {}
    columns = ", ".join(f'"{column}"' for column in values)
    cursor.execute(
        f"INSERT INTO {table} ({columns}) SELECT {', '.join(values.values())} FROM copies c "
        f"CROSS JOIN originals_{table} t WHERE t.{original} = c.original"
    )


def copies(originals, numbers, count, start):
    for number in numbers:
        original, began = originals[number % 10], start + timedelta(days=30) * number / count
        stem, ended = (
            str(ULID.from_datetime(began))[:22],
            began + timedelta(milliseconds=50 + number * 7919 % 3000),
        )
        salt = keyring.encrypt(os.urandom(32), owner=f"run_{stem}{original[-4:]}")
        times = map(connection.ops.adapt_datetimefield_value, (began, ended))
        yield original, stem, *times, salt, f"usr_{number // 10 % 20}"


def fill(count):
    originals = list(
        Run.objects.exclude(principal_id__regex=r"^usr_[0-9]{1,2}$").values_list("id", flat=True)
    )
    start, is_postgres = timezone.now() - timedelta(days=30, minutes=5), connection.vendor == "postgresql"
    tables = {
        Run: "id",
        **dict.fromkeys([Step, ToolCall, CostEntry, RunEvent, Content, AuditEvent], "run_id"),
    }
    with connection.cursor() as cursor:
        if is_postgres:
            # This skips the checks of foreign keys.
            cursor.execute(
                "SET session_replication_role = replica; SET idle_in_transaction_session_timeout = 0"
            )
            cursor.execute("ALTER TABLE ledger_run ENABLE ALWAYS TRIGGER soit_queue_run")
            cursor.execute("ALTER TABLE audit_auditevent ENABLE ALWAYS TRIGGER soit_queue_audit_event")
        else:
            cursor.execute("PRAGMA cache_size = -2000000")
            cursor.execute("PRAGMA foreign_keys = OFF")
        for model, column in tables.items():
            table = model._meta.db_table
            cursor.execute(
                f"CREATE TEMP TABLE originals_{table} AS "
                f"SELECT * FROM {table} WHERE {column} IN {tuple(originals)}"
            )
        binary = "bytea" if is_postgres else "blob"
        cursor.execute(
            f"CREATE TEMP TABLE copies (original text, stem text, began timestamptz, "
            f"ended timestamptz, salt {binary}, principal text)"
        )
        for first in range(0, count, AT_ONCE):
            with transaction.atomic():
                cursor.execute("DELETE FROM copies")
                rows = copies(originals, range(first, min(first + AT_ONCE, count)), count, start)
                cursor.executemany("INSERT INTO copies VALUES (%s, %s, %s, %s, %s, %s)", list(rows))
                for model, column in tables.items():
                    copy_rows(cursor, model, column)
        if is_postgres:
            cursor.execute("ANALYZE")
    connection.close()


if __name__ == "__main__":
    with unscoped():
        fill(int(sys.argv[1]))
        waiting, started = Unsealed.objects.count(), time.monotonic()
    while sealer.seal_due():
        pass
    print(
        f"sealed {waiting} records, {waiting / (time.monotonic() - started):.0f} a second",
        flush=True,
    )
