"""Keeps a transaction's writes in private copies of their tables, so that it needs no write lock meanwhile.

SQLite looks for a table among the connection's temporary ones first. So a temporary table with the same name
takes the reads and the writes of code that knows nothing of it.
"""

# ruff: noqa: S608 (Every name in this SQL comes from the schema.)

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from django.apps import apps
from django.db import IntegrityError, connection, transaction

from apps.core.scope import ScopedManager, workspace_id_if_any

#: The most rows to copy from one table. Copies are in memory.
MAX_COPIED_ROWS = 50_000

#: What `workspace_id_if_any` gives when every workspace is in scope.
_EVERY = ""
_WRITE = re.compile(r'(?:INSERT(?: OR IGNORE)? INTO|UPDATE|DELETE FROM) "(\w+)"')
_PLAIN_INSERT = re.compile(r'INSERT INTO "\w+" \([^()]*\) VALUES (?!.*(?:ON CONFLICT|SELECT))', re.DOTALL)
_NO_WRITE = ("SELECT", "(", "SAVEPOINT", "RELEASE", "ROLLBACK TO")
_TABLE_AND_INDEXES = (
    "SELECT sql FROM main.sqlite_master WHERE tbl_name = ? AND type IN ('table', 'index') "
    "AND sql IS NOT NULL ORDER BY type DESC"
)
_CREATE = re.compile(r"CREATE (UNIQUE INDEX|INDEX|TABLE) ")


class CannotStage(BaseException):
    """The work needs the real tables. It is no `Exception`, so that the work cannot take it for its own."""


class Stage:
    """Use `writing` and then `merge`, both inside `opened`."""

    def __init__(self) -> None:
        #: For each copy, the workspaces whose earlier rows it has. One that is only added to needs none.
        self._filled: dict[str, set[str]] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        # Changing this setting also drops every temporary table.
        _execute("PRAGMA temp_store = MEMORY")
        try:
            yield
        finally:
            _execute("PRAGMA temp_store = DEFAULT")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction that sees one snapshot and its own writes, and changes only the copies."""
        db: Any = connection
        # A copy's keys point at tables that have no copy. They are checked when it is merged.
        _execute("PRAGMA foreign_keys = OFF")
        mode, db.transaction_mode = db.transaction_mode, "DEFERRED"
        try:
            with transaction.atomic(), db.execute_wrapper(self._redirect):
                # This is rolled back to a savepoint together with the copying that it lists.
                _execute('CREATE TEMP TABLE "filled for" (copy, workspace)')
                yield
                self._keep_only_changes()
        finally:
            db.transaction_mode = mode
            _execute("PRAGMA foreign_keys = ON")

    def merge(self) -> None:
        """Makes the changes in the real tables. Raises `IntegrityError` if another's change is in the way."""
        for table in self._filled:
            key, *others = _columns_of(table)
            listed, old, new = ", ".join([key, *others]), f'"old {table}"', f'"new {table}"'
            was_there, stays = f"{key} IN (SELECT {key} FROM {old})", f"{key} IN (SELECT {key} FROM {new})"
            if _execute(
                f'SELECT * FROM {old} EXCEPT SELECT {listed} FROM "{table}" WHERE {was_there} LIMIT 1'
            ):
                raise IntegrityError(f"A row of {table} was changed meanwhile.")
            _execute(f'DELETE FROM "{table}" WHERE {was_there} AND NOT {stays}')
            values = f'SELECT {", ".join(others)} FROM {new} WHERE {key} = "{table}".{key}'
            if others:
                _execute(f'UPDATE "{table}" SET ({", ".join(others)}) = ({values}) WHERE {was_there}')
            _execute(
                f'INSERT INTO "{table}" ({listed}) SELECT * FROM {new} WHERE NOT {was_there} ORDER BY rowid'
            )

    def _redirect(self, execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
        if write := _WRITE.match(sql):
            self._copy_schema(write[1])
        elif not sql.startswith(_NO_WRITE):
            raise CannotStage
        if not _PLAIN_INSERT.match(sql):
            for table in [table for table in self._filled if f'"{table}"' in sql]:
                self._copy_rows(table)
        result = execute(sql, *arguments)
        if sql.startswith("ROLLBACK TO"):
            # That also undid any copying since the savepoint.
            left = {name for (name,) in _execute("SELECT name FROM temp.sqlite_master")}
            self._filled = {table: set() for table in self._filled if table in left}
            for table, workspace_id in _execute('SELECT * FROM "filled for"'):
                self._filled[table].add(workspace_id)
        return result

    def _copy_schema(self, table: str) -> None:
        if table in self._filled:
            return
        if table not in _models():
            raise CannotStage
        for (sql,) in _execute(_TABLE_AND_INDEXES, table):
            _execute(_CREATE.sub(r"CREATE \1 temp.", sql, count=1))
        self._filled[table] = set()

    def _copy_rows(self, table: str) -> None:
        """Copies the rows that a statement can see, in the scope that it has."""
        model, key = _models()[table], _columns_of(table)[0]
        workspace_id = workspace_id_if_any() if isinstance(model._base_manager, ScopedManager) else _EVERY
        if self._filled[table] & {workspace_id, _EVERY}:
            return
        listed, where, values = ", ".join(_columns_of(table)), "WHERE 1", []
        if workspace_id != _EVERY:
            # A model that extends another has its workspace in the other's table, under the same id.
            owner = model._meta.get_field("workspace").model._meta.db_table
            where, values = (
                f'WHERE {key} IN (SELECT id FROM main."{owner}" WHERE workspace_id = ?)',
                [workspace_id],
            )
        if _execute(f'SELECT 1 FROM main."{table}" {where} LIMIT 1 OFFSET {MAX_COPIED_ROWS}', *values):
            raise CannotStage
        rows = f'SELECT {listed} FROM main."{table}" {where}'
        if not self._filled[table]:
            _execute(f'CREATE TEMP TABLE "all {table}" AS {rows} AND 0', *values)
        elif workspace_id == _EVERY:
            rows += f' AND {key} NOT IN (SELECT {key} FROM "all {table}")'
        try:
            _execute(f'INSERT INTO temp."{table}" ({listed}) {rows}', *values)
        except IntegrityError:
            raise CannotStage from None
        _execute(f'INSERT INTO "all {table}" {rows}', *values)
        _execute('INSERT INTO "filled for" VALUES (?, ?)', table, workspace_id)
        self._filled[table].add(workspace_id)

    def _keep_only_changes(self) -> None:
        """Replaces each copy with two tables: its changed rows as they were, and as they are."""
        for table, is_filled in self._filled.items():
            key, listed = _columns_of(table)[0], ", ".join(_columns_of(table))
            now = f'SELECT {listed} FROM temp."{table}"'
            before = f'SELECT * FROM "all {table}"' if is_filled else f"{now} WHERE 0"
            changed = f"{key} IN (SELECT {key} FROM ({now} EXCEPT {before}))"
            _execute(f'CREATE TEMP TABLE "old {table}" AS {before} EXCEPT {now}')
            _execute(f'CREATE TEMP TABLE "new {table}" AS {now} WHERE {changed} ORDER BY rowid')
            _execute(f'CREATE INDEX temp."key {table}" ON "new {table}" ({key})')
            _execute(f'DROP TABLE temp."{table}"')


def _execute(sql: str, *values: Any) -> list[Any]:
    """Goes round Django's cursor, and so round `_redirect`."""
    connection.ensure_connection()
    with connection.wrap_database_errors:
        return list(connection.connection.execute(sql, values))


@cache
def _models() -> dict[str, Any]:
    return {
        model._meta.db_table: model._meta.concrete_model
        for model in apps.get_models(include_auto_created=True)
    }


def _columns_of(table: str) -> list[str]:
    """Those that can be written, quoted, with the primary key first."""
    fields = sorted(_models()[table]._meta.local_concrete_fields, key=lambda field: not field.primary_key)
    return [f'"{field.column}"' for field in fields if not field.generated]
