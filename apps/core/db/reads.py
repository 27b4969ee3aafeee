"""Runs compiled queries from the event loop. Concurrent reads share one round trip."""

from collections import defaultdict
from functools import partial
from typing import Any

from apps.core.db import statements
from apps.core.db.batcher import Batcher
from apps.core.db.statements import CompiledQuery, Rows, Statement
from apps.core.loop import in_database
from apps.core.telemetry.fallbacks import note_fallback


async def read(query: CompiledQuery, *texts: str) -> list[Any]:
    """Runs a compiled query. Its result is the caller's own, and is no older than this call."""
    found: list[Any] = []
    if query.is_compiled and await _batcher(query.statement(texts, found.extend)):
        return found
    return await in_database(query.all, *texts)


async def _run_all(wanted: list[Statement]) -> list[bool]:
    """Runs a batch and says whether each read succeeded. A failed read is retried alone, to get its error."""
    distinct = _without_repeats(wanted)
    try:
        if not await statements.try_on_loop(lambda _: distinct, writes=False):
            await in_database(statements.run, distinct)
    except Exception as error:
        note_fallback("read_batch", error)
        return [False] * len(wanted)
    return [True] * len(wanted)


def _without_repeats(wanted: list[Statement]) -> list[Statement]:
    """Equal reads are sent once. Each reader still makes its own objects from the rows."""
    equal = defaultdict(list)
    for one in wanted:
        equal[one.sql, tuple(one.values)].append(one)
    return [Statement(sql, values, partial(_give_to, its)) for (sql, values), its in equal.items()]


def _give_to(readers: list[Statement], rows: Rows) -> None:
    for reader in readers:
        assert reader.then is not None
        reader.then(rows)


_batcher = Batcher(_run_all)
