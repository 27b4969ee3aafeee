"""`soit serve --workers`."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from apps.ports import health
from tests.llm.test_pools import make_pool
from tests.support import programs, schema
from tests.support.api import Api, http_client
from tests.support.doors import Doors
from tests.support.furniture import furnish
from tests.support.instances import Instance
from tests.support.network import eventually, free_port, is_listening
from tests.support.upstream import Answer


def children_of(process):
    return set(map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()))


@pytest.mark.postgres
@pytest.mark.redis
def test_they_share_the_port_are_replaced_and_stop_together(tmp_path):
    with (
        schema.postgres() as postgres,
        programs.redis() as redis,
        Instance(tmp_path, SOIT_DATABASE_URL=postgres.url, SOIT_REDIS_URL=redis) as instance,
    ):
        supervisor = instance.serve("--workers", 2)
        first = children_of(supervisor)
        with http_client(instance.url) as client:
            assert (len(first), client.get("/metrics").status_code) == (2, 404)

        os.kill(killed := min(first), signal.SIGKILL)
        eventually(lambda: killed not in (now := children_of(supervisor)) and len(now) == 2)
        assert instance.admin().get("/me")["email"]
        supervisor.kill()
        eventually(lambda: not is_listening(instance.port), seconds=60)

        port = free_port()
        supervisor = instance.serve("--workers", 2, "--metrics-port", port)

        def metrics_on(number):
            with suppress(httpx.TransportError), http_client(f"http://127.0.0.1:{number}") as client:
                return client.get("/metrics").text

        assert 'process="web"' in eventually(lambda: metrics_on(port), seconds=60)
        supervisor.terminate()
        assert (supervisor.wait(60), is_listening(instance.port)) == (0, False)


@pytest.mark.postgres
@pytest.mark.redis
def test_each_process_knows_of_a_rest_and_of_the_calls_in_flight(tmp_path, shop, model):
    with ExitStack() as stack:
        shared = {
            "SOIT_DATABASE_URL": stack.enter_context(schema.postgres()).url,
            "SOIT_REDIS_URL": stack.enter_context(programs.redis()),
        }
        first, second = (stack.enter_context(Instance(tmp_path, **shared)) for _ in range(2))
        for instance in (first, second):
            instance.serve()
        furnish(api := first.admin(), shop, model)
        sick, well = make_pool(api, stack, 1, 0)
        sick.default = Answer("", 500)
        token = api.with_key("run").token
        doors = [stack.enter_context(Doors(Api(one.url, token))) for one in (first, second)]

        assert [doors[at].post("messages").status_code for at in (0, 1, 0)] == [200] * 3
        time.sleep(health.REFRESH_SECONDS)
        assert ([one.post("messages").status_code for one in doors], len(sick.received)) == ([200] * 2, 3)

        api.post("/limits", {"name": "one", "at_once": 1})
        well.will(well.hang)
        slow = stack.enter_context(ThreadPoolExecutor()).submit(doors[0].post, "messages")
        eventually(lambda: len(well.received) == 6)
        assert doors[1].post("messages").status_code == 429
        well.release.set()
        assert (slow.result().status_code, doors[1].post("messages").status_code) == (200, 200)


def test_several_need_redis(tmp_path):
    with Instance(tmp_path) as instance:
        refusal = instance.command("serve", "--port", instance.port, "--workers", 2, expect=1)

    assert "need SOIT_REDIS_URL" in refusal.stderr
