"""Enforces the limits on calls a minute, and on calls or tokens a day. Every attempt counts."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache, partial
from typing import Any

from django.db.models import QuerySet, Sum
from django.utils import timezone

from apps.core.db.statements import CompiledQuery
from apps.core.errors import Code
from apps.core.ids import new_id
from apps.ledger.commit.checks import Check
from apps.ledger.models import Run, Spend
from apps.policy import windows
from apps.policy.deferrals import Deferral
from apps.policy.models import Limit

UNREACHABLE_SECONDS = 5


def counter_scope(limit: Limit, run: Run) -> dict[str, str]:
    """Returns the `Spend` filter for the calls that share this run's counter under the limit."""
    if limit.per == Limit.Per.WORKSPACE:
        return {}
    # A member's calls with no key count as those of one more key.
    return {
        "principal_id": run.principal_id,
        **({"key_line": run.key_line} if limit.per == Limit.Per.KEY else {}),
    }


def counter_of(limit: Limit, run: Run) -> str:
    owner = "tenant" if limit.is_inherited else "own"
    # The braces are a Redis Cluster hash tag, which keeps one workspace's windows on one node.
    return ":".join(
        [f"soit:limit:{{{run.workspace_id}}}", owner, limit.name, *counter_scope(limit, run).values()]
    )


@asynccontextmanager
async def within_minute(limits: Sequence[Limit], run: Run) -> AsyncIterator[None]:
    """Counts the call against each per-minute limit, and takes the count back if the block raises."""
    by_key = {counter_of(limit, run): limit for limit in limits if limit.per_minute}
    call_id, full = new_id("try"), None
    try:
        if by_key:
            full = await windows.take({key: limit.per_minute or 0 for key, limit in by_key.items()}, call_id)
    except windows.Unreachable:
        limit = next(iter(by_key.values()))
        message = f"The limit {limit.name!r} cannot be checked while Redis is away, so the call was not sent."
        raise Deferral(
            Code.SERVICE_UNAVAILABLE, message, {"limit": limit.name}, UNREACHABLE_SECONDS
        ) from None
    if full is not None:
        raise _reached(by_key[full[0]], f"{by_key[full[0]].per_minute} calls a minute", full[1])
    try:
        yield
    except Exception:
        with suppress(windows.Unreachable):
            await windows.give_back(list(by_key), call_id)
        raise


def check_day(limit: Limit, run: Run, day: date, worst_tokens: int) -> Check:
    """Builds the daily check for the admission commit, which has counted the call and reserved its tokens."""
    owner, judge = counter_scope(limit, run), partial(_judge_day, limit, day, worst_tokens)
    return Check(_use_on(day, tuple(owner)), tuple(owner.values()), judge, counter_of(limit, run))


@lru_cache(maxsize=8)
def _use_on(day: date, columns: tuple[str, ...]) -> CompiledQuery:
    def by_target(*values: str) -> QuerySet[Spend, Any]:
        rows = Spend.objects.filter(day=day, **dict(zip(columns, values, strict=True))).values_list("target")
        return rows.annotate(Sum("calls"), Sum("tokens"), Sum("reserved_tokens"))

    return CompiledQuery(by_target, len(columns))


def _judge_day(limit: Limit, day: date, worst_tokens: int, rows: list[Any]) -> None:
    used = [row for row in rows if limit.covers(row[0])]
    calls, tokens, reserved = (sum(row[column] for row in used) for column in (1, 2, 3))
    calls, reserved = calls - 1, reserved - worst_tokens
    tomorrow = max(
        0, (datetime.combine(day + timedelta(days=1), time(), UTC) - timezone.now()).total_seconds()
    )
    if limit.per_day and calls >= limit.per_day:
        raise _reached(limit, f"{limit.per_day} calls a day", tomorrow)
    # Calls in flight may use less than they reserved, so that is worth asking again soon.
    if limit.tokens_per_day and tokens + reserved >= limit.tokens_per_day:
        raise _reached(
            limit, f"{limit.tokens_per_day} tokens a day", tomorrow if tokens >= limit.tokens_per_day else 2
        )


def _reached(limit: Limit, what: str, seconds: float) -> Deferral:
    owner = "tenant's limit" if limit.is_inherited else "limit"
    message = f"The {owner} {limit.name!r} allows {what}, and that is reached. Try again later."
    return Deferral(Code.RATE_LIMITED, message, {"limit": limit.name}, seconds)
