"""A hook or a program asks about a call that the gateway has judged already."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

from apps.ledger.actions import handovers
from soit_client import Client, Refused
from tests.gateway.test_authorisations import APPROVAL, PATH, report
from tests.gateway.test_client_calls import LOOKUP, NO_REFUNDS, REFUND
from tests.support import openai
from tests.support.network import eventually
from tests.support.outside_agents import Chat, calls_in
from tests.support.providers import Turn

ONE = {"X-Soit-Thread": "one"}


@pytest.fixture
def judge(model, doors):
    def answer_with(*calls):
        model.will(Turn("", *calls))
        model.default, agent = Turn("Done."), Chat(doors, extra_headers=ONE)
        agent.say("Refund order 7.")
        return agent

    return answer_with


@pytest.fixture
def approve(api, judge):
    def answer_with(call, *rules):
        api.apply(rules=[APPROVAL, *rules])
        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(judge, call)
            eventually(api.pending)
            api.decide()
        return asking.result()

    return answer_with


def test_it_is_claimed_once_by_its_id(authorise, approve):
    approve(REFUND)
    rewritten = ("refund", {"for": "7"})

    assert authorise(thread="two", call_id="call_0")["status"] == "waiting_approval"
    assert authorise(rewritten, thread="one", call_id="call_0")["status"] == "authorized"
    assert authorise(thread="one", call_id="call_0")["status"] == "waiting_approval"


def test_it_is_claimed_once_by_its_arguments_and_keeps_the_programs_report(api, key, authorise, approve):
    agent, filled_in = approve(REFUND), ("refund", {"order": "7", "amount": 5000.0, "reason": ""})
    assert authorise(filled_in, thread="one")["status"] == "waiting_approval"

    claimed = authorise(filled_in, once="7", thread="one", defaults=["reason"])
    report(key, claimed, "failed", "The bank said no.")
    agent.give("An error occurred.")

    assert authorise(filled_in, once="7", thread="one", defaults=["reason"])["result"] == "The bank said no."
    assert authorise(once="8", thread="one")["status"] == "waiting_approval"
    assert calls_in(api)[0] == ("refund", "failed")


def test_an_id_does_not_claim_another_tools_call(api, authorise, judge):
    judge(LOOKUP)

    authorise(thread="one", call_id="call_0")

    assert calls_in(api) == [("lookup", "unreported"), ("refund", "sent")]


def test_calls_of_one_answer_that_share_an_id_are_told_apart(api, model, doors, authorise):
    orders = [{"order": "1"}, {"order": "2"}]
    functions = [{"name": "refund", "arguments": json.dumps(order)} for order in orders]
    calls = [{"id": "call_0", "type": "function", "function": one} for one in functions]
    message = {"role": "assistant", "content": None, "tool_calls": calls}
    model.will(openai.whole("", choices=[{"index": 0, "finish_reason": "tool_calls", "message": message}]))
    doors.post("chat/completions", ONE)

    claimed = [authorise(("refund", order), thread="one", call_id="call_0") for order in reversed(orders)]

    assert [api.get(f"/tool-calls/{one['tool_call_id']}")["arguments"] for one in claimed] == orders[::-1]
    assert len(calls_in(api)) == 2


def test_its_key_is_used_up_outside_the_conversation_too(authorise, judge):
    judge(REFUND)

    assert authorise(once="7", thread="one")["status"] == "authorized"
    assert authorise(once="7")["code"] == "TOOL_CALL_IN_DOUBT"


@pytest.mark.parametrize("threads", [("one", "one"), ("one", "two")])
def test_requests_with_one_key_at_the_same_moment_are_authorised_once(authorise, judge, monkeypatch, threads):
    judge(REFUND, REFUND)
    claimable, together = handovers.claimable, threading.Barrier(2)

    def once_both_have_looked(*arguments):
        found = claimable(*arguments)
        together.wait(20)
        return found

    monkeypatch.setattr(handovers, "claimable", once_both_have_looked)
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(lambda thread: authorise(once="7", thread=thread), threads))

    assert sorted(one.get("code") or one["status"] for one in answers) == ["TOOL_CALL_IN_DOUBT", "authorized"]


def test_a_claim_is_stopped_by_a_keys_allowlist_and_by_a_hold(api, authorise, judge):
    judge(REFUND)
    narrow = api.with_key("run", allowed_tools=["tool:client:lookup"])

    refused = narrow.send("POST", PATH, {"tool": "refund", "arguments": REFUND[1]}, headers=ONE)
    api.post("/holds", {})

    assert (refused.json()["code"], authorise(thread="one")["code"]) == ("NOT_IN_ALLOWLIST", "ON_HOLD")


def test_rules_see_the_defaults_that_the_model_left_out(api, key, judge):
    api.apply(rules=[{**NO_REFUNDS, "when": "has(args.amount) && args.amount > 100"}])
    soit = Client(key.url, key.token)

    @soit.tool()
    def refund(order, amount=5000):
        raise AssertionError("It was made.")

    judge(("refund", {"order": "7"}))
    with soit.task("one"), pytest.raises(Refused):
        refund("7")


def test_defaults_inside_an_argument_need_no_second_approval(api, key, approve):
    class Order(pydantic.BaseModel):
        id: str
        note: str = ""

    soit = Client(key.url, key.token)

    @soit.tool(approval_seconds=0)
    def refund(orders):
        return "Refunded."

    approve(("refund", {"orders": [{"id": "7"}]}))
    with soit.task("one"):
        refund([Order(id="7")])

    assert calls_in(api) == [("refund", "succeeded")]
