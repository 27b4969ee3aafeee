"""The statements of a commit, made from the models' own columns. The same ones serve both databases."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

from django.db import models
from django.db.models.sql import UpdateQuery

from apps.core.crypto.fields import Encrypted
from apps.core.data import money
from apps.core.db.statements import Rows, Statement, UnscopedCompiledQuery
from apps.core.scope import claim_for_scope
from apps.ledger.models import (
    SUMS,
    ConversationSpend,
    Part,
    Report,
    Run,
    RunEvent,
    Spend,
    Thread,
    ToolCall,
    TreeSpend,
)
from apps.ledger.statuses import Status

Names = tuple[str, ...]
Then = Callable[[Rows], object]

_PLAIN = (str, int, bool, Status)
_NATIVE_TO_POSTGRES = (datetime, Decimal, bytes)
_MONEY = ("amount", "reserved")


def _adding(table: str, names: Names, value: str) -> str:
    sums = {name: f'"{table}"."{name}" + {value.format(name)}' for name in names}
    # SQLite adds decimals as floats, whose errors would pile up.
    sums |= {name: f"ROUND({sums[name]}, {money.PLACES})" for name in _MONEY}
    return ", ".join(f'"{name}" = {total}' for name, total in sums.items())


_OR_UPDATE = ' ON CONFLICT ("key") DO UPDATE SET '
_OR_ADD = _OR_UPDATE + _adding("ledger_spend", SUMS, "EXCLUDED.{}")
_OR_ADD_TO_SHARE = {
    model: _OR_UPDATE + _adding(model._meta.db_table, _MONEY, "EXCLUDED.{}")
    for model in (TreeSpend, ConversationSpend)
}
_ADD = f'UPDATE "ledger_spend" SET {_adding("ledger_spend", SUMS, "%s")} WHERE "key" = %s'
_RUN_STATE = UnscopedCompiledQuery(
    lambda run_id: Run.objects.filter(id=run_id).values_list("event_count", "due_at", "halt", "deadline_at"),
    1,
)
_NUMBER = '(SELECT "event_count" FROM "ledger_run" WHERE "id" = %s) - %s'


class Raw(str):
    """SQL in place of a value."""

    values: tuple[Any, ...] = ()

    @classmethod
    def of(cls, sql: str, *values: Any) -> "Raw":
        raw = cls(sql)
        raw.values = values
        return raw


def insert(db: Any, row: Any, **instead: Any) -> Statement:
    claim_for_scope(row)
    model, given = row.__class__, {**vars(row), **instead}
    plain, read_plain, others = _layout(model, tuple(instead))
    marks, values = _bound(db, model, {name: given[name] for name in others})
    return Statement(_insert(model, plain + others, marks), [*read_plain(given), *values])


def update(
    db: Any, row: Any, fields: Mapping[str, Any], where: Mapping[str, Any], then: Then | None
) -> Statement:
    claim_for_scope(row)
    marks, values = _bound(db, type(row), fields)
    sql = _update(row.__class__, tuple(fields), marks, tuple(where))
    return Statement(sql, [*values, row.id, *where.values()], then)


def fence(
    db: Any, run: Run, ours: Mapping[str, Any], events: int, fields: Mapping[str, Any], then: Then
) -> Statement:
    """Updates the run's row only if its lease epoch and status are still `ours`.

    Merely reading the epoch would let a stale commit in.
    """
    counted = {"event_count": Raw.of('"event_count" + %s', events), **fields}
    return update(db, run, counted, ours, then)


def read_run_state(run: Run, then: Callable[[Any], object]) -> Statement:
    return _RUN_STATE.statement([run.id], lambda rows: then(rows[0]))


def insert_event(db: Any, event: RunEvent, before_last: int) -> Statement:
    """Inserts an event, numbered back from the run's `event_count`, which must already include it."""
    return insert(db, event, number=Raw.of(_NUMBER, event.run_id, before_last))


def add_to_spend(db: Any, row: Spend, *alike: Spend) -> Statement:
    """Upserts a `Spend`, with the amounts of others that have its key.

    One with no `day` is a settlement, which only updates the existing row with its key.
    """
    sums = {name: sum((getattr(one, name) for one in alike), getattr(row, name)) for name in SUMS}
    if row.day is not None:
        sql, values, _ = insert(db, row, **sums)
        return Statement(sql + _OR_ADD, values)
    return Statement(_ADD, [*_bound(db, Spend, sums)[1], row.key])


def add_to_share(db: Any, row: TreeSpend | ConversationSpend) -> Statement:
    sql, values, _ = insert(db, row)
    return Statement(sql + _OR_ADD_TO_SHARE[type(row)], values)


def insert_part(db: Any, row: Part) -> Statement:
    """A retry, or a call made at the same time, may have stored the part already."""
    sql, values, _ = insert(db, row)
    return Statement(f'{sql} ON CONFLICT ("conversation_id", "digest") DO NOTHING', values)


def insert_unless_stored(db: Any, row: Any) -> Statement:
    sql, values, _ = insert(db, row)
    return Statement(f'{sql} ON CONFLICT ("id") DO NOTHING', values)


def add_report(db: Any, report: Report) -> list[Statement]:
    """A retried request, or the client's own code, may have reported on the call already."""
    sql, values, _ = insert(db, report)
    return [
        update(
            db, report.tool_call, {"status": report.status}, {"status": ToolCall.State.UNREPORTED.value}, None
        ),
        Statement(f'{sql} ON CONFLICT ("tool_call_id", "attempt") DO NOTHING', values),
    ]


def hold_parts(db: Any, conversation: Thread, then: Then) -> Statement:
    """Locks a conversation against retention. It matches no row if parts were deleted since it was read."""
    unchanged = {"prunings": conversation.prunings}
    return update(db, conversation, unchanged, unchanged, then)


def _bound(db: Any, model: Any, fields: Mapping[str, Any]) -> tuple[tuple[str, ...], list[Any]]:
    """Returns each field's SQL placeholder or expression, and the parameters for all of them."""
    marks, values, columns = [], [], _fields(model)
    native = _NATIVE_TO_POSTGRES if db.vendor == "postgresql" else ()
    for name, value in fields.items():
        (field, is_plain), kind, mark = columns[name], type(value), "%s"
        if isinstance(field, Encrypted) and value is not None:
            stored = field.encrypt(value)
            values.append(json.dumps(stored) if field.is_json else stored)
        elif value is None or kind in (_PLAIN if is_plain else native):
            values.append(value)
        elif kind is dict or kind is list:
            values.append(json.dumps(value))
        elif isinstance(value, Raw):
            mark = str(value)
            values += value.values
        elif isinstance(value, models.Expression):
            mark, more = _compiled(db, model, value)
            values += more
        else:
            values.append(value.pk if isinstance(value, models.Model) else field.get_db_prep_save(value, db))
        marks.append(mark)
    return tuple(marks), values


def _compiled(db: Any, model: Any, expression: Any) -> tuple[str, Any]:
    """Compiles an expression to SQL and parameters, cached on the expression in case it is reused."""
    if (compiled := vars(expression).get("_soit_sql")) is None or compiled[0] is not model:
        query = UpdateQuery(model)
        resolved = expression.resolve_expression(query, allow_joins=False, for_save=True)
        compiled = expression._soit_sql = model, query.get_compiler(connection=db).compile(resolved)
    return compiled[1]  # type: ignore[no-any-return]


@cache
def _layout(model: Any, special: Names) -> tuple[Names, Callable[[Any], Any], Names]:
    """Returns the fields whose values need no conversion, a getter for those values, and the other fields."""
    names = [field.attname for field in model._meta.concrete_fields if not field.generated]
    plain = tuple(name for name in names if _fields(model)[name][1] and name not in special)
    return plain, itemgetter(*plain), tuple(name for name in names if name not in plain)


@cache
def _fields(model: Any) -> dict[str, tuple[Any, bool]]:
    """Maps each field's name and attname to the field, and whether its values need no conversion."""
    plain = models.CharField, models.TextField, models.IntegerField, models.BooleanField, models.ForeignKey
    return {
        name: (field, isinstance(field, plain) and not isinstance(field, Encrypted))
        for field in model._meta.concrete_fields
        for name in (field.name, field.attname)
    }


@lru_cache(maxsize=512)
def _insert(model: Any, names: Names, last_marks: Names) -> str:
    columns = ", ".join(f'"{_fields(model)[name][0].column}"' for name in names)
    marks = ("%s",) * (len(names) - len(last_marks)) + last_marks
    return f'INSERT INTO "{model._meta.db_table}" ({columns}) VALUES ({", ".join(marks)})'


@lru_cache(maxsize=512)
def _update(model: Any, names: Names, marks: Names, where: Names) -> str:
    fields = _fields(model)
    changes = ", ".join(
        f'"{fields[name][0].column}" = {mark}' for name, mark in zip(names, marks, strict=True)
    )
    conditions = " AND ".join(f'"{name}" = %s' for name in ("id", *where))
    return f'UPDATE "{model._meta.db_table}" SET {changes} WHERE {conditions}'
