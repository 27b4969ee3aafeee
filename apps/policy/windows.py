"""Sliding windows for rate limits: in Redis, or in this process when there is no Redis.

A window has entries, each with a weight and a time at which it lapses. It is full once their weights add up
to its size.
"""

import asyncio
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import redis.asyncio
from django.conf import settings

from apps.core.db.batcher import Batcher
from apps.core.scope import workspace_id_if_any

SECONDS = 60
PATIENCE_SECONDS = 1.5

# A window is a sorted set of calls by the time when they lapse, and a hash of their weights and the total.
# It uses Redis's clock, which all processes share.
_APPLY = """
local time = redis.call('TIME')
local now, answers = time[1] * 1000 + math.floor(time[2] / 1000), {}
local function remove(calls, weights, call)
    redis.call('ZREM', calls, call)
    local weight = redis.call('HGET', weights, call)
    if weight then
        redis.call('HDEL', weights, call)
        redis.call('HINCRBY', weights, '', '-' .. weight)
    end
end
local function wait_for_room(calls, weights, call, size)
    for _, lapsed in ipairs(redis.call('ZRANGEBYSCORE', calls, '-inf', now)) do
        remove(calls, weights, lapsed)
    end
    local excess, at = tonumber(redis.call('HGET', weights, '') or 0) - size, 0
    if excess < 0 or redis.call('ZSCORE', calls, call) then return false end
    while true do
        local entry = redis.call('ZRANGE', calls, at, at, 'WITHSCORES')
        if not entry[1] then
            redis.call('DEL', calls, weights)
            return false
        end
        excess, at = excess - tonumber(redis.call('HGET', weights, entry[1]) or 0), at + 1
        if excess < 0 then return entry[2] - now end
    end
end
local function apply(call, entries)
    for place, entry in ipairs(entries) do
        local wait = entry[2] > 0 and wait_for_room(KEYS[entry[1]], KEYS[entry[1] + 1], call, entry[2])
        if wait then return {place, wait} end
    end
    for _, entry in ipairs(entries) do
        local calls, weights = KEYS[entry[1]], KEYS[entry[1] + 1]
        remove(calls, weights, call)
        if entry[3] ~= '0' then
            redis.call('ZADD', calls, now + entry[4], call)
            redis.call('HSET', weights, call, entry[3])
            redis.call('HINCRBY', weights, '', entry[3])
            redis.call('PEXPIRE', calls, entry[4])
            redis.call('PEXPIRE', weights, entry[4])
        end
    end
    return false
end
for number, one in ipairs(cjson.decode(ARGV[1])) do answers[number] = apply(one[1], one[2]) end
return cjson.encode(answers)
"""


class Unreachable(Exception):
    pass


class Entry(NamedTuple):
    """A call's place in one window."""

    key: str
    #: The window's size. With 0, the entry is put in however full that is.
    size: int
    #: With 0, the entry is removed.
    weight: int
    #: How long it lasts. This is the same for all of a window's entries.
    seconds: float


async def put(call_id: str, entries: Sequence[Entry]) -> tuple[Entry, float] | None:
    """Replaces a call's entries in all of these windows, or in none if one of them is full.

    Then it returns the entry that has no room, and the seconds until it would.
    """
    if not settings.SOIT_REDIS_URL:
        return _put_locally(call_id, entries)
    full = await _put_batched((call_id, entries), workspace_id_if_any())
    return (entries[full[0] - 1], full[1] / 1000) if full else None


async def _put_all(calls: list[tuple[str, Sequence[Entry]]]) -> list[Any]:
    places = {key: 2 * at + 1 for at, key in enumerate({one.key for _, entries in calls for one in entries})}
    keys = [f"{key}:{part}" for key in places for part in ("calls", "weights")]
    requests = [
        (call_id, [(places[one.key], one.size, str(one.weight), int(one.seconds * 1000)) for one in entries])
        for call_id, entries in calls
    ]
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            return list(json.loads(await _client().eval(_APPLY, len(keys), *keys, json.dumps(requests))))
    except (redis.RedisError, OSError) as error:
        raise Unreachable from error


_put_batched = Batcher(_put_all)


@cache
def _client() -> Any:
    pool = redis.asyncio.BlockingConnectionPool.from_url(settings.SOIT_REDIS_URL, max_connections=20)
    return redis.asyncio.Redis(connection_pool=pool)


@dataclass
class _Window:
    #: By call, when it lapses and its weight, the soonest first.
    entries: dict[str, tuple[float, int]] = field(default_factory=dict)
    total: int = 0

    def remove(self, call_id: str) -> None:
        self.total -= self.entries.pop(call_id, (0, 0))[1]

    def drop_lapsed(self, now: float) -> None:
        while self.entries and self.entries[oldest := next(iter(self.entries))][0] <= now:
            self.remove(oldest)

    def wait_for_room(self, size: int, now: float) -> float | None:
        self.drop_lapsed(now)
        excess = self.total - size
        for lapses_at, weight in self.entries.values() if excess >= 0 else ():
            if (excess := excess - weight) < 0:
                return lapses_at - now
        return None


#: The least recently used first. Used on the event loop only.
_local: dict[str, _Window] = {}


def _put_locally(call_id: str, entries: Sequence[Entry]) -> tuple[Entry, float] | None:
    now = time.monotonic()
    for entry in entries:
        if entry.size and entry.key in _local and (wait := _local[entry.key].wait_for_room(entry.size, now)):
            return entry, wait
    for entry in entries:
        window = _local[entry.key] = _local.pop(entry.key, _Window())
        window.remove(call_id)
        if entry.weight:
            window.entries[call_id] = now + entry.seconds, entry.weight
            window.total += entry.weight
    # Each end user has windows, so those that have emptied must go.
    while _local:
        (window := _local[key := next(iter(_local))]).drop_lapsed(now)
        if window.entries:
            break
        del _local[key]
    return None
