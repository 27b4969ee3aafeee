"""Stores rows that are no part of a run's own commits."""

import asyncio
from collections.abc import Sequence

from apps.core.db.writes import write
from apps.core.models import Row
from apps.ledger.commit import sql


def add_rows(rows: Sequence[Row], *, is_durable: bool = True) -> asyncio.Future[None]:
    return write(lambda db: [sql.insert_unless_stored(db, row) for row in rows], is_durable=is_durable)
