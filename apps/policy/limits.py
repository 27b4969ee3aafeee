"""Enforces the limits on calls and tokens, by the minute, at once and by the day. Every attempt counts."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Any

from django.utils import timezone

from apps.core.errors import Code
from apps.core.ids import new_id
from apps.ledger.commit.checks import Check
from apps.ledger.models import Run
from apps.ledger.spend_dimensions import dimensions_of
from apps.policy import windows
from apps.policy.deferrals import Deferral
from apps.policy.meters import Meter, Reading, Sums
from apps.policy.models import Limit
from apps.policy.windows import Entry

UNREACHABLE_SECONDS = 5
#: A call's place among those at once lapses so soon after its process dies.
PLACE_SECONDS = 30
#: The columns that divide a limit. A member's calls with no key count as those of one more key, and
#: those with no end user as one more end user's.
_PER: dict[str, tuple[str, ...]] = {
    Limit.Per.WORKSPACE: (),
    Limit.Per.PRINCIPAL: ("principal_id",),
    Limit.Per.KEY: ("principal_id", "key_line"),
    Limit.Per.END_USER: ("end_user_digest",),
}

_meter = lru_cache(maxsize=4096)(Meter)


def meter_of(limit: Limit, day: date) -> Meter:
    tools, model_patterns = tuple(limit.tools), tuple(limit.model_patterns)
    among = () if limit.key_lines is None else (("key_line", limit.key_lines),)
    return _meter(day, day, among=among, tools=tools, model_patterns=model_patterns, per=_PER[limit.per])


def counter_of(limit: Limit, run: Run) -> str:
    owner = "tenant" if limit.is_inherited else "own"
    share = map(dimensions_of(run).__getitem__, _PER[limit.per])
    # The braces are a Redis Cluster hash tag, which keeps one workspace's windows on one node.
    return ":".join([f"soit:limit:{{{run.workspace_id}}}", owner, limit.name, *share])


class Places:
    """One attempt's places in its limits' windows: calls a minute, tokens a minute and calls at once."""

    def __init__(self, limits: Sequence[Limit], run: Run, worst_tokens: int) -> None:
        self._call_id = new_id("try") if limits else ""
        #: Each with its limit, and the field of that which sets its window's size.
        self._entries: dict[Entry, tuple[Limit, str]] = {}
        for limit in limits:
            for name, weight, seconds in (
                ("per_minute", 1, windows.SECONDS),
                ("tokens_per_minute", worst_tokens, windows.SECONDS),
                ("at_once", 1, PLACE_SECONDS),
            ):
                if size := getattr(limit, name):
                    self._entries[Entry(f"{counter_of(limit, run)}:{name}", size, weight, seconds)] = (
                        limit,
                        name,
                    )
        self._worst_tokens = worst_tokens
        self._keeper: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        """Takes them all, and gives them back if the block raises. Otherwise call `end` after the attempt."""
        try:
            full = await windows.put(self._call_id, list(self._entries)) if self._entries else None
        except windows.Unreachable:
            limit, _ = next(iter(self._entries.values()))
            message = (
                f"The limit {limit.name!r} cannot be checked while Redis is away, so the call was not sent."
            )
            raise Deferral(
                Code.SERVICE_UNAVAILABLE, message, {"limit": limit.name}, UNREACHABLE_SECONDS
            ) from None
        if full is not None:
            limit, name = self._entries[full[0]]
            what = limit.allowance(name)
            # Calls in flight may end at any moment, and use less than they reserved.
            raise _reached(
                limit, what, {"at_once": 1, "tokens_per_minute": min(full[1], 10)}.get(name, full[1])
            )
        try:
            yield
        except Exception:
            await self._set(per_minute=0, tokens_per_minute=0, at_once=0)
            raise
        if any(name != "per_minute" for _, name in self._entries.values()):
            self._keeper = asyncio.create_task(self._keep())

    async def end(self, tokens: int | None) -> None:
        """Frees its place among the calls at once. `tokens`, if known, replace its worst case."""
        if self._keeper is not None:
            self._keeper.cancel()
        await (self._set(at_once=0) if tokens is None else self._set(at_once=0, tokens_per_minute=tokens))

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(PLACE_SECONDS / 3)
            await self._set(at_once=1, tokens_per_minute=self._worst_tokens)

    async def _set(self, **weights: int) -> None:
        entries = [
            entry._replace(size=0, weight=weights[name])
            for entry, (_, name) in self._entries.items()
            if name in weights
        ]
        if entries:
            with suppress(windows.Unreachable):
                await windows.put(self._call_id, entries)


def check_day(limit: Limit, run: Run, day: date, worst_tokens: int) -> Check:
    """Builds the daily check for the admission commit, which has counted the call and reserved its tokens."""
    reading = Reading(meter_of(limit, day), dimensions_of(run))

    def judge(rows: list[Any]) -> None:
        _judge_day(limit, day, worst_tokens, reading.total(rows))

    return Check(reading.query, reading.parameters, judge, counter_of(limit, run))


def _judge_day(limit: Limit, day: date, worst_tokens: int, used: Sums) -> None:
    calls, tokens, reserved = used.calls - 1, used.tokens, used.reserved_tokens - worst_tokens
    tomorrow = max(
        0, (datetime.combine(day + timedelta(days=1), time(), UTC) - timezone.now()).total_seconds()
    )
    if limit.per_day and calls >= limit.per_day:
        raise _reached(limit, limit.allowance("per_day"), tomorrow)
    # Calls in flight may use less than they reserved, so that is worth asking again soon.
    if limit.tokens_per_day and tokens + reserved >= limit.tokens_per_day:
        raise _reached(
            limit, limit.allowance("tokens_per_day"), tomorrow if tokens >= limit.tokens_per_day else 2
        )


def _reached(limit: Limit, what: str, seconds: float) -> Deferral:
    owner = "tenant's limit" if limit.is_inherited else "limit"
    message = f"The {owner} {limit.name!r} allows {what}, and that is reached. Try again later."
    return Deferral(Code.RATE_LIMITED, message, {"limit": limit.name}, seconds)
