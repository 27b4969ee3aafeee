"""Pools connections: each request has its own thread, and a new connection parses the whole schema."""

import atexit
import sqlite3
from collections import defaultdict
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from django.db.backends.sqlite3 import base

MOST_IDLE = 8

#: By the database's path.
_idle: defaultdict[str, list[sqlite3.Connection]] = defaultdict(list)


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()
        try:
            return self._spare.pop()
        except IndexError:
            return super().get_new_connection(conn_params)

    def create_cursor(self, name: str | None = None) -> Any:
        self._cursors.add(cursor := super().create_cursor(name))
        return cursor

    def _close(self) -> None:
        found = self.connection
        is_sound = not (found is None or self.in_atomic_block or self.errors_occurred or found.in_transaction)
        if not is_sound or len(self._spare) >= MOST_IDLE:
            return super()._close()  # type: ignore[misc,no-any-return]
        # A half-read cursor would show the connection's next user an old snapshot of the database.
        for cursor in list(self._cursors):
            cursor.close()
        return self._spare.append(found)

    @property
    def _spare(self) -> list[sqlite3.Connection]:
        return _idle[str(self.settings_dict["NAME"])]


@atexit.register
def close_idle() -> None:
    """The last connection to close moves the write-ahead log into the database's file."""
    for spare in list(_idle.values()):
        with suppress(IndexError):
            while True:
                spare.pop().close()
