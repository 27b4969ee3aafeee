"""Reads and writes hundreds of rows at once, without the ORM's work for each value."""

from collections.abc import Sequence
from typing import Any

from django.db import models
from django.db.models.lookups import In

from apps.core.db.statements import database

#: Fields whose values need no conversion. A subclass, such as an encrypted one, may need some.
_PLAIN = (models.CharField, models.ForeignKey, models.OneToOneField)


@models.CharField.register_lookup
@models.ForeignKey.register_lookup
class _Among(In):
    """`id__among=ids` is `id__in=ids`. PostgreSQL gets them as one parameter, and plans the query alike."""

    lookup_name = "among"
    prepare_rhs = False

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        joined = " ".join(self.rhs)
        # Splitting it must give the same values.
        if not joined or joined.count(" ") != len(self.rhs) - 1:
            return self.as_sql(compiler, connection)
        column, params = self.process_lhs(compiler, connection)
        return f"{column} = ANY(string_to_array(%s, ' '))", (*params, joined)


def insert_all(rows: Sequence[models.Model]) -> None:
    """Inserts new rows of one model, inside a transaction. It sets no workspace, and no value of its own."""
    if not rows:
        return
    db, meta = database(), rows[0]._meta
    columns = [_prepared(field, rows, db) for field in meta.concrete_fields]
    names = ", ".join(db.ops.quote_name(field.column) for field in meta.concrete_fields)
    table = f"{db.ops.quote_name(meta.db_table)} ({names})"
    with db.cursor() as cursor:
        if db.vendor != "postgresql":
            marks = ", ".join(["%s"] * len(columns))
            cursor.executemany(f"INSERT INTO {table} VALUES ({marks})", list(zip(*columns, strict=True)))  # noqa: S608
            return
        with db.wrap_database_errors, cursor.copy(f"COPY {table} FROM STDIN") as copy:
            for values in zip(*columns, strict=True):
                copy.write_row(values)


def _prepared(field: Any, rows: Sequence[models.Model], db: Any) -> list[Any]:
    values = [getattr(row, field.attname) for row in rows]
    if type(field) in _PLAIN or isinstance(field, models.IntegerField | models.BinaryField):
        return values
    return [field.get_db_prep_save(value, db) for value in values]
