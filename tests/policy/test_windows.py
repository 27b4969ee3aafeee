"""The windows behind rate limits, in Redis and in a process, against a plain list."""

import asyncio
import random

import pytest

from apps.core import loop
from apps.core.ids import new_id
from apps.policy import windows
from apps.policy.windows import Entry
from tests.support import programs


@pytest.fixture(params=["process", pytest.param("redis", marks=pytest.mark.redis)])
def store(request, settings):
    if request.param == "process":
        yield
        return
    with programs.redis() as settings.SOIT_REDIS_URL:
        yield
        loop.run(windows._client().aclose(close_connection_pool=True))
        windows._client.cache_clear()


def test_a_call_goes_in_all_of_its_windows_or_in_none(store):
    luck, sizes = random.Random(1), {new_id("try"): size for size in (3, 200, 10**12)}
    plain, refusals = {key: {} for key in sizes}, 0
    for _ in range(400):
        call, is_forced = f"call-{luck.randrange(12)}", luck.random() < 0.5
        entries = [
            Entry(key, 0 if is_forced else size, luck.choice([0, 0, 1, size // 2 + 1]), 600)
            for key, size in luck.sample(sorted(sizes.items()), 2)
        ]
        if not is_forced and any(call in plain[one.key] for one in entries):
            continue
        expected = next((one for one in entries if 0 < one.size <= sum(plain[one.key].values())), None)

        full = loop.run(windows.put(call, entries))

        assert (full and full[0]) == expected
        refusals += bool(full)
        for entry in () if full else entries:
            plain[entry.key].pop(call, None)
            plain[entry.key] |= {call: entry.weight} if entry.weight else {}
    assert refusals > 10


def test_a_window_has_room_again_when_it_said_it_would(store):
    async def fill_and_wait():
        entry = Entry(new_id("try"), 100, 60, 0.5)
        fulls = [await windows.put(call, [entry]) for call in "abc"]
        await asyncio.sleep(fulls[2][1] + 0.01)
        return fulls[:2], await windows.put("c", [entry])

    assert loop.run(fill_and_wait()) == ([None, None], None)
