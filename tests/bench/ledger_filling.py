"""Copies a ledger's first ten runs many times, with all their rows. It then seals and indexes the copies.

They are spread over 30 days and 20 principals. Their whole content is bound to its row, and will not open. So
each is given its own summaries, which the index reads in its place.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from datetime import timedelta
from itertools import accumulate

import django
from ulid import ULID

django.setup()

from django.db import connection, transaction  # noqa: E402
from django.utils import timezone  # noqa: E402

from apps.audit.models import AuditEvent  # noqa: E402
from apps.core.crypto import keyring  # noqa: E402
from apps.core.scope import unscoped  # noqa: E402
from apps.ledger.models import Content, CostEntry, Run, RunEvent, Step, ToolCall  # noqa: E402
from apps.observe.index import indexer  # noqa: E402
from apps.observe.models import IndexedRun, Unsealed  # noqa: E402
from apps.observe.seal import records, sealer  # noqa: E402

AT_ONCE = 20_000
#: As in a language, the nth word is n times rarer than the first.
WORDS = [f"w{number}" for number in range(20_000)]
WEIGHTS = list(accumulate(1 / (number + 1) for number in range(len(WORDS))))
INDEX_BYTES = {
    "sqlite": "SELECT SUM(pgsize) FROM dbstat WHERE name IN (SELECT name FROM sqlite_master "
    "WHERE tbl_name IN ('observe_indexedrun', 'observe_runposting'))",
    "postgresql": "SELECT pg_total_relation_size('observe_indexedrun') "
    "+ pg_total_relation_size('observe_runposting')",
}


def copy_rows(cursor, model, original, paused):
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
    if model is Run:
        values |= {"sealed_salt": "c.salt", "principal_id": "c.principal"}
        values |= {"input_summary": "c.asked", "output_summary": "c.answered"}
        # Otherwise one conversation would have a tenth of all runs.
        values |= {"conversation_id": "NULL", "thread_id": "NULL"}
        values |= (
            {"status": "'paused'", "ended_at": "NULL", "due_at": "NULL", "deadline_at": "NULL"}
            if paused
            else {}
        )
    columns = ", ".join(f'"{column}"' for column in values)
    cursor.execute(
        f"INSERT INTO {table} ({columns}) SELECT {', '.join(values.values())} FROM copies c "
        f"CROSS JOIN originals_{table} t WHERE t.{original} = c.original"
    )


def summaries(number):
    """25 words. All have "order" and an id, half "north", the others "south", and 1% "seldom"."""
    asked, answered = (" ".join(random.choices(WORDS, cum_weights=WEIGHTS, k=count)) for count in (7, 15))
    asked += f" order {random.randrange(10**9)} {'north' if number // 10 % 2 else 'south'}"
    answered += " seldom" if number % 100 == 0 else ""
    return [
        Run._meta.get_field(name).get_db_prep_save(text, connection)
        for name, text in (("input_summary", asked), ("output_summary", answered))
    ]


def copies(originals, numbers, count, start):
    for number in numbers:
        original, began = originals[number % 10], start + timedelta(days=30) * number / count
        stem, ended = (
            str(ULID.from_datetime(began))[:22],
            began + timedelta(milliseconds=50 + number * 7919 % 3000),
        )
        salt = keyring.encrypt(os.urandom(32), owner=f"run_{stem}{original[-4:]}")
        times = map(connection.ops.adapt_datetimefield_value, (began, ended))
        yield original, stem, *times, salt, f"usr_{number // 10 % 20}", *summaries(number)


def fill(count, paused):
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
            f"ended timestamptz, salt {binary}, principal text, asked text, answered text)"
        )
        for first in range(0, count, AT_ONCE):
            with transaction.atomic():
                cursor.execute("DELETE FROM copies")
                rows = copies(originals, range(first, min(first + AT_ONCE, count)), count, start)
                if is_postgres:
                    with cursor.copy("COPY copies FROM STDIN") as copy:
                        for row in rows:
                            copy.write_row(row)
                else:
                    cursor.executemany(f"INSERT INTO copies VALUES ({', '.join(['%s'] * 8)})", list(rows))
                for model, column in tables.items():
                    copy_rows(cursor, model, column, paused)
        if is_postgres and not paused:
            cursor.execute("ANALYZE")
    connection.close()


def hurry():
    """This connection need not survive a crash."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            for pragma in ("synchronous = OFF", "secure_delete = OFF", "cache_size = -1000000"):
                cursor.execute(f"PRAGMA {pragma}")
            cursor.execute("PRAGMA busy_timeout = 600000")
        else:
            cursor.execute("SET synchronous_commit = off")


def seal(in_full):
    """Unless `in_full`, a copy's leaf is that of its id alone. Its rollups and sums are the real ones."""
    with unscoped():
        waiting, started = Unsealed.objects.count(), time.monotonic()
    if not in_full:
        sealer.BATCH = 2000
        records.load = lambda ids: {
            one: records.Record(one, records.kind_of(one), {"id": one}) for one in ids
        }
    while sealer.seal_due():
        pass
    rate = waiting / (time.monotonic() - started)
    print(f"sealed {waiting} records {'in full' if in_full else 'by id'}, {rate:.0f} a second", flush=True)


def index():
    """Follows the seal until it has nothing left."""
    before, started = IndexedRun.objects.count(), time.process_time()
    while True:
        with unscoped():
            is_sealed = not Unsealed.objects.exists()
        if not indexer.index_due():
            if is_sealed:
                break
            time.sleep(1)
    seconds, runs = time.process_time() - started, IndexedRun.objects.count()
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            # As autovacuum would, and not in the middle of the measurements.
            cursor.execute("SET statement_timeout = 0")
            cursor.execute("VACUUM ANALYZE")
        cursor.execute(INDEX_BYTES[connection.vendor])
        size = cursor.fetchone()[0] / runs
    each = 1000 * seconds / (runs - before)
    print(f"indexed {runs - before} runs: {each:.2f} ms of CPU and {size:.0f} bytes each", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("count", type=int, help="With 0, it only indexes.")
    parser.add_argument("--seal-in-full", action="store_true")
    parser.add_argument("--paused", action="store_true", help="The copies stay open, and out of the index.")
    chosen = parser.parse_args()
    hurry()
    if not chosen.count:
        sys.exit(index())
    began = time.monotonic()
    # The originals are sealed as they are.
    while sealer.seal_due():
        pass
    with unscoped():
        fill(chosen.count, chosen.paused)
    print(f"copied {chosen.count} runs in {time.monotonic() - began:.0f} s", flush=True)
    if chosen.paused:
        sys.exit()
    hurry()
    if chosen.seal_in_full:
        # Nothing runs beside it, since its rate is a result.
        seal(in_full=True)
    with subprocess.Popen([sys.executable, "-m", "tests.bench.ledger_filling", "0"]) as indexing:
        try:
            if not chosen.seal_in_full:
                seal(in_full=False)
        except BaseException:
            indexing.kill()
            raise
    print(f"filled in {time.monotonic() - began:.0f} s", flush=True)
    sys.exit(indexing.returncode)
