"""Lets a request wait for a report or a release to finish."""

import asyncio
from contextlib import suppress
from typing import Any

from django.db.models import QuerySet

from apps.core import loop


def while_any(rows: QuerySet[Any], seconds: float) -> None:
    """Blocks until the queryset is empty or the time is up."""

    async def poll() -> None:
        pause = 0.05
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while await loop.in_database(rows.exists) and not loop.stopping.is_set():  # noqa: ASYNC110
                    await asyncio.sleep(pause := min(pause * 1.2, 0.5))

    if seconds:
        loop.run(poll())
