"""A web process is shared among its callers, and sheds the heaviest one's load first."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from types import SimpleNamespace

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect as open_socket

from apps.api.views.execution.runs import RunViewSet
from apps.core import loop
from apps.core.http import handler, load, precedence
from apps.core.http.request_context import setting
from apps.core.limits import MAX_BODY_BYTES, MIB
from tests.support import openai
from tests.support.api import http_client
from tests.support.network import eventually


def held_by(workspace):
    return load._callers.get(workspace.id) or load.Caller("")


@pytest.mark.parametrize(
    ("held", "wanted", "free", "fits"),
    [
        (0, 1, 100, True),
        (49, 1, 51, True),
        (50, 1, 50, False),
        (0, 1, 2, True),
        (0, 1, 1, False),
        (0, 60, 100, False),
    ],
)
def test_a_caller_may_hold_as_much_as_it_leaves_free(held, wanted, free, fits):
    assert load.has_room(held=held, wanted=wanted, free=free) is fits


def test_the_heaviest_caller_is_shed_and_others_are_served(workspace, api, empty, model, connect, settings):
    settings.SOIT_MAX_REQUESTS = 8
    model.will(model.hang)
    run = api.start()
    waiting = [connect().head("GET", f"/api/v1/runs/{run['id']}?wait=50", api.token) for _ in range(4)]
    eventually(lambda: held_by(workspace).requests == 4)

    chat = {"model": "fast", "messages": [{"role": "user", "content": "Hi"}]}
    from_api = connect().post("/api/v1/agents/support/runs", api.token, {"input": "Hi"}).answer()
    from_gateway = connect().post("/v1/chat/completions", api.token, chat).answer()
    for refusal in (from_api, from_gateway):
        assert (refusal.status, refusal.getheader("Retry-After")) == (503, "2")
    assert json.loads(from_api.text)["code"] == json.loads(from_gateway.text)["error"]["code"]
    assert json.loads(from_api.text)["code"] == "SERVICE_UNAVAILABLE"
    with pytest.raises(InvalidStatus, match="503"):
        open_socket(
            f"{api.url.replace('http', 'ws')}/ws/runs/{run['id']}",
            additional_headers={"Authorization": f"Bearer {api.token}"},
            proxy=None,
        )
    assert empty.owner.all("/runs") == []
    assert connect().head("GET", "/health/ready").answer().status == 200

    model.release.set()
    assert [client.answer().status for client in waiting] == [200] * 4
    assert [one["id"] for one in api.all("/runs")] == [run["id"]]


def test_a_page_that_is_shed_says_so(workspace, api, model, connect, settings):
    pages = api.pages
    model.will(model.hang)
    run = api.start()
    settings.SOIT_MAX_REQUESTS = 8
    for _ in range(4):
        connect().head("GET", f"/api/v1/runs/{run['id']}?wait=50", api.token)
    eventually(lambda: held_by(workspace).requests == 4)
    page = pages.get("/console/")
    assert (page.status_code, page.headers["Retry-After"]) == (503, "2")
    assert page.headers["Content-Type"].startswith("text/html")
    assert "The server has no room" in page.text


def test_bodies_are_bounded_together_and_the_heaviest_caller_is_refused(workspace, empty, connect, settings):
    settings.SOIT_MAX_BODIES_MB = 20
    headers = {"Content_Length": MAX_BODY_BYTES, "Content_Type": "application/json"}
    most_of_it = b'{"soit": 1}'.ljust(MAX_BODY_BYTES - 1)
    first, second = (connect().head("POST", "/api/v1/apply", workspace.owner.token, **headers) for _ in "12")
    first.sendall(most_of_it)
    eventually(lambda: held_by(workspace).body_bytes == len(most_of_it))
    second.sendall(most_of_it)
    refusal = second.answer()
    assert (refusal.status, refusal.getheader("Retry-After")) == (503, "2")

    assert empty.owner.send("POST", "/apply", b'{"soit": 1}'.ljust(MAX_BODY_BYTES // 2)).is_success
    first.sendall(b" ")
    assert first.answer().status == 200
    eventually(lambda: load._total.body_bytes == 0)


@pytest.mark.parametrize(("is_alone", "threads"), [(True, 6), (False, 3)])
def test_one_callers_slow_pages_leave_threads_for_others(workspace, empty, monkeypatch, is_alone, threads):
    monkeypatch.setattr(load, "_is_alone", lambda caller: is_alone)
    release, entered, original = threading.Event(), [], RunViewSet.list

    @wraps(original)
    def slowly(view, request):
        if view.actor.workspace.id == workspace.id:
            entered.append(request)
            release.wait(60)
        return original(view, request)

    monkeypatch.setattr(RunViewSet, "list", slowly)
    with ThreadPoolExecutor(80) as pool:
        try:
            slow = [pool.submit(workspace.owner.all, "/runs") for _ in range(80)]
            eventually(lambda: held_by(workspace).requests == 80 and len(entered) >= threads)
            assert empty.owner.all("/runs") == []
            assert len(entered) == threads
        finally:
            release.set()
    assert [one.result() for one in slow] == [[]] * 80


def test_a_process_whose_event_loop_has_stopped_fails_its_health_check(server):
    go_on, has_stopped = threading.Event(), threading.Event()

    async def stop_the_loop():
        await asyncio.sleep(0)
        has_stopped.set()
        go_on.wait(30)

    with http_client(server) as client:
        loop.submit(stop_the_loop())
        has_stopped.wait()
        try:
            with pytest.raises(httpx.ReadTimeout):
                client.get("/health/live", timeout=0.5)
        finally:
            go_on.set()
        assert client.get("/health/live").is_success


def test_liveness_needs_none_of_the_threads_that_pages_use(connect):
    go_on = threading.Event()
    for _ in range(handler.MAX_THREADS):
        handler._threads.submit(go_on.wait, 60)
    try:
        assert connect().head("GET", "/health/live").answer().status == 200
    finally:
        go_on.set()


def test_a_callers_requests_start_in_turns_and_anothers_starts_at_once(server, monkeypatch):
    monkeypatch.setattr(load, "_LONGEST_TURN_SECONDS", 60)
    started, is_sent = [], asyncio.Event()

    async def request(name, upstream_answers):
        async with load.request_of(name):
            started.append(name)
            await is_sent.wait()
            load.end_turn()
            await upstream_answers.wait()

    async def flood():
        upstream_answers = asyncio.Event()
        names = ["noisy"] * 20 + ["quiet"]
        requests = asyncio.gather(*(request(name, upstream_answers) for name in names))
        await asyncio.sleep(0.05)
        at_first = [*started]
        is_sent.set()
        while len(started) < len(names):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        upstream_answers.set()
        await requests
        return at_first

    assert loop.submit(flood()).result(30) == ["noisy"] * load.TURNS_AMONG_OTHERS + ["quiet"]


def test_a_callers_large_bodies_go_one_by_one_and_its_small_ones_pass_them(server):
    started, is_sent = [], asyncio.Event()

    async def request(size):
        async with load.request_of("noisy"):
            if size == "large":
                await load.wait_with_a_large_body()
            started.append(size)
            await is_sent.wait()

    async def flood():
        requests = asyncio.gather(*map(request, ["large", "large", "small"]))
        while "small" not in started:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        is_sent.set()
        await requests

    loop.submit(flood()).result(30)
    assert started == ["large", "small", "large"]


def test_a_stream_whose_events_have_all_arrived_gives_way(api, model, monkeypatch):
    times, give_way = [], load.give_way
    monkeypatch.setattr(load, "SLICE_SECONDS", 0)
    monkeypatch.setattr(load, "give_way", lambda: times.append(1) or give_way())
    model.will(openai.says(*"a" * 100))
    assert api.run()["output"] == "a" * 100
    assert len(times) >= 100


def test_a_caller_among_others_stores_large_bodies_at_a_bounded_rate(server, monkeypatch):
    pauses = []

    async def store_four():
        for size in (1000, 8 * MIB, 1000, 8 * MIB):
            async with load.request_of("a caller that is not alone"):
                with monkeypatch.context() as patch:
                    patch.setattr(load, "asyncio", SimpleNamespace(sleep=noting_the_pause))
                    await load.wait_to_store(size)

    async def noting_the_pause(seconds):
        pauses.append(round(seconds))

    loop.run(store_four())

    assert pauses == [0, 2]


def test_a_busy_caller_never_stands_back_in_the_threads_that_commits_need(server):
    ways = []

    async def hop():
        with setting(precedence.way_giver, lambda: ways.append(threading.current_thread().name)):
            await loop.in_database(precedence.give_way)
            await loop.in_turn(precedence.give_way)

    loop.run(hop())

    assert {name.partition("_")[0] for name in ways} == {"compute"}
