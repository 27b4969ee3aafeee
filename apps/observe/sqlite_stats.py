"""Gives SQLite's query planner fixed statistics for the ledger's tables.

With no statistics it assumes that a workspace has ten rows, and scans them all instead of looking up
fifty by their run. Measured statistics would mislead it too: a column that is mostly null looks useless.
"""

from typing import Any

from django.db import connection, transaction

from apps.ledger.models.keys import IF_SET

#: Name prefixes of the tables that grow with the number of runs.
_TABLES = (
    *("ledger_", "audit_", "observe_", "approvals_", "gateway_"),
    *("knowledge_citation", "schedules_firing", "schedules_receipt", "policy_counter"),
)
_ROWS, _ROWS_IF_PARTIAL = 1_000_000, 1000


def describe_tables(**_: Any) -> None:
    if connection.vendor != "sqlite":
        return
    with transaction.atomic(), connection.cursor() as cursor:
        # This creates the table of statistics, and at the end loads it.
        cursor.execute("ANALYZE sqlite_master")
        for table in (one for one in connection.introspection.table_names() if one.startswith(_TABLES)):
            cursor.execute("DELETE FROM sqlite_stat1 WHERE tbl = %s", [table])
            cursor.execute('SELECT name, "unique", partial FROM pragma_index_list(%s)', [table])
            for index, is_unique, is_partial in cursor.fetchall():
                cursor.execute("SELECT name FROM pragma_index_info(%s) ORDER BY seqno", [index])
                columns = [name for (name,) in cursor.fetchall()]
                # Any number of rows may have such a key, so reading its whole index must not look cheap.
                is_small = is_partial and not index.endswith(IF_SET)
                stat = _rows_for_each_prefix(columns, _ROWS_IF_PARTIAL if is_small else _ROWS, is_unique)
                cursor.execute("INSERT INTO sqlite_stat1 VALUES (%s, %s, %s)", [table, index, stat])
        cursor.execute("ANALYZE sqlite_master")


def _rows_for_each_prefix(columns: list[str], rows: int, is_unique: bool) -> str:
    shared = ("workspace_id", "log_id", "index_number", "block")
    counts = [rows if name in shared else 1 if name == "id" else 5 for name in columns]
    return " ".join(map(str, [rows, *counts[:-1], 1 if is_unique else counts[-1]]))
