"""Sliding windows of a minute: in Redis, or in this process when there is none."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

import redis.asyncio
from django.conf import settings

SECONDS = 60
PATIENCE_SECONDS = 1.5

# All windows take the call or none does. The time is Redis's, the only one that all processes share.
_TAKE = """
local time = redis.call('TIME')
local now, span = time[1] * 1000 + math.floor(time[2] / 1000), tonumber(ARGV[2])
for place, key in ipairs(KEYS) do
    redis.call('ZREMRANGEBYSCORE', key, '-inf', now - span)
    local excess = redis.call('ZCARD', key) - tonumber(ARGV[place + 2])
    if excess >= 0 and not redis.call('ZSCORE', key, ARGV[1]) then
        return {place, redis.call('ZRANGE', key, excess, excess, 'WITHSCORES')[2] + span - now}
    end
end
for _, key in ipairs(KEYS) do
    redis.call('ZADD', key, now, ARGV[1])
    redis.call('PEXPIRE', key, span)
end
return false
"""

#: For each window, when each of its calls was taken, oldest first. Used on the event loop only.
_local: dict[str, dict[str, float]] = defaultdict(dict)


class Unreachable(Exception):
    pass


async def take(sizes: Mapping[str, int], call_id: str) -> tuple[str, float] | None:
    """Counts a call in each window. If one is full, returns its key and the seconds until it has room."""
    if not settings.SOIT_REDIS_URL:
        return _take_here(sizes, call_id)
    full = await _ask(_client().eval(_TAKE, len(sizes), *sizes, call_id, SECONDS * 1000, *sizes.values()))
    return (list(sizes)[full[0] - 1], full[1] / 1000) if full else None


async def give_back(keys: list[str], call_id: str) -> None:
    """For a call that a later check refused."""
    for key in keys:
        if settings.SOIT_REDIS_URL:
            await _ask(_client().zrem(key, call_id))
        else:
            _local[key].pop(call_id, None)


def _take_here(sizes: Mapping[str, int], call_id: str) -> tuple[str, float] | None:
    now = time.monotonic()
    for key, size in sizes.items():
        window = _local[key]
        while window and window[oldest := next(iter(window))] <= now - SECONDS:
            del window[oldest]
        if len(window) >= size:
            return key, list(window.values())[len(window) - size] + SECONDS - now
    for key in sizes:
        _local[key][call_id] = now
    return None


async def _ask(question: Any) -> Any:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await question
    except (redis.RedisError, OSError) as error:
        raise Unreachable from error


@cache
def _client() -> Any:
    pool = redis.asyncio.BlockingConnectionPool.from_url(settings.SOIT_REDIS_URL, max_connections=20)
    return redis.asyncio.Redis(connection_pool=pool)
