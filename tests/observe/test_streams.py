import json
import threading
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from tests.support import openai
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.workspaces import Workspace

STORY = ["run.queued", "run.running", *["step.running", "step.succeeded"] * 3, "run.succeeded"]


def socket_to(server, run, query="", **headers):
    url = f"{server.replace('http', 'ws')}/ws/runs/{run['id']}{query}"
    return connect(url, additional_headers=headers, proxy=None)


def over_a_socket(api, run, query=""):
    with (
        socket_to(api.url, run, query, Authorization=f"Bearer {api.token}") as socket,
        suppress(ConnectionClosedError),
    ):
        yield from map(json.loads, socket)


@pytest.fixture(params=["sse", "websocket"])
def watch(request):
    return (
        over_a_socket
        if request.param == "websocket"
        else lambda api, run, query="": api.events(run, params=query[1:])
    )


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "text.delta")


def test_tokens_arrive_while_the_model_is_still_writing(api, model, watch):
    go_on, watching = threading.Event(), threading.Event()
    model.will(lambda request: watching.wait(30) and openai.says_slowly("First ", go_on, "second."))
    run = api.start()
    events = watch(api, run)
    next(events)
    watching.set()

    first = next(event for event in events if event["type"] == "text.delta")

    assert (first["text"], first["offset"]) == ("First ", 0)
    assert api.get(f"/runs/{run['id']}")["status"] == "running"
    go_on.set()
    rest = list(events)
    assert text_of(rest) == "second."
    assert (rest[-1]["type"], rest[-1]["output"]) == ("run.succeeded", "First second.")


def test_a_watcher_who_joins_mid_answer_still_gets_all_of_it(api, model, watch):
    go_on = threading.Event()
    model.will(openai.says_slowly("First ", go_on, "second."))
    run = api.start()
    eventually(lambda: model.received)
    events = watch(api, run)
    next(events)

    go_on.set()

    assert text_of(events) == "First second."


def test_an_ended_run_is_told_from_the_ledger_from_any_point(api, model, watch):
    model.will(calls(("lookup", {"order": "7"})), says("It ", "shipped."))
    run = api.run()

    events = list(watch(api, run))

    numbered = [event for event in events if "id" in event]
    assert [(event["id"], event["type"]) for event in numbered] == list(enumerate(STORY, 1))
    assert (numbered[5]["step"]["target"], numbered[5]["output"]) == ("tool:http:lookup", '{"ok": true}')
    assert text_of(events) == "It shipped."
    assert [event for event in watch(api, run, "?last_event_id=6") if "id" in event] == numbered[6:]
    assert list(watch(api, run, "?last_event_id=99")) == []


def test_a_long_run_is_told_whole(api, model):
    model.will(calls(*[("unknown", {})] * 120), calls(*[("unknown", {})] * 120))

    numbers = [event["id"] for event in api.events(api.run()) if "id" in event]

    assert numbers == list(range(1, 250))


def test_last_event_id_is_a_header_too(api):
    run = api.run()

    assert [event["type"] for event in api.events(run, headers={"Last-Event-ID": "4"})] == ["run.succeeded"]
    assert (
        api.refused("GET", f"/runs/{run['id']}/stream?last_event_id=x")["details"]["field"] == "last_event_id"
    )


def test_a_viewer_sees_that_things_happen_but_not_their_content(workspace, api, model, watch):
    model.will(calls(("lookup", {"order": "private"})), says("private"))

    events = list(watch(workspace.member("viewer"), api.run("private")))

    assert [event["type"] for event in events] == STORY
    assert "private" not in str(events)


def test_a_stream_closes_when_its_key_is_revoked(api, model, watch):
    model.will(model.hang)
    key = api.with_key("read")
    events = watch(key, api.start())
    next(events)

    api.ok("DELETE", f"/api-keys/{key.key_id}")

    assert list(events)[-1]["code"] == "UNAUTHORIZED"


def test_a_socket_refuses_strangers_outsiders_keys_in_the_query_and_other_sites(server, api):
    run, cookie = api.run(), f"soit_session={api.pages.http.cookies['soit_session']}"

    def status(query="", **headers):
        try:
            with socket_to(server, run, query, **headers):
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code

    assert status() == 401
    assert status(Authorization=f"Bearer {Workspace(server).owner.token}") == 404
    assert status(f"?token={api.token}") == 400
    assert status(Cookie=cookie, Origin="https://evil.example") == 403
    assert status(Cookie=cookie, Origin=server) == 101
