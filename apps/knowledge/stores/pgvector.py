"""A table with an HNSW index for each index, so that one base's vectors never crowd out another's."""

# ruff: noqa: S608

from collections.abc import Callable, Sequence
from typing import Any

from django.db import connection, transaction

from apps.core.db.locks import lock_names
from apps.knowledge.models import Index

#: The most dimensions that pgvector can index.
MAX_DIMENSIONS = 4000


class PgVector:
    name = "pgvector"

    def __init__(self, index: Index) -> None:
        self._dimensions = index.dimensions
        self._table = f"knowledge_{index.id.lower()}"

    @staticmethod
    def can_hold(dimensions: int) -> bool:
        # `halfvec` came with pgvector 0.7.
        is_fit = connection.vendor == "postgresql" and dimensions <= MAX_DIMENSIONS
        return is_fit and bool(_execute("SELECT to_regtype('halfvec')")[0])

    def exists(self) -> bool:
        return bool(_execute("SELECT to_regclass(%s)", self._table)[0])

    @transaction.atomic
    def create(self) -> None:
        lock_names([self._table])
        columns = f"number bigint PRIMARY KEY, vector halfvec({self._dimensions})"
        _execute(f"CREATE TABLE IF NOT EXISTS {self._table} ({columns})")
        method = "hnsw (vector halfvec_ip_ops)"
        _execute(f"CREATE INDEX IF NOT EXISTS {self._table}_hnsw ON {self._table} USING {method}")

    def put(self, numbers: Sequence[int], vectors: Sequence[Sequence[float]]) -> None:
        rows = "SELECT * FROM unnest(%s::bigint[], %s::halfvec[])"
        _execute(
            f"INSERT INTO {self._table} {rows} ON CONFLICT DO NOTHING", [*numbers], [*map(_text, vectors)]
        )

    @transaction.atomic
    def nearest(self, vector: Sequence[float], count: int) -> list[int]:
        _execute(f"SET LOCAL hnsw.ef_search = {min(2 * count, 1000):d}")
        if _execute("SELECT extversion !~ '^0[.]7[.]' FROM pg_extension WHERE extname = 'vector'")[0]:
            # Otherwise rows that are deleted, and not yet vacuumed, use up the search.
            _execute("SET LOCAL hnsw.iterative_scan = relaxed_order")
        order = "ORDER BY vector <#> %s::halfvec LIMIT %s"
        return _execute(f"SELECT number FROM {self._table} {order}", _text(vector), count)

    def nearest_exactly(
        self, vector: Sequence[float], condition_on: Callable[[str], str], count: int
    ) -> list[int] | None:
        # The index cannot order by a sum, so it is not used.
        order = "ORDER BY (vector <#> %s::halfvec) + 0, number LIMIT %s"
        return _execute(
            f"SELECT number FROM {self._table} WHERE {condition_on('number')} {order}", _text(vector), count
        )

    def forget(self, first: int, last: int) -> None:
        _execute(f"DELETE FROM {self._table} WHERE number BETWEEN %s AND %s", first, last)

    def drop(self) -> None:
        _execute(f"DROP TABLE IF EXISTS {self._table}")


def _text(vector: Sequence[float]) -> str:
    return f"[{','.join(f'{number:.5g}' for number in vector)}]"


def _execute(sql: str, *parameters: Any) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return [row[0] for row in cursor.fetchall()] if cursor.description else []
