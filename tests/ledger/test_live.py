"""Redis's client can swallow a cancellation, and a process does not exit while one of its tasks lives on."""

import asyncio

import pytest

from apps.core import loop
from apps.ledger.commit import live
from tests.support import programs

pytestmark = pytest.mark.redis


@pytest.fixture(autouse=True)
def redis_layer(settings):
    with programs.redis() as url:
        layer = {"hosts": [{"address": url, "socket_timeout": 15}]}
        settings.CHANNEL_LAYERS = {
            "default": {"BACKEND": "channels_redis.core.RedisChannelLayer", "CONFIG": layer}
        }
        yield


def its_tasks():
    return {task for task in asyncio.all_tasks() if task.get_coro().cr_code.co_filename == live.__file__}


async def turn_the_loop(times):
    for _ in range(times):
        await asyncio.sleep(0)


async def all_end(tasks):
    assert tasks
    assert (await asyncio.wait(tasks, timeout=20))[1] == set()


def test_announcing_stops_whenever_it_is_canceled():
    async def cancel_after(turns):
        for number in range(30):
            live.announce_events("run", number)
        await turn_the_loop(turns)
        for task in (tasks := its_tasks()):
            task.cancel()
        await all_end(tasks)

    for turns in range(1, 40):
        loop.run(cancel_after(turns))


def test_a_subscription_leaves_no_task_whenever_it_is_closed():
    async def close_after(turns):
        before = its_tasks()
        async with live.subscribe("run"):
            await turn_the_loop(turns)
            tasks = its_tasks() - before
        await all_end(tasks)

    for turns in range(40):
        loop.run(close_after(turns))
