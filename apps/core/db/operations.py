"""Operations for migrations."""

from typing import Any

from django.db import migrations


class EncryptField(migrations.AlterField):
    """Makes a field an encrypted one. A later migration must encrypt its rows, with `columns.Renewal`.

    A token is longer than its text, so PostgreSQL's column must lose its limit. SQLite enforces none, and
    `AlterField` would copy its whole table for each field.
    """

    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        if schema_editor.connection.vendor != "sqlite":
            super().database_forwards(app_label, schema_editor, *states)
