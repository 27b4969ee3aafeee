"""Brings the rows of encrypted fields under the first key, in batches. Migrations and key rotation use it."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.db import connection, models, transaction
from django.db.models.functions import Cast

from apps.core.crypto import keyring
from apps.core.crypto.fields import Encrypted, ciphertext_in, encrypted_fields, is_token
from apps.core.scope import in_workspace

BATCH = 200

#: A restore checks the keys by itself, and may be told that some are lost for good.
keys_were_checked: ContextVar[bool] = ContextVar("keys were checked", default=False)

#: A row's id, its workspace's id, and then each encrypted column as text.
_Row = tuple[Any, ...]


@dataclass
class Renewal:
    """Encrypts what is plain, and re-encrypts what is under an older key. It can be interrupted and rerun."""

    #: True if nothing has been encrypted with a key that is gone. Then a token that no key decrypts is
    #: only text that looks like one.
    is_first: bool = False
    #: How many values needed a change, and how many got it. The others were in locked rows.
    stale: int = 0
    changed: int = 0
    #: The ids of the rows with a value that no key decrypts.
    unopened: set[str] = field(default_factory=set)

    def renew(self, model: Any, guard: Callable[[], AbstractContextManager[Any]] = nullcontext) -> None:
        """`guard` is entered in each transaction that changes rows."""
        if not (fields := encrypted_fields(model)):
            return
        texts = (Cast(one.attname, models.TextField()) for one in fields)
        rows: Any = models.QuerySet(model).order_by("pk").values_list("pk", "workspace_id", *texts)
        for batch in _in_batches(rows):
            if not (wanted := {row: found for row in batch if (found := self._changes(fields, row))}):
                continue
            self.stale += sum(map(len, wanted.values()))
            with transaction.atomic(), guard():
                # Skip locked rows, so that this cannot deadlock, and rows that have changed since.
                again = rows.filter(pk__in=[row[0] for row in wanted])
                for row in list(again.select_for_update(no_key=True, skip_locked=True)):
                    if row in wanted:
                        _update(model, row[0], wanted[row])
                        self.changed += len(wanted[row])

    def _changes(self, fields: list[Encrypted], row: _Row) -> dict[Encrypted, Any]:
        found = {}
        with in_workspace(row[1]):
            for one, text in zip(fields, row[2:], strict=True):
                stored = one.from_column(text)
                if (renewed := one.map_content(stored, partial(self._renewed, one, row[0]))) != stored:
                    found[one] = renewed
        return found

    def _renewed(self, column: Encrypted, row_id: str, part: Any) -> Any:
        if is_token(part):
            try:
                is_current = keyring.is_under_first_key(ciphertext_in(part), owner=column.owner)
                return part if is_current else column.token_for(column.value_in(part))
            except keyring.Undecryptable:
                if not self.is_first:
                    self.unopened.add(row_id)
                    return part
        return column.token_for(part)


def _in_batches(rows: Any) -> Iterator[list[_Row]]:
    after = ""
    while batch := list(rows.filter(pk__gt=after)[:BATCH]):
        yield batch
        after = batch[-1][0]


def _update(model: Any, row_id: str, changes: dict[Encrypted, Any]) -> None:
    """Writes stored values, which the ORM would encrypt a second time."""
    quote = connection.ops.quote_name
    columns = ", ".join(f"{quote(str(one.column))} = %s" for one in changes)
    values = [json.dumps(stored) if one.is_json else stored for one, stored in changes.items()]
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {quote(model._meta.db_table)} SET {columns} WHERE {quote(model._meta.pk.column)} = %s",  # noqa: S608
            [*values, row_id],
        )
