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


class DropKeyIndex(migrations.AlterField):
    """Gives a foreign key `db_index=False`, and changes nothing else about it.

    `AlterField` would copy SQLite's whole table, and have PostgreSQL check the key of every row again.
    """

    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        meta, db = states[0].apps.get_model(app_label, self.model_name)._meta, schema_editor.connection
        declared = {one.name for one in (*meta.indexes, *meta.constraints)}
        with db.cursor() as cursor:
            found = db.introspection.get_constraints(cursor, meta.db_table)
        for name, facts in found.items():
            is_its_own = facts["columns"] == [meta.get_field(self.name).column] and name not in declared
            if is_its_own and facts["index"] and not facts["unique"]:
                schema_editor.execute(f"DROP INDEX {schema_editor.quote_name(name)}")

    def database_backwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        super().database_forwards(app_label, schema_editor, *states)
