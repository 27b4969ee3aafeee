"""Runs small writes from the event loop. A workspace's concurrent writes share one transaction."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from django.db import transaction

from apps.core.db import outages, statements
from apps.core.db.batcher import Batcher
from apps.core.db.statements import Statement
from apps.core.loop import in_database
from apps.core.scope import current_workspace_id
from apps.core.telemetry.fallbacks import note_fallback

#: Takes the database's connection. Its statements must be safe to run twice.
Write = Callable[[Any], Sequence[Statement]]

_WITHOUT_SYNC = Statement("SET LOCAL synchronous_commit = off")


def write(build: Write, *, is_durable: bool = True) -> asyncio.Future[None]:
    """The result is done once others can see the write. Unless it `is_durable`, a crash may undo it."""
    return _batchers[is_durable](build, current_workspace_id())


async def _write_all(writes: list[Write], *, is_durable: bool) -> list[None]:
    def build(db: Any) -> list[Statement]:
        opening = [] if is_durable or db.vendor != "postgresql" else [_WITHOUT_SYNC]
        return opening + [statement for one in writes for statement in one(db)]

    @transaction.atomic(savepoint=False)
    def in_a_thread() -> None:
        statements.run(build(statements.database()))

    try:
        if await statements.try_on_loop(build, writes=True):
            return [None] * len(writes)
    except Exception as error:
        note_fallback("commit_batch", error)
    await in_database(outages.retry_during_outage, in_a_thread, outages.SHORT_WAIT)
    return [None] * len(writes)


_batchers = {is_durable: Batcher(partial(_write_all, is_durable=is_durable)) for is_durable in (True, False)}
