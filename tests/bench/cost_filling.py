"""Copies a PostgreSQL ledger's only run and its cost over the last year, and adds them up as an upgrade does.

The copies have no steps or content, and their leaves prove nothing. Each run has two costs.
"""

import sys
import time
from datetime import timedelta
from importlib import import_module

import django
from ulid import ULID

django.setup()

from django.apps import apps  # noqa: E402
from django.db import connection, transaction  # noqa: E402
from django.utils import timezone  # noqa: E402

from apps.core.scope import in_workspace, unscoped  # noqa: E402
from apps.ledger.models import CostEntry, Run  # noqa: E402
from apps.observe.costs import sums  # noqa: E402
from apps.observe.models import CostSum, Leaf  # noqa: E402

HOURS, DEVELOPERS, SERVICES, END_USERS, AT_ONCE = 365 * 24, 300, 5, 20_000, 100_000

# Seven runs in ten are a developer's. The others are a service's, and come in fives for one end user.
_COPIES = f"""
CREATE TEMP TABLE copies AS SELECT n, hours.stem || lpad(n::text, 15, '0') AS stem,
    hours.start + n %% 3600 * interval '1 second' AS time, coalesce(people.token, '') AS end_user,
    coalesce({DEVELOPERS} + person %% {SERVICES}, abs(hashint4(n)) %% {DEVELOPERS}) AS caller
FROM generate_series(%(first)s::int, %(last)s::int) n
JOIN hours ON hour = n::bigint * {HOURS} / %(runs)s
LEFT JOIN people ON n / 5 %% 10 < 3 AND person = abs(hashint4(n / 5)) %% {END_USERS}
ORDER BY n
"""
_OF_RUN = {
    "id": "'run_' || stem || '0'",
    **dict.fromkeys(["created_at", "ended_at"], "time"),
    "principal_id": "'usr_' || caller",
    "principal": "'member' || caller || '@example.com'",
    "key_line": "'key_' || caller",
    "cost_center": "CASE WHEN caller % 25 = 0 THEN '' ELSE 'CC-' || caller % 25 END",
    "groups": """'["site' || caller % 3 || '", "team' || caller % 40 || '"]'""",
    "tags": """'["project' || (caller + n % 2) % 30 || '"]'""",
    "end_user": "copies.end_user",
}
_OF_COST = {
    "id": "'cost_' || stem || attempts",
    "created_at": "time",
    "run_id": _OF_RUN["id"],
    "step_id": "'step_' || stem || attempts",
    "source": "'model:m' || abs(hashint4(n / 5)) / 7 % 3",
    "amount": "(1 + n % 1000) / 1000000.0",
}
_OF_LEAF = {"id": _OF_RUN["id"], "index": "1000000 + n"}


def copy(cursor, model, original_id, values, joined=""):
    columns, table = [field.column for field in model._meta.concrete_fields], model._meta.db_table
    selected = ", ".join(values.get(column, f'original."{column}"') for column in columns)
    cursor.execute(
        f"""INSERT INTO {table} ("{'", "'.join(columns)}") SELECT {selected} """
        f"FROM copies, (SELECT * FROM {table} WHERE id = '{original_id}') original {joined}"
    )


def fill(cursor, run, cost, runs):
    start = timezone.now().replace(minute=0, second=0, microsecond=0) - timedelta(hours=HOURS)
    # This skips triggers, and the checks of foreign keys.
    cursor.execute("SET session_replication_role = replica; SET synchronous_commit = off")
    cursor.execute("CREATE TEMP TABLE hours (hour int PRIMARY KEY, start timestamptz, stem text)")
    cursor.execute("CREATE TEMP TABLE people (person int PRIMARY KEY, token text)")
    hours = [start + timedelta(hours=hour) for hour in range(HOURS)]
    rows = [(number, hour, str(ULID.from_datetime(hour))[:10]) for number, hour in enumerate(hours)]
    cursor.executemany("INSERT INTO hours VALUES (%s, %s, %s)", rows)
    encrypt = Run._meta.get_field("end_user").encrypt
    cursor.executemany(
        "INSERT INTO people VALUES (%s, %s)", [(one, encrypt(f"customer{one}")) for one in range(END_USERS)]
    )
    for first in range(0, runs, AT_ONCE):
        cursor.execute(_COPIES, {"first": first, "last": min(first + AT_ONCE, runs) - 1, "runs": runs})
        copy(cursor, Run, run.id, _OF_RUN)
        copy(cursor, Leaf, run.id, _OF_LEAF)
        copy(cursor, CostEntry, cost.id, _OF_COST, ", generate_series(1, 2) attempts")
        cursor.execute("DROP TABLE copies")
    cursor.execute("DELETE FROM observe_costsum; SET session_replication_role = DEFAULT")
    cursor.execute("ANALYZE")


def main(costs):
    with unscoped():
        cost = CostEntry.objects.select_related("run").get()
    with in_workspace(cost.workspace_id), connection.cursor() as cursor:
        cursor.execute("SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0")
        fill(cursor, cost.run, cost, costs // 2)
        started = time.monotonic()
        with transaction.atomic():
            import_module("apps.observe.migrations.0008_sum_earlier_costs").sum_costs(apps, None)
        print(f"The upgrade made {CostSum.objects.count():,} sums in {time.monotonic() - started:.0f} s")
        cursor.execute("VACUUM ANALYZE observe_costsum")
        cursor.execute("SELECT pg_total_relation_size('observe_costsum')")
        print(f"They take {cursor.fetchone()[0] / costs:.0f} bytes for each cost")
        newest = list(Run.objects.order_by("-id").values_list("id", flat=True)[:500])
        with transaction.atomic():
            started = time.monotonic()
            sums.add(newest)
            print(f"Sealing 500 runs spends {1000 * (time.monotonic() - started):.0f} ms on them", flush=True)
            transaction.set_rollback(True)
    connection.close()


if __name__ == "__main__":
    main(int(sys.argv[1]))
