"""Compiled queries from the event loop. Those that are wanted at the same time share one round trip."""

from typing import Any

from apps.core.db import statements
from apps.core.db.batcher import Batcher
from apps.core.db.statements import CompiledQuery, Statement
from apps.core.loop import in_database


async def read(template: CompiledQuery, *texts: str) -> list[Any]:
    """Each is a query of its own, which begins after it was asked for."""
    found: list[Any] = []
    if template.is_compiled and await _gathered(template.statement(texts, found.extend)):
        return found
    return await in_database(template.all, *texts)


async def _run_all(wanted: list[Statement]) -> list[bool]:
    """Whether each has been answered. If not, it finds out by itself what is wrong."""
    try:
        if not await statements.try_on_loop(lambda _: wanted, writes=False):
            await in_database(statements.run, wanted)
    except Exception:
        return [False] * len(wanted)
    return [True] * len(wanted)


_gathered = Batcher(_run_all)
