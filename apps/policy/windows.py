"""One-minute sliding windows for rate limits: in Redis, or in this process when there is no Redis."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

import redis.asyncio
from django.conf import settings

from apps.core.db.batcher import Batcher
from apps.core.scope import workspace_id_if_any

SECONDS = 60
PATIENCE_SECONDS = 1.5

# Each call is counted in all of its windows or in none. It uses Redis's clock, which all processes share.
_TAKE = """
local time = redis.call('TIME')
local now, span, answers = time[1] * 1000 + math.floor(time[2] / 1000), tonumber(ARGV[1]), {}
local function take(call, windows)
    for place, window in ipairs(windows) do
        local key = KEYS[window[1]]
        redis.call('ZREMRANGEBYSCORE', key, '-inf', now - span)
        local excess = redis.call('ZCARD', key) - window[2]
        if excess >= 0 and not redis.call('ZSCORE', key, call) then
            return {place, redis.call('ZRANGE', key, excess, excess, 'WITHSCORES')[2] + span - now}
        end
    end
    for _, window in ipairs(windows) do
        redis.call('ZADD', KEYS[window[1]], now, call)
        redis.call('PEXPIRE', KEYS[window[1]], span)
    end
    return false
end
for number, one in ipairs(cjson.decode(ARGV[2])) do answers[number] = take(one[1], one[2]) end
return cjson.encode(answers)
"""

#: For each window, when each of its calls was taken, oldest first. Used on the event loop only.
_local: dict[str, dict[str, float]] = defaultdict(dict)


class Unreachable(Exception):
    pass


async def take(sizes: Mapping[str, int], call_id: str) -> tuple[str, float] | None:
    """Counts a call in each window. If one is full, returns its key and the seconds until it has room."""
    if not settings.SOIT_REDIS_URL:
        return _take_locally(sizes, call_id)
    full = await _take_batched((call_id, sizes), workspace_id_if_any())
    return (list(sizes)[full[0] - 1], full[1] / 1000) if full else None


async def give_back(keys: list[str], call_id: str) -> None:
    """Removes a call from its windows, after a later check has refused it."""
    for key in keys:
        if settings.SOIT_REDIS_URL:
            await _await_redis(_client().zrem(key, call_id))
        else:
            _local[key].pop(call_id, None)


async def _take_all(calls: list[tuple[str, Mapping[str, int]]]) -> list[Any]:
    keys = list({key for _, sizes in calls for key in sizes})
    requests = [
        (call_id, [(keys.index(key) + 1, size) for key, size in sizes.items()]) for call_id, sizes in calls
    ]
    return list(
        json.loads(
            await _await_redis(_client().eval(_TAKE, len(keys), *keys, SECONDS * 1000, json.dumps(requests)))
        )
    )


_take_batched = Batcher(_take_all)


def _take_locally(sizes: Mapping[str, int], call_id: str) -> tuple[str, float] | None:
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


async def _await_redis(command: Any) -> Any:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await command
    except (redis.RedisError, OSError) as error:
        raise Unreachable from error


@cache
def _client() -> Any:
    pool = redis.asyncio.BlockingConnectionPool.from_url(settings.SOIT_REDIS_URL, max_connections=20)
    return redis.asyncio.Redis(connection_pool=pool)
