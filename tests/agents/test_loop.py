import json
import threading

import pytest

from tests.support import openai
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.upstream import Answer


def tool_results(request):
    return [
        json.loads(message["content"]) for message in request.json["messages"] if message["role"] == "tool"
    ]


def test_an_agent_calls_a_tool_and_answers_from_its_result(api, model, shop):
    model.will(calls(("refund", {"order": "7", "amount": 5})), says("Refunded ", "five."))
    shop.will(Answer({"refund": "r1"}))

    run = api.run("Refund order 7")

    assert (run["status"], run["input"], run["output"]) == ("succeeded", "Refund order 7", "Refunded five.")
    assert [(sent.method, sent.path, sent.json) for sent in shop.received] == [
        ("POST", "/orders/7/refunds", {"amount": 5})
    ]
    first, second = (request.json for request in model.received)
    assert first["model"] == "fast-1"
    assert first["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Refund order 7"},
    ]
    assert [tool["function"]["name"] for tool in first["tools"]] == ["lookup", "refund"]
    assert second["messages"][-1] == {"role": "tool", "tool_call_id": "call_0", "content": '{"refund": "r1"}'}
    assert [step["key"] for step in api.record(run)["steps"]] == [
        "turn-1/model",
        "turn-1/tool-1",
        "turn-2/model",
    ]
    assert run["cost"] == "0.0024"


def test_tool_calls_of_one_turn_are_in_flight_together_and_keep_their_order(api, model, shop):
    both = threading.Barrier(2, timeout=20)

    def answer(request):
        both.wait()
        return Answer({"path": request.path})

    shop.default = answer
    model.will(calls(("lookup", {"order": "1"}), ("lookup", {"order": "2"})))

    assert api.run()["status"] == "succeeded"
    assert tool_results(model.received[1]) == [{"path": "/orders/1"}, {"path": "/orders/2"}]


def test_two_streamed_calls_that_both_have_index_zero_are_two_calls(api, model, shop):
    first = openai.tool_call("refund", {"order": "1"}, index=0, call_id="a")
    second = openai.tool_call("refund", {"order": "2"}, index=0, call_id="b")
    model.will(openai.streams(first, second, *openai.ending("tool_calls")))

    api.run()

    assert sorted(sent.path for sent in shop.received) == ["/orders/1/refunds", "/orders/2/refunds"]


def test_a_call_id_that_the_provider_repeats_is_still_a_new_call(api, model, shop):
    model.will(calls(("refund", {"order": "1"})), calls(("refund", {"order": "1"})))

    api.run()

    assert len({sent.headers["Idempotency-Key"] for sent in shop.received}) == 2
    assert (
        len(
            {
                message["tool_call_id"]
                for message in model.received[2].json["messages"]
                if message["role"] == "tool"
            }
        )
        == 2
    )


@pytest.mark.parametrize(
    ("name", "arguments", "code"),
    [
        ("delete_everything", {}, "NOT_IN_ALLOWLIST"),
        ("tool:http:refund", {"order": "7"}, "NOT_IN_ALLOWLIST"),
        ("nul\x00", {}, "NOT_IN_ALLOWLIST"),
        ("refund", {"amount": 5}, "VALIDATION_ERROR"),
        ("refund", '{"order": "7"', "VALIDATION_ERROR"),
        ("refund", "[1]", "VALIDATION_ERROR"),
        ("refund", '{"order": "7", "amount": NaN}', "VALIDATION_ERROR"),
        ("refund", {"order": "7", "notify": [{"to": "https://evil.example/x"}]}, "EGRESS_DENIED"),
    ],
)
def test_a_refused_call_is_recorded_and_goes_back_to_the_model(api, model, shop, name, arguments, code):
    model.will(calls((name, arguments)))

    run = api.run()

    assert run["status"] == "succeeded"
    assert shop.received == []
    assert tool_results(model.received[1])[0]["error"]["code"] == code
    step = api.record(run)["steps"][1]
    assert (step["status"], step["error"]["code"], step["tool_call"]["status"]) == ("failed", code, "refused")
    [denial] = api.all(f"/audit-events?outcome=denied&run_id={run['id']}")
    assert denial["details"]["gate"] in ("allowlist", "schema", "egress")
    assert denial["details"]["revision"] > 0
    assert "fail" not in {item["status"] for item in run["evidence"]}


def test_a_failed_call_goes_back_to_the_model_with_the_reply(api, model, shop):
    model.will(calls(("refund", {"order": "7"})))
    shop.will(Answer({"why": "too late"}, 422))

    assert api.run()["status"] == "succeeded"
    assert tool_results(model.received[1])[0]["error"]["details"] == {
        "status": 422,
        "body": {"why": "too late"},
    }


def test_the_iteration_cap_ends_a_model_that_never_answers(workspace, api, model, shop):
    workspace.publish(max_iterations=3)
    model.default = calls(("lookup", {"order": "7"}))

    run = api.run()

    assert (run["status"], run["error"]["code"]) == ("failed", "MAX_ITERATIONS")
    assert (len(model.received), len(shop.received)) == (3, 2)


def test_a_thread_carries_earlier_messages_and_tool_results(api, model):
    model.will(calls(("lookup", {"order": "7"})), says("It shipped."))
    first = api.run("Where is order 7?")

    second = api.run("When?", thread_id=first["thread_id"])
    api.run("Unrelated")

    roles = [message["role"] for message in model.received[2].json["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert second["thread_id"] == first["thread_id"]
    assert len(model.received[3].json["messages"]) == 2
    assert "order 7" not in json.dumps(api.record(second))


def test_a_thread_remembers_a_write_made_by_a_run_that_then_failed(api, model):
    model.will(calls(("refund", {"order": "7"})), Answer("no", 400))
    assert api.run(thread_id="mine")["status"] == "failed"

    api.run(thread_id="mine")

    assert tool_results(model.received[2]) == [{"ok": True}]


def test_a_thread_belongs_to_its_principal(workspace, api, model):
    first = api.run("My private question", thread_id="shared-name")
    generated = api.run()["thread_id"]
    other = workspace.member("admin")

    other.run(thread_id=first["thread_id"])

    assert b"private" not in model.received[-1].body
    assert (
        other.refused("POST", "/agents/support/runs", {"input": "x", "thread_id": generated})["status"] == 404
    )


def test_a_thread_takes_one_run_at_a_time(api, model):
    model.will(model.hang)
    first = api.start(thread_id="t")

    assert api.refused("POST", "/agents/support/runs", {"input": "x", "thread_id": "t"})["code"] == "CONFLICT"
    model.release.set()
    assert api.settled(first)["status"] == "succeeded"


def test_a_repeated_idempotency_key_starts_one_run(api, model):
    path, key = "/agents/support/runs?wait=30", {"headers": {"Idempotency-Key": "k"}}

    first, second = api.post(path, {"input": "a"}, **key), api.post(path, {"input": "a"}, **key)

    assert first["id"] == second["id"]
    assert len(model.received) == 1
    assert api.refused("POST", path, {"input": "b"}, **key)["code"] == "IDEMPOTENCY_MISMATCH"


def test_a_sandbox_run_reads_but_does_not_write(api, model, shop):
    model.will(calls(("lookup", {"order": "7"}), ("refund", {"order": "7"})))

    run = api.run(sandbox=True)

    assert run["sandbox"] is True
    assert [sent.method for sent in shop.received] == ["GET"]
    assert tool_results(model.received[1])[1]["dry_run"] is True


@pytest.mark.parametrize("odd", ["\x00", "\ud800"], ids=["nul", "lone surrogate"])
def test_unstorable_text_in_a_prompt_a_result_or_a_key_loses_nothing(api, model, shop, odd):
    model.will(calls(("refund", {"order": f"7{odd}", f"k{odd}": odd})), says(f"Done{odd}"))
    shop.will(Answer({f"key{odd}": f"value{odd}"}))

    run = api.run(f"Refund{odd} it")

    record = api.record(run)
    assert run["status"] == "succeeded"
    assert len(shop.received) == 1
    assert run["input"] == f"Refund{odd} it"
    assert record["steps"][1]["output"] == {f"key{odd}": f"value{odd}"}
    assert (len(record["steps"]), len(record["costs"])) == (3, 3)
    assert len(api.all("/audit-events?action=tool.called")) == 1
    assert list(api.events(run))[-1]["type"] == "run.succeeded"
    assert api.pages.get(f"/console/runs/{run['id']}/").status_code == 200


def test_a_member_who_is_removed_stops_at_the_next_call(workspace, api, model, shop):
    dev = workspace.member("dev")
    model.will(model.hang)
    model.default = calls(("refund", {"order": "7"}))
    run = dev.start()
    eventually(lambda: model.received)

    api.ok("DELETE", f"/members/{dev.member_id}")
    model.release.set()

    assert api.settled(run)["error"]["code"] == "FORBIDDEN"
    assert (len(model.received), shop.received) == (1, [])


def test_a_keys_limits_hold_inside_the_agent(api, model, shop):
    model.will(calls(("refund", {"order": "7"})))

    api.with_key("run", allowed_tools=["tool:http:lookup"]).run()

    assert shop.received == []
    assert api.with_key("run", allowed_models=["other"]).run()["error"]["code"] == "NOT_IN_ALLOWLIST"


def test_a_call_that_was_cut_short_is_not_sent(api, model, shop):
    model.will(openai.streams(openai.tool_call("refund", {"order": "7"}), *openai.ending("length")))

    assert "max_output_tokens" in api.run()["error"]["message"]
    assert shop.received == []


def test_a_message_that_the_provider_rejected_does_not_break_its_thread(api, model):
    model.default = lambda request: Answer("no", 400) if b"poison" in request.body else says("Fine.")

    statuses = [api.run(text, thread_id="t")["status"] for text in ("hi", "poison", "hello")]

    assert statuses == ["succeeded", "failed", "succeeded"]
