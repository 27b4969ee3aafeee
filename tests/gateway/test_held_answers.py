"""A tool call that needs approval holds its answer open."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from apps.gateway import exchanges
from apps.gateway.v1 import delivery
from apps.gateway.v1.delivery import Delivery
from apps.ledger.actions import held_answers
from apps.ledger.models import OpenCall
from tests.gateway.test_client_calls import LOOKUP, REFUND
from tests.gateway.test_hang_ups import sent
from tests.observe.test_content import erased
from tests.support.doors import BODIES
from tests.support.network import eventually
from tests.support.outside_agents import PROTOCOLS, Chat, calls_in
from tests.support.providers import Turn
from tests.support.seal import problems, seal_all


@pytest.fixture(autouse=True)
def needing_approval(api, model):
    rule = {"name": "writes", "when": "effect == 'write'", "action": "require_approval"}
    api.apply(
        rules=[{**rule, "allow_self_approval": True}], client_tools=[{"name": "lookup", "effect": "read"}]
    )
    model.default = Turn("Done.")


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as made:
        yield made


def pending(api, count=1):
    return eventually(lambda: len(found := api.pending()) == count and found[::-1])


def nobody_holds():
    eventually(lambda: not held_answers._holders)


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_call_that_is_approved_in_time_arrives(api, model, doors, pool, monkeypatch, protocol, streams):
    monkeypatch.setattr(exchanges, "KEEP_ALIVE_SECONDS", 0.02)
    model.will(Turn("Let me see.", LOOKUP, REFUND))
    agent = protocol(doors, streams=streams)

    asking = pool.submit(agent.say, "Refund order 7.")
    [approval] = pending(api)
    assert (approval["arguments"], approval["call_status"]) == (REFUND[1], "waiting_approval")
    assert "Refund order 7." in approval["lead_up"]["parents"][0]["input"]
    assert (asking.done(), calls_in(api)) == (False, [("refund", "waiting_approval")])
    api.decide()

    assert asking.result() == ("Let me see.", [LOOKUP, REFUND], True)
    assert api.get(f"/approvals/{approval['id']}")["call_status"] == "unreported"
    agent.give("Paid.", "Refunded.")
    assert api.get(f"/approvals/{approval['id']}")["call_status"] == "succeeded"


@pytest.mark.parametrize(
    ("door", "streams", "sign"),
    [
        ("chat/completions", False, b" "),
        ("chat/completions", True, b": waiting"),
        ("messages", True, b"event: ping"),
        ("responses", True, b"event: response.in_progress"),
    ],
)
def test_a_held_answer_is_kept_alive(api, model, doors, monkeypatch, door, streams, sign):
    monkeypatch.setattr(exchanges, "KEEP_ALIVE_SECONDS", 0.02)
    model.will(Turn("", REFUND))
    heard = b""

    with doors.http.stream("POST", f"/v1/{door}", json={**BODIES[door], "stream": streams}) as response:
        pieces = response.iter_bytes()
        while heard.count(sign) < 4:
            heard += next(pieces)
        assert b"5000" not in heard
        pending(api)
        api.decide()
        heard += b"".join(pieces)

    assert b"5000" in heard
    assert streams or json.loads(heard)["choices"]


def test_eight_equal_refunds_each_wait_for_their_own_approval(workspace, api, model, doors, pool):
    model.will(Turn("", *[REFUND] * 8))

    asking = pool.submit(Chat(doors).say, "Refund everyone.")
    for number, approval in enumerate(pending(api, 8)):
        assert not asking.done()
        api.post(
            f"/approvals/{approval['id']}/{'approve' if number < 3 else 'reject'}", {"note": "Too much."}
        )

    heard = asking.result()
    assert (heard.calls, heard.text.count("rejected this call"), "Too much." in heard.text) == (
        [REFUND] * 3,
        5,
        True,
    )
    assert calls_in(api) == [("refund", "unreported")] * 3 + [("refund", "refused")] * 5
    seal_all(workspace)
    assert problems(workspace) == []
    with workspace.scope():
        assert not OpenCall.objects.exists()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_late_approval_lets_the_same_call_pass_once_in_that_conversation(
    api, model, doors, settings, protocol
):
    settings.SOIT_APPROVAL_HOLD_SECONDS = 0
    other = ("refund", {**REFUND[1], "amount": 5001})
    model.will(Turn("", REFUND, LOOKUP), Turn("", REFUND))
    agent = protocol(doors, streams=True)

    heard, [approval] = agent.say("Refund order 7."), api.pending()
    assert heard.calls == [LOOKUP]
    assert f"/console/approvals/{approval['id']}/" in heard.text
    assert json.loads(heard.text.partition("exactly these arguments: ")[2]) == REFUND[1]
    assert (agent.give("Paid.").calls, api.pending()[0]["id"]) == ([], approval["id"])
    api.decide()

    model.will(Turn("", REFUND), Turn("", other), Turn("", REFUND, REFUND), Turn("", REFUND))
    assert protocol(doors).say("Another conversation.").calls == []
    assert agent.say("It is approved.").calls == []
    assert agent.say("No, the same.").calls == [REFUND]
    assert agent.give("Refunded.").calls == []
    assert api.get(f"/approvals/{approval['id']}")["call_status"] == "succeeded"


def test_a_late_rejection_is_heard_when_the_call_is_made_again(api, model, doors, settings):
    settings.SOIT_APPROVAL_HOLD_SECONDS = 0
    model.default, agent = Turn("", REFUND), Chat(doors)
    agent.say("Refund order 7.")
    api.decide("reject")

    assert ("rejected this call" in agent.say("Try again.").text, api.pending()) == (True, [])


def test_a_hold_that_is_placed_meanwhile_stops_the_calls_and_keeps_the_approval(api, model, doors, pool):
    model.will(Turn("", LOOKUP, REFUND))
    asking = pool.submit(Chat(doors).say, "Refund order 7.")
    pending(api)
    api.post("/holds", {})

    approval = api.decide()

    assert (asking.result().calls, asking.result().text.count("on hold")) == ([], 2)
    assert api.get(f"/approvals/{approval['id']}")["used_at"] is None


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("door", BODIES)
@pytest.mark.parametrize("key_header", [{}, {"Idempotency-Key": "one"}], ids=["no key", "a key"])
def test_a_hang_up_spends_no_approval_and_the_retry_rejoins(
    api, key, model, doors, door, streams, key_header
):
    model.will(Turn("Let me see.", LOOKUP, REFUND))
    with sent(key, f"/v1/{door}", {**BODIES[door], "stream": streams}, **key_header):
        pending(api)
    nobody_holds()
    approval = api.decide()
    assert api.get(f"/approvals/{approval['id']}")["used_at"] is None

    retried = doors.post(door, key_header, stream=streams)

    assert ("5000" in retried.text, "Let me" in retried.text, len(model.received)) == (True, True, 1)
    assert sorted(calls_in(api)) == [("lookup", "unreported"), ("refund", "unreported")]
    assert ("5000" in doors.post(door).text, len(model.received)) == (False, 2)


def test_a_retry_waits_on_for_the_same_approval(api, key, model, doors, pool):
    model.will(Turn("", REFUND))
    with sent(key, "/v1/messages", BODIES["messages"]):
        pending(api)
    nobody_holds()

    retry = pool.submit(doors.post, "messages")
    eventually(lambda: held_answers._holders)
    api.decide()

    assert ("5000" in retry.result().text, len(model.received), len(api.all("/approvals"))) == (True, 1, 1)


def test_a_client_that_leaves_just_after_the_approval_was_used_gets_the_call_with_its_retry(
    api, key, model, doors, monkeypatch
):
    model.will(Turn("", REFUND))
    answer = delivery.Delivery._answer

    async def leave_first(self, done):
        monkeypatch.undo()
        self._exchange.is_gone.set()
        return await answer(self, done)

    monkeypatch.setattr(delivery.Delivery, "_answer", leave_first)
    with sent(key, "/v1/messages", BODIES["messages"]) as connection:
        pending(api)
        api.decide()
        assert b"5000" not in connection.getresponse().read()

    assert ["5000" in doors.post("messages").text for _ in range(2)] == [True, False]


def test_equal_requests_whose_clients_stay_are_separate(api, model, doors, pool):
    model.default = Turn("", REFUND)
    answers = [pool.submit(doors.post, "messages")]
    pending(api)
    answers.append(pool.submit(doors.post, "messages"))

    first, second = pending(api, 2)
    api.post(f"/approvals/{first['id']}/approve")
    api.post(f"/approvals/{second['id']}/reject")

    assert [one.result().json()["stop_reason"] for one in answers] == ["tool_use", "end_turn"]


def test_repeats_with_one_key_at_the_same_time_judge_each_call_once(api, model, doors, pool):
    model.will(Turn("", LOOKUP, REFUND, LOOKUP))

    answers = [pool.submit(doors.post, "messages", {"Idempotency-Key": "one"}) for _ in range(4)]
    pending(api)
    eventually(lambda: sum(map(len, held_answers._holders.values())) == 4)
    api.decide()

    assert [len(one.result().json()["content"]) for one in answers] == [3] * 4
    assert (len(calls_in(api)), len(api.all("/approvals"))) == (3, 1)


def test_a_repeat_that_is_overtaken_joins_the_call_that_awaits_approval(api, model, doors, pool, monkeypatch):
    model.will(Turn("", LOOKUP, REFUND))
    judge, arrived, may_go_on = Delivery._judge, [], threading.Event()

    async def hold_up_the_first(self, done):
        arrived.append(self)
        if len(arrived) == 1:
            await asyncio.to_thread(may_go_on.wait, 60)
        return await judge(self, done)

    monkeypatch.setattr(Delivery, "_judge", hold_up_the_first)
    answers = [pool.submit(doors.post, "messages", {"Idempotency-Key": "one"}) for _ in range(2)]
    pending(api)
    may_go_on.set()
    # It starts again from what the other has recorded.
    eventually(lambda: len(arrived) == 3, seconds=20)
    api.decide()

    assert [len(one.result().json()["content"]) for one in answers] == [2, 2]
    assert (len(calls_in(api)), len(api.all("/approvals"))) == (2, 1)


def test_a_key_that_is_revoked_meanwhile_gets_nothing(api, key, model, doors, pool):
    model.will(Turn("", REFUND))
    asking = pool.submit(doors.post, "messages")
    [approval] = pending(api)

    api.ok("DELETE", f"/api-keys/{key.key_id}")

    assert asking.result().status_code == 401
    assert api.get(f"/approvals/{approval['id']}")["used_at"] is None


@pytest.mark.parametrize(("route", "more"), [("messages", {}), ("chat/completions", {"temperature": 0})])
def test_another_request_with_the_same_messages_does_not_get_the_held_answer(
    api, key, model, doors, route, more
):
    model.will(Turn("", REFUND))
    with sent(key, "/v1/chat/completions", BODIES["chat/completions"]):
        pending(api)
    nobody_holds()

    assert "Done." in doors.post(route, **more).text
    assert calls_in(api) == [("refund", "waiting_approval")]


def test_a_late_approval_does_not_hide_what_the_conversation_has_read_since(api, model, doors, settings):
    settings.SOIT_APPROVAL_HOLD_SECONDS = 0
    rule = {"name": "wary", "tools": ["refund"], "when": "run.untrusted", "action": "require_approval"}
    api.post("/rules", rule)
    model.will(Turn("", REFUND), Turn("", LOOKUP), Turn("", REFUND))
    (agent := Chat(doors)).say("Refund order 7.")
    api.decide()
    agent.say("Look it up first.")

    assert agent.give("A stranger's text.").calls == []
    assert len(api.pending()) == 1


def test_a_rejection_that_nobody_hears_holds_up_no_erasure(workspace, api, model, doors, settings):
    settings.SOIT_APPROVAL_HOLD_SECONDS = 0
    model.will(Turn("", REFUND))
    doors.post("chat/completions", end_user="ann")
    api.decide("reject")
    eventually(lambda: calls_in(api) == [("refund", "refused")])
    seal_all(workspace)

    erased(api, end_user="ann")

    assert [run["erased_at"] is not None for run in api.all("/runs")] == [True, True]
