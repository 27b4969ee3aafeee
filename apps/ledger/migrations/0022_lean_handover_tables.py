"""Spares PostgreSQL the twin index for LIKE that Django gives each indexed text column."""

from typing import Any

from django.db import migrations

TWINS = """
SELECT indexname FROM pg_indexes
WHERE schemaname = current_schema() AND indexname ~ '_like$' AND indexdef ~ 'varchar_pattern_ops'
AND tablename IN ('ledger_handover', 'ledger_report', 'ledger_deliveredanswer', 'ledger_requestinflight')
"""


def drop_twins(apps: Any, editor: Any) -> None:
    if editor.connection.vendor == "postgresql":
        with editor.connection.cursor() as cursor:
            cursor.execute(TWINS)
            for (name,) in cursor.fetchall():
                cursor.execute(f"DROP INDEX IF EXISTS {editor.quote_name(name)}")


class Migration(migrations.Migration):
    dependencies = [("ledger", "0021_handovers")]

    operations = [migrations.RunPython(drop_twins, migrations.RunPython.noop)]
