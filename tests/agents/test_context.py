import json

import pytest

from tests.support.dialects import use
from tests.support.openai import calls, says
from tests.support.upstream import Answer

TOO_LONG = Answer({"error": {"code": "context_length_exceeded", "message": "Too long."}}, 400)


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        ("openai", {"message": "This model's maximum context length is 8192 tokens."}),
        ("openai_compatible", {"type": "exceed_context_size_error"}),
        (
            "anthropic",
            {
                "type": "invalid_request_error",
                "message": "prompt is too long: 200082 tokens > 200000 maximum",
            },
        ),
        (
            "gemini",
            {"message": "The input token count (1200293) exceeds the maximum number of tokens."},
        ),
    ],
)
def test_a_conversation_that_outgrows_the_model_fails_with_that_reason(api, model, kind, error):
    use(api, model, kind)
    api.run(thread_id="t")
    model.default = Answer({"error": error}, 400)

    run = api.run(thread_id="t")

    assert (run["error"]["code"], len(model.received)) == ("CONTEXT_EXCEEDED", 2)
    assert "drop_oldest" in run["error"]["message"]


def test_the_oldest_turns_are_dropped_whole_if_the_agent_says_so(workspace, api, model):
    workspace.publish(context_overflow="drop_oldest")
    model.will(calls(("lookup", {"order": "7"})))
    for text in ("one", "two", "three"):
        api.run(text, thread_id="t")
    model.default = lambda request: TOO_LONG if len(request.json["messages"]) > 4 else says("Fits.")

    run = api.run("four", thread_id="t")

    assert [message["content"] for message in model.received[-1].json["messages"]] == [
        "Be brief.",
        "three",
        "Done.",
        "four",
    ]
    assert [(key, status) for key, _, status in api.steps(run)] == [
        ("turn-1/model", "failed"),
        ("turn-1/model/shorter-1", "succeeded"),
    ]
    model.default = says("Next.")
    api.run("five", thread_id="t")
    assert model.received[-1].json["messages"][-2]["content"] == "Fits."


def test_within_one_run_old_results_go_and_the_calls_stay(workspace, api, model, shop):
    workspace.publish(context_overflow="drop_oldest")
    shop.default = Answer("x" * 3000)
    model.will(calls(("refund", {"order": "1"})), calls(("refund", {"order": "2"})))
    model.default = lambda request: TOO_LONG if len(request.body) > 6000 else says("Fits.")

    assert api.run()["output"] == "Fits."

    messages = model.received[-1].json["messages"]
    assert [
        json.loads(message["tool_calls"][0]["function"]["arguments"])["order"] for message in messages[2::2]
    ] == ["1", "2"]
    assert ["dropped" in message["content"] for message in messages[3::2]] == [True, False]


def test_when_nothing_more_can_be_dropped_the_run_fails(workspace, api, model):
    workspace.publish(context_overflow="drop_oldest")
    model.default = TOO_LONG

    assert api.run()["error"]["code"] == "CONTEXT_EXCEEDED"
    assert len(model.received) == 1


def test_another_error_that_mentions_context_is_not_taken_for_it(api, model):
    model.default = Answer({"error": {"message": "Invalid schema for the property 'context_size'."}}, 400)

    assert api.run()["error"]["code"] == "PROVIDER_ERROR"
