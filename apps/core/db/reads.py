"""Runs compiled queries from the event loop. Concurrent reads share one round trip."""

from typing import Any

from apps.core.db import statements
from apps.core.db.batcher import Batcher
from apps.core.db.statements import CompiledQuery, Statement
from apps.core.loop import in_database
from apps.core.telemetry.fallbacks import note_fallback


async def read(query: CompiledQuery, *texts: str) -> list[Any]:
    """Runs a compiled query. A result is never shared, so it is no older than this call."""
    found: list[Any] = []
    if query.is_compiled and await _batcher(query.statement(texts, found.extend)):
        return found
    return await in_database(query.all, *texts)


async def _run_all(wanted: list[Statement]) -> list[bool]:
    """Runs a batch and says whether each read succeeded. A failed read is retried alone, to get its error."""
    try:
        if not await statements.try_on_loop(lambda _: wanted, writes=False):
            await in_database(statements.run, wanted)
    except Exception as error:
        note_fallback("read_batch", error)
        return [False] * len(wanted)
    return [True] * len(wanted)


_batcher = Batcher(_run_all)
