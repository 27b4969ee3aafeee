"""A client hangs up with no idempotency key, and sends its request again."""

import asyncio
import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import urllib3

from apps.api.base import waiting
from apps.core.db import statements, writes
from apps.core.http import handler
from apps.ledger.actions import hang_ups, requests_in_flight
from apps.ledger.models import OpenCall, RequestInFlight
from apps.ledger.worker import run_queue
from tests.support import openai
from tests.support.doors import events_in, said
from tests.support.graphs import refund
from tests.support.network import eventually
from tests.support.upstream import DROP, Answer

ORDER = {"order": "7"}
INVOKE = "/api/v1/tools/tool:http:refund/invoke", {"arguments": ORDER}
FLOW = "/api/v1/workflows/flow/runs?wait=50", {"input": {}}
DRAWN = Answer({"created": 1, "data": [{"b64_json": "AAAA"}]})


@pytest.fixture(autouse=True)
def refunding(api, model):
    """Whatever runs makes one refund."""
    api.define({"pay": refund()})
    model.default = lambda request: (
        openai.says("Done.")
        if request.json["messages"][-1]["role"] == "tool"
        else openai.calls(("refund", ORDER))
    )


@contextmanager
def sent(api, path, body, **headers):
    """Sends a request, and hangs up at the end of the block."""
    with closing(http.client.HTTPConnection(urlsplit(api.url).netloc, timeout=60)) as connection:
        given = {"Authorization": f"Bearer {api.token}", "Content-Type": "application/json", **headers}
        connection.request("POST", path, json.dumps(body), given)
        yield connection


def post(api, path, body, **headers):
    with sent(api, path, body, **headers) as connection:
        return json.load(connection.getresponse())


def hang_up_during_the_write(api, upstream, path, body, **headers):
    before = len(upstream.received)
    upstream.will(upstream.hang)
    with sent(api, path, body, **headers):
        eventually(lambda: len(upstream.received) > before)


def open_calls(workspace, **filters):
    with workspace.scope():
        return OpenCall.objects.filter(**filters).count()


def run_id(answer):
    return answer.get("run_id") or answer["id"]


def failed_flow(api, shop):
    shop.will(Answer(status=400))
    return api.flow()["id"]


def scheduled(api):
    api.post("/schedules", {"name": "daily", "cron": "0 0 29 2 *", "workflow": "flow"})
    return "daily"


ROUTES = {
    "a tool": lambda api, shop: ("tools/tool:http:refund/invoke", {"arguments": ORDER}),
    "an agent": lambda api, shop: ("agents/support/runs", {"input": "Refund 7"}),
    "a thread": lambda api, shop: ("agents/support/runs", {"input": "Refund 7", "thread_id": "ann"}),
    "a response": lambda api, shop: ("responses", {"agent": "support", "input": "Refund 7"}),
    "a workflow": lambda api, shop: ("workflows/flow/runs", {"input": {}}),
    "a schedule": lambda api, shop: (f"schedules/{scheduled(api)}/run", {}),
    "a retry": lambda api, shop: (f"runs/{failed_flow(api, shop)}/retry", {}),
    "a replay": lambda api, shop: (f"runs/{api.flow()['id']}/replay", {"mode": "live"}),
    "a workflow's retry": lambda api, shop: (f"workflows/flow/runs/{failed_flow(api, shop)}/retry", {}),
    "a workflow's replay": lambda api, shop: (f"workflows/flow/runs/{api.flow()['id']}/replay", {}),
}


@pytest.mark.parametrize("route", ROUTES)
def test_repeats_get_the_first_requests_run_until_one_has_its_answer(workspace, api, shop, route):
    path, body = ROUTES[route](api, shop)
    request, before = (f"/api/v1/{path}?wait=50", body), {run["id"] for run in api.all("/runs")}
    shop.received.clear()

    hang_up_during_the_write(api, shop, *request)
    with sent(api, *request):
        eventually(lambda: open_calls(workspace, is_awaited=True))
    eventually(lambda: open_calls(workspace, is_awaited=False))
    shop.release.set()
    answer = post(api, *request)

    assert (answer["status"], answer["idempotent_replay"], len(shop.received)) == ("succeeded", True, 1)
    assert {run["id"] for run in api.all("/runs")} - before == {run_id(answer)}
    again = post(api, *request)
    if "retry" in route:
        assert again["code"] == "CONFLICT"
    else:
        assert (again["idempotent_replay"], run_id(again) == run_id(answer)) == (False, False)
    assert open_calls(workspace) == 0


def test_the_sdks_retries_pay_for_one_image(api, model, doors):
    from openai import DefaultHttpxClient

    api.post("/models", {"name": "draw", "provider": "local", "model": "m-1", "kind": "image"})
    model.default, attempts = DRAWN, []
    model.will(model.hang)

    def before_each(request):
        attempts.append(len(model.received))
        if sum(attempts) >= 2:
            request.extensions["timeout"] = {"read": 60}
            model.release.set()

    with DefaultHttpxClient(event_hooks={"request": [before_each]}, trust_env=False) as http:
        client = doors.openai.with_options(http_client=http, timeout=0.3, max_retries=8)
        drawn = client.images.generate(model="draw", prompt="A cat")

    assert (drawn.data[0].b64_json, len(model.received), len(api.all("/runs"))) == ("AAAA", 1, 1)
    doors.openai.images.generate(model="draw", prompt="A cat")
    assert len(model.received) == 2


def test_a_models_invoke_pays_for_one_image_and_asks_a_chat_model_again(api, model):
    api.post("/models", {"name": "draw", "provider": "local", "model": "m-1", "kind": "image"})
    chat = "/api/v1/models/fast/invoke", {"arguments": {"messages": [{"role": "user", "content": "Hi"}]}}
    draw = "/api/v1/models/draw/invoke", {"arguments": {"prompt": "A cat"}}
    model.default = lambda request: DRAWN if "images" in request.path else openai.says("Hi.")
    model.hang = lambda request: model.release.wait(60) and model.default(request)

    for request in (chat, draw):
        hang_up_during_the_write(api, model, *request)
    assert post(api, *chat)["idempotent_replay"] is False
    model.release.set()

    assert (post(api, *draw)["result"]["data"], len(model.received)) == ([{"b64_json": "AAAA"}], 3)


@pytest.mark.parametrize("request_", [INVOKE, FLOW], ids=["a call", "a run"])
class TestEither:
    def test_retries_with_no_pause_make_one_write_though_the_hang_up_is_slow_to_commit(
        self, api, shop, monkeypatch, request_
    ):
        keep, pause = hang_ups.ClientRequest._keep, threading.Event()
        monkeypatch.setattr(hang_ups.ClientRequest, "_keep", lambda *given: pause.wait(0.2) or keep(*given))
        shop.will(shop.hang)

        class Retry(urllib3.Retry):
            def sleep(self, response=None):
                if len(self.history) > 1 and shop.received:
                    shop.release.set()

        with urllib3.PoolManager(retries=Retry(60, allowed_methods=None), timeout=0.5) as pool:
            answer = pool.request(
                "POST",
                api.url + request_[0],
                json=request_[1],
                headers={"Authorization": f"Bearer {api.token}"},
            ).json()

        assert (answer["status"], len(shop.received), len(api.all("/runs"))) == ("succeeded", 1, 1)

    def test_a_client_that_leaves_while_its_answer_awaits_a_thread_gets_it_later(
        self, api, shop, monkeypatch, request_
    ):
        finish, is_ready, go_on = handler._finish, threading.Event(), threading.Event()

        def late(*given):
            if not is_ready.is_set():
                is_ready.set()
                go_on.wait(60)
            return finish(*given)

        monkeypatch.setattr(handler, "_finish", late)
        with sent(api, *request_):
            assert is_ready.wait(30)
        try:
            answer = post(api, *request_)
        finally:
            go_on.set()

        assert (answer["idempotent_replay"], len(shop.received)) == (True, 1)
        assert (post(api, *request_)["idempotent_replay"], len(shop.received)) == (False, 2)

    def test_equal_requests_whose_clients_stay_are_separate(self, api, shop, request_):
        shop.will(shop.hang, shop.hang)

        with ThreadPoolExecutor(2) as pool:
            answers = [pool.submit(post, api, *request_) for _ in range(2)]
            eventually(lambda: len(shop.received) == 2)
            shop.release.set()

        assert len({run_id(one.result()) for one in answers}) == 2

    def test_equal_requests_that_were_cut_off_together_each_get_a_run(self, workspace, api, shop, request_):
        shop.will(shop.hang, shop.hang)
        with sent(api, *request_), sent(api, *request_):
            eventually(lambda: len(shop.received) == 2)

        with ThreadPoolExecutor(2) as pool:
            answers = [pool.submit(post, api, *request_) for _ in range(2)]
            eventually(lambda: open_calls(workspace, is_awaited=True) == 2)
            shop.release.set()

        assert len({run_id(one.result()) for one in answers}) == len(shop.received) == 2
        assert open_calls(workspace) == 0

    def test_a_write_is_listed_for_other_processes_before_it_is_sent_and_until_it_is_answered(
        self, workspace, api, shop, monkeypatch, request_
    ):
        add_rows, sent_meanwhile = requests_in_flight.add_rows, []

        def listed():
            with workspace.scope():
                return RequestInFlight.objects.count()

        async def late(*rows, **options):
            await asyncio.sleep(0.5)
            sent_meanwhile.append(len(shop.received))
            await add_rows(*rows, **options)

        monkeypatch.setattr(
            requests_in_flight,
            "add_rows",
            lambda *rows, **options: asyncio.ensure_future(late(*rows, **options)),
        )
        shop.will(shop.hang)
        with sent(api, *request_) as connection:
            eventually(lambda: shop.received)
            assert (listed(), sent_meanwhile) == (1, [0])
            shop.release.set()
            connection.getresponse()

        eventually(lambda: listed() == 0)

    def test_a_listing_that_fails_on_the_event_loop_is_written_from_a_thread(
        self, api, shop, monkeypatch, request_
    ):
        async def too_slow(*given, **options):
            raise TimeoutError

        monkeypatch.setattr(
            writes, "statements", SimpleNamespace(**{**vars(statements), "try_on_loop": too_slow})
        )
        monkeypatch.setattr(writes, "note_fallback", lambda *given: None)

        assert (post(api, *request_)["status"], len(shop.received)) == ("succeeded", 1)

    def test_a_request_that_a_dead_process_listed_delays_one_equal_request(
        self, workspace, api, shop, monkeypatch, request_
    ):
        monkeypatch.setattr(requests_in_flight, "SECONDS_TO_REPLY", 0.2)
        shop.will(shop.hang)
        with workspace.scope(), sent(api, *request_) as connection:
            left = eventually(RequestInFlight.objects.first)
            shop.release.set()
            connection.getresponse()
            eventually(lambda: not RequestInFlight.objects.exists())
            left.id, left.process = "flight_left", "dead"
            left.save(force_insert=True)

            assert (post(api, *request_)["idempotent_replay"], len(shop.received)) == (False, 2)
            assert not RequestInFlight.objects.filter(id=left.id).exists()

    def test_a_request_that_differs_or_has_a_key_is_no_repeat(self, workspace, api, shop, request_):
        path, body = request_
        hang_up_during_the_write(api, shop, path, {**body, "end_user": "ann"})
        hang_up_during_the_write(api, shop, path, body, **{"Idempotency-Key": "first"})

        others = [
            post(api, path, body),
            post(api, path, {**body, "end_user": "bob"}),
            post(api, path, {**body, "end_user": "ann", "metadata": {"shop": "2"}}),
            post(api, path, {**body, "end_user": "ann"}, **{"Idempotency-Key": "second"}),
            post(workspace.member("admin"), path, {**body, "end_user": "ann"}),
        ]
        shop.release.set()

        assert ([one["idempotent_replay"] for one in others], len(shop.received)) == ([False] * 5, 7)
        assert post(api, path, {**body, "end_user": "ann"})["idempotent_replay"] is True

    def test_an_answer_is_kept_for_a_while_or_until_its_run_ends(self, workspace, api, shop, request_):
        def time_passes():
            eventually(lambda: open_calls(workspace, is_awaited=False))
            with workspace.scope():
                OpenCall.objects.update(expires_at=datetime.now(UTC))

        hang_up_during_the_write(api, shop, *request_)
        time_passes()
        with sent(api, *request_):
            eventually(lambda: open_calls(workspace, is_awaited=True))
        time_passes()
        shop.release.set()
        api.ended(api.all("/runs")[0])

        assert (post(api, *request_)["idempotent_replay"], len(shop.received)) == (False, 2)
        assert open_calls(workspace) == 0

    def test_a_client_that_leaves_while_its_run_is_being_made_gets_it_later(
        self, api, shop, monkeypatch, request_
    ):
        path, draft, is_drafting = request_[0].partition("?")[0], run_queue.with_salt, threading.Event()

        def slowly(run):
            if not is_drafting.is_set():
                is_drafting.set()
                threading.Event().wait(0.3)
            return draft(run)

        monkeypatch.setattr(run_queue, "with_salt", slowly)
        with sent(api, path, request_[1]):
            assert is_drafting.wait(30)
        answer = post(api, path, request_[1])

        assert api.ended({"id": run_id(answer)})["status"] == "succeeded"
        assert (len(shop.received), len(api.all("/runs"))) == (1, 1)


def test_a_client_that_leaves_between_the_start_of_its_run_and_the_wait_gets_it_later(api, shop, monkeypatch):
    after_run, has_started = waiting.after_run, threading.Event()

    def slowly(*given):
        if not has_started.is_set():
            has_started.set()
            threading.Event().wait(0.3)
        return after_run(*given)

    monkeypatch.setattr(waiting, "after_run", slowly)
    with sent(api, *FLOW):
        assert has_started.wait(30)

    assert (post(api, *FLOW)["idempotent_replay"], len(shop.received)) == (True, 1)


def test_a_repeat_hears_that_the_write_is_in_doubt(workspace, api, shop):
    shop.default = DROP
    hang_up_during_the_write(api, shop, *INVOKE)
    eventually(lambda: open_calls(workspace))
    shop.release.set()

    assert [post(api, *INVOKE)["code"] for _ in range(2)] == ["TOOL_CALL_IN_DOUBT"] * 2
    api.resolve("happened")
    assert (post(api, *INVOKE)["status"], len(shop.received)) == ("succeeded", 1)


def test_mcp_does_not_collect_a_run_that_the_api_started(workspace, api, shop, doors_for):
    hang_up_during_the_write(api, shop, *FLOW)
    eventually(lambda: open_calls(workspace))

    assert (doors_for(api).tool("flow")["isError"], len(shop.received)) == (False, 2)


def test_an_ag_ui_input_that_is_sent_again_gets_the_first_runs_answer(api, shop, doors_for):
    given = {"threadId": "t", "runId": "r", "messages": [said("Refund 7")]}
    hang_up_during_the_write(api, shop, "/api/v1/responses?agent=support", given)
    shop.release.set()

    *_, last = events_in(doors_for(api).ag_ui(*given["messages"]))

    assert (last["result"], len(shop.received), len(api.all("/runs"))) == ("Done.", 1, 1)
