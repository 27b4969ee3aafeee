"""`soit_client` puts local functions and model calls under a workspace's policy."""

import asyncio
import functools
import inspect
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import httpx
import pytest

from soit_client import ApprovalPending, Client, Refused, SoitError, Unreachable, tool_calls
from soit_client.connection import Connection
from tests.gateway.test_authorisations import APPROVAL
from tests.gateway.test_client_calls import NO_REFUNDS
from tests.support.doors import HELLO
from tests.support.network import eventually, free_port
from tests.support.outside_agents import calls_in
from tests.support.providers import Turn


@pytest.fixture(params=["blocking", "async"])
def govern(request, soit):
    """Makes `refund` a governed function of either kind, which is called as if it blocked."""

    def make(body=lambda: "Refunded.", **options):
        def refund(order, amount=5):
            made.append(order)
            return body()

        async def refund_async(order, amount=5):
            return refund(order, amount)

        made, is_async = [], request.param == "async"
        governed = soit.tool(name="refund", **options)(refund_async if is_async else refund)
        assert inspect.iscoroutinefunction(governed) == is_async
        return (lambda *given: asyncio.run(governed(*given))) if is_async else governed, made

    return make


def test_a_call_is_recorded_with_its_true_outcome(api, govern):
    def fail():
        raise ValueError("No such order.")

    assert govern(lambda: {"on": date(2027, 1, 2)})[0]("7", Decimal("1.5")) == {"on": date(2027, 1, 2)}
    with pytest.raises(ValueError, match="No such order"):
        govern(fail)[0]("8")

    shown = [(one["status"], one["arguments"], one["report"]["result"]) for one in api.all("/tool-calls")]
    assert shown == [
        ("failed", {"order": "8", "amount": 5}, "ValueError: No such order."),
        ("succeeded", {"order": "7", "amount": 1.5}, {"on": "2027-01-02"}),
    ]


@pytest.mark.parametrize("result", [object(), float("nan"), "x" * 30_000_000], ids=["object", "NaN", "huge"])
def test_a_result_that_cannot_be_sent_is_still_returned_and_its_call_reported(api, soit, result):
    assert soit.tool(name="odd")(lambda: result)() is result
    assert calls_in(api) == [("odd", "succeeded")]


def test_a_refused_call_does_not_run(api, govern):
    api.apply(rules=[{**NO_REFUNDS, "when": "args.amount > 100"}])
    refund, made = govern()

    with pytest.raises(Refused, match="Ask Ann"):
        refund("7", 5000)
    refund("8")

    assert made == ["8"]


def test_a_call_waits_for_its_approval(api, govern):
    api.apply(rules=[APPROVAL])
    refund, made = govern()

    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(refund, "7") for _ in range(2)]
        first, second = eventually(lambda: len(found := api.pending()) == 2 and found)
        assert made == []
        api.post(f"/approvals/{first['id']}/approve")
        api.post(f"/approvals/{second['id']}/reject")

    assert (made, {type(call.exception()) for call in calls}) == (["7"], {type(None), Refused})


def test_a_call_that_is_approved_late_passes_once_when_it_is_made_again(api, govern):
    api.apply(rules=[APPROVAL])
    refund, made = govern(approval_seconds=0)
    with pytest.raises(ApprovalPending, match="/console/approvals/apr_"):
        refund("7")
    api.decide()

    refund("7")

    with pytest.raises(ApprovalPending):
        refund("7")
    assert made == ["7"]


def test_nothing_runs_while_the_instance_is_away(monkeypatch):
    monkeypatch.setattr(tool_calls, "_PAUSES", (0.0,))
    with Client(f"http://127.0.0.1:{free_port()}", "sk") as away, pytest.raises(Unreachable):
        away.tool(name="refund")(pytest.fail)()


def test_a_lost_authorisation_is_asked_for_again_and_the_call_made_once(api, soit, monkeypatch):
    send, made = Connection.send, []

    def lose_the_first_reply(self, request, **options):
        monkeypatch.undo()
        send(self, request, **options)
        raise self._unreachable(httpx.ReadError("Reset"))

    monkeypatch.setattr(Connection, "send", lose_the_first_reply)

    soit.tool(name="refund")(lambda: made.append(1))()

    assert (made, calls_in(api)) == ([1], [("refund", "succeeded")])


def test_arguments_that_rules_could_not_see_are_refused_unless_ignored(api, soit):
    def refund(context, order, **more):
        return order

    with pytest.raises(TypeError, match="ignore"):
        soit.tool()(refund)(object(), "7")
    soit.tool(ignore=["context"])(refund)(object(), "7", note="Late")

    assert [one["arguments"] for one in api.all("/tool-calls")] == [{"order": "7", "note": "Late"}]


def test_a_task_is_one_conversation_with_one_budget(api, model, soit):
    import anthropic
    import openai

    model.default = Turn("Done.")
    address = {"api_key": soit.api_key, "max_retries": 0}
    with (
        openai.OpenAI(
            base_url=soit.openai_url,
            http_client=openai.DefaultHttpxClient(event_hooks=soit.event_hooks),
            **address,
        ) as one,
        anthropic.Anthropic(
            base_url=soit.url,
            http_client=anthropic.DefaultHttpxClient(event_hooks=soit.event_hooks),
            **address,
        ) as other,
    ):
        request = {"model": "fast", "messages": HELLO, "max_tokens": 10}
        with soit.task("ticket-7", budget="0.0005"):
            other.messages.create(**request)
            soit.tool(name="note")(lambda: None)()
            with pytest.raises(openai.APIStatusError, match="The budget 'this task'"):
                [one.chat.completions.create(**request) for _ in range(3)]
        one.chat.completions.create(model="fast", messages=[{"role": "user", "content": "Outside"}])

    outside, task = api.all("/conversations")
    assert (task["name"], task["tool_calls"], outside["runs"]) == ("ticket-7", 1, 1)
    assert task["model_calls"] > 1


def test_a_tasks_budget_covers_the_agents_that_it_starts(api, soit):
    with soit.task(budget=Decimal("1E-9")):
        run = soit.request("POST", "/agents/support/runs", {"input": "Hi"}, params={"wait": 50})

    assert run["error"]["code"] == "BUDGET_EXCEEDED"


def test_any_route_can_be_called_either_way(soit):
    assert asyncio.run(soit.request_async("GET", "me")) == soit.request("GET", "me")
    with pytest.raises(SoitError) as raised:
        asyncio.run(soit.request_async("GET", "runs/run_none"))
    assert (raised.value.code, raised.value.status) == ("NOT_FOUND", 404)


def test_an_async_function_under_a_plain_decorator_reports_its_true_outcome(api, key):
    async def refund(order):
        raise ValueError("The bank said no.")

    governed = Client(key.url, key.token).tool()(functools.wraps(refund)(lambda order: refund(order)))

    with pytest.raises(ValueError, match="The bank said no"):
        asyncio.run(governed("7"))
    assert calls_in(api) == [("refund", "failed")]


def test_a_late_approval_outlasts_a_hold(api, key):
    api.apply(rules=[{"name": "all", "action": "require_approval", "allow_self_approval": True}])

    @Client(key.url, key.token).tool(approval_seconds=0)
    def refund(order):
        return "Refunded."

    with pytest.raises(ApprovalPending):
        refund("7")
    api.decide()
    hold = api.post("/holds", {})
    with pytest.raises(SoitError, match="hold"):
        refund("7")
    api.ok("DELETE", f"/holds/{hold['id']}")

    assert refund("7") == "Refunded."
