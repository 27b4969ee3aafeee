import pytest

from apps.core.http.request_context import parent_in
from tests.support import openai
from tests.support.doors import error_of, run_of, said, text_of

THREAD = {"X-Soit-Thread": "ticket-7"}
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = f"00-{TRACE}-00f067aa0ba902b7-01"


def test_calls_that_share_a_thread_are_one_conversation(api, workspace, model, doors):
    model.will(openai.calls(("refund", {"order": "7"})), openai.says("<b>Refunded.</b>"))

    doors.post("messages", THREAD, messages=[{"role": "user", "content": "Refund <i>7</i>"}])
    doors.tool("refund", THREAD, order="7")
    last = doors.post("responses", THREAD, stream=True)
    doors.tool("support", THREAD, input="Anything else?")
    doors.post("responses")

    _, found = api.all("/conversations")
    assert [found[name] for name in ("name", "runs", "model_calls", "tool_calls", "cost")] == [
        "ticket-7",
        5,
        2,
        2,
        "0.0026",
    ]
    assert len(api.all("/runs?thread_id=ticket-7")) == 5
    assert [message["role"] for message in model.received[2].json["messages"]] == ["system", "user"]
    path = f"/console/conversations/{found['id']}/"
    page, anothers = (member.pages.get(path).text for member in (api, workspace.member("dev")))
    for words in ("Refund &lt;i&gt;7", "asks for refund", "&lt;b&gt;Refunded."):
        assert (words in page, words in anothers) == (True, False)
    assert "$0.0026" in anothers
    assert all(
        path in api.pages.get(f"/console/{where}/").text
        for where in ("conversations", f"runs/{run_of(api, last)['id']}")
    )
    assert api.with_key("run").all("/conversations") == []


def test_untrusted_text_marks_the_rest_of_its_thread_and_no_other(
    api, workspace, model, shop, doors, doors_for
):
    api.patch("/tools/lookup", {"untrusted": True})
    api.apply(rules=[{"name": "wary", "tools": ["refund"], "when": "run.untrusted", "action": "deny"}])
    assert not doors.tool("refund", THREAD, order="7")["isError"]

    doors.tool("lookup", THREAD, order="7")

    assert text_of(doors.tool("refund", THREAD, order="7")).startswith("POLICY_DENIED")
    assert run_of(api, doors.post("responses", THREAD))["untrusted"]
    assert (
        doors.http.post(
            "/api/v1/tools/refund/invoke", json={"arguments": {"order": "7"}}, headers=THREAD
        ).status_code
        == 403
    )
    model.will(openai.calls(("refund", {"order": "7"})))
    doors.tool("support", THREAD, input="Refund 7")
    assert len(shop.received) == 2
    assert not doors.tool("refund", {"X-Soit-Thread": "ticket-8"}, order="7")["isError"]
    assert not doors_for(workspace.member("dev")).tool("refund", THREAD, order="7")["isError"]
    assert error_of(doors.post("responses", {"X-Soit-Thread": "x" * 129})) == (400, "VALIDATION_ERROR")


def test_an_incoming_trace_is_joined(api, doors):
    traced = {"traceparent": PARENT}

    doors.post("messages", traced)
    doors.rpc("tools/call", name="lookup", arguments={"order": "7"}, _meta=traced)
    api.post("/responses", {"agent": "support", "input": "Hello"}, headers=traced)
    doors.post("messages")

    assert [run["mode"] for run in api.all(f"/runs?trace_id={TRACE}")] == ["agent", "tool", "model"]


@pytest.mark.parametrize(
    ("header", "trace"),
    [
        (f"01{PARENT[2:]}-more", TRACE),
        (f"{PARENT}-more", ""),
        (f"ff{PARENT[2:]}", ""),
        (PARENT.upper(), ""),
        (PARENT.replace(TRACE, "0" * 32), ""),
    ],
)
def test_a_traceparent_is_read_as_the_standard_says(header, trace):
    assert parent_in(header)[0] == trace


def test_an_agents_own_thread_and_a_shared_one_pass_distrust_both_ways(api, model, doors):
    api.patch("/tools/lookup", {"untrusted": True})
    model.will(openai.calls(("lookup", {"order": "7"})))
    doors.http.post(
        "/api/v1/responses?agent=support",
        json={"threadId": "t", "runId": "r", "messages": [said("Look")]},
        headers=THREAD,
    )

    run = api.post("/agents/support/runs?wait=50", {"input": "Hello", "thread_id": "own"}, headers=THREAD)

    assert (run["thread_id"], run["untrusted"], len(api.all("/runs?thread_id=ticket-7"))) == ("own", True, 2)


def test_a_thread_that_collects_anothers_untrusted_result_is_untrusted(api, doors):
    api.patch("/tools/lookup", {"untrusted": True})
    api.apply(
        rules=[
            {"name": "ask", "tools": ["lookup"], "action": "require_approval", "allow_self_approval": True}
        ]
    )
    doors.tool("lookup", {"X-Soit-Thread": "yesterday"}, order="7")
    api.post(f"/approvals/{api.all('/approvals')[0]['id']}/approve")

    assert not doors.tool("lookup", THREAD, order="7")["isError"]
    assert run_of(api, doors.post("responses", THREAD))["untrusted"]
