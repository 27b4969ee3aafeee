"""Agents, nodes and direct calls on the models that providers serve today."""

import json

import pytest

from tests.support import openai
from tests.support.dialects import CURRENT, Anthropic, use, use_current
from tests.support.providers import Turn
from tests.support.upstream import Answer

HELLO = [{"role": "user", "content": "Hello"}]
LOOKUP = ("lookup", {"order": "7"})
RATING = {
    "type": "object",
    "properties": {
        "stars": {"type": "integer", "minimum": 1},
        "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 2},
        "by": {"type": "object", "properties": {"name": {"type": "string"}}, "additionalProperties": True},
    },
}


def node(api, **fields):
    api.define({"ask": {"type": "llm", "model": "fast", "prompt": "Rate it.", **fields}})
    return api.flow()


@pytest.mark.parametrize("kind", CURRENT)
def test_an_agent_uses_tools_over_several_runs_of_a_thread(workspace, api, model, shop, kind):
    use_current(api, model, kind)
    workspace.publish(temperature=0.2, reasoning_effort="minimal")
    model.will(
        Turn("Looking.", LOOKUP, ("lookup", {"order": "8"})),
        Turn("", ("refund", {"order": "7"})),
        Turn("Refunded."),
        Turn("", LOOKUP),
    )

    first = api.run(thread_id="t")
    second = api.run("And now?", thread_id="t")

    assert (first["output"], second["output"], model.refusals) == ("Refunded.", "Done.", [])
    assert (len(model.received), len(shop.received), first["cost_is_estimated"]) == (5, 4, False)
    assert api.steer(second, "replay", mode="recorded")["status"] == "succeeded"


@pytest.mark.parametrize(
    ("kind", "path"),
    [("openai", "/responses"), ("azure", "/openai/responses?api-version=2025-04-01-preview")],
)
def test_a_reasoning_model_gets_its_tools_on_the_responses_api_which_stores_nothing(api, model, kind, path):
    use_current(api, model, kind)
    model.will(Turn("Looking.", LOOKUP))

    assert api.run()["output"] == "Done."

    assert [(sent.path, sent.json["store"]) for sent in model.received] == [(path, False)] * 2
    body = model.received[1].json
    _, reasoning, said, call, result = body["input"]
    assert (bool(reasoning["encrypted_content"]), said["phase"], call["call_id"]) == (
        True,
        "commentary",
        result["call_id"],
    )
    assert (body["instructions"], {tool["strict"] for tool in body["tools"]}) == ("Be brief.", {False})


def test_chat_completions_serve_where_the_model_needs_no_more(workspace, api, model):
    use_current(api, model, "openai", model="gpt-6-luna")
    api.ask("fast", messages=HELLO)
    workspace.publish(reasoning_effort="none", temperature=0)
    api.run()
    api.patch("/providers/local", {"responses_api": False})
    workspace.publish(reasoning_effort=None)

    assert api.run()["error"]["code"] == "PROVIDER_ERROR"
    assert [sent.path for sent in model.received] == ["/chat/completions"] * 3
    assert model.received[1].json["temperature"] == 0


def test_a_model_with_no_chat_route_answers_a_node_and_a_direct_call(api, model):
    use_current(api, model, "openai", model="gpt-5.5-pro")
    model.will(Turn("Hi."), Turn('{"stars": 4}'))

    assert api.ask("fast", messages=HELLO)["result"]["text"] == "Hi."
    assert node(api, output_schema=RATING)["output"] == {"stars": 4}
    assert (model.received[1].json["text"]["format"]["type"], model.refusals) == ("json_schema", [])


def test_a_deployment_with_a_name_of_its_own_works_and_base_model_spares_it_the_refusals(
    workspace, api, model
):
    use_current(api, model, "azure", model="prod", price=None, max_attempts=1)
    api.patch("/providers/local", {"api_version": "2024-10-21"})
    model.deployments["prod"] = "gpt-6-luna"
    workspace.publish(temperature=0)

    guessed = api.run()
    api.patch("/models/fast", {"base_model": "gpt-6-luna"})
    known = api.run()

    assert (guessed["output"], guessed["cost"], len(model.refusals)) == ("Done.", None, 2)
    assert (known["output"], known["cost"], len(model.received)) == ("Done.", "0.000015", 4)
    assert (model.received[-1].json["model"], "2024-10-21" in model.received[-1].path) == ("prod", False)


def test_settings_that_a_model_refuses_are_left_out_and_named(api, model):
    use_current(api, model, "openai")

    result = api.ask("fast", messages=HELLO, temperature=0.3, reasoning_effort="none")["result"]

    assert (result["ignored"], model.received[0].json["reasoning_effort"]) == (["temperature"], "low")


def test_an_answers_schema_goes_to_anthropic_in_its_subset_and_is_checked_whole(api, model):
    use_current(api, model, "anthropic")
    model.will(Turn('{"stars": 4}'), Turn('{"stars": 0}'))

    good, bad = node(api, output_schema=RATING), api.flow()

    stars = model.received[0].json["output_config"]["format"]["schema"]["properties"]["stars"]
    assert (good["output"], bad["status"], model.refusals) == ({"stars": 4}, "failed", [])
    assert stars == {"type": "integer", "description": 'Also: {"minimum": 1}'}


@pytest.mark.parametrize(
    "rule",
    [{"type": "object"}, {}, {"type": "object", "additionalProperties": {"type": "integer"}}, {"$ref": "#"}],
)
def test_a_schema_that_anthropics_subset_would_falsify_is_only_described(api, model, rule):
    use_current(api, model, "anthropic")
    model.will(Turn('{"counts": {"a": 1}}'))

    run = node(api, output_schema={"type": "object", "properties": {"counts": rule}})

    assert (run["output"], "output_config" in model.received[0].json) == ({"counts": {"a": 1}}, False)


def test_deepseek_is_asked_only_for_json(api, model):
    use_current(api, model, "deepseek")
    model.will(Turn('{"stars": 4}'))

    assert (node(api, output_schema=RATING)["output"], model.refusals) == ({"stars": 4}, [])


def test_an_agent_on_anthropic_has_its_prompt_cached_unless_the_model_says_not_to(api, model):
    use_current(api, model, "anthropic")
    model.will(Turn("", LOOKUP), Turn("", LOOKUP))
    api.run()
    api.ask("fast", messages=HELLO)
    api.patch("/models/fast", {"prompt_caching": False})
    api.run()

    *_, last_turn, direct, uncached = model.received
    marked = ["cache_control" in message["content"][-1] for message in last_turn.json["messages"]]
    assert (marked, "cache_control" in last_turn.json["system"][-1]) == (
        [False, False, True, False, True],
        True,
    )
    assert b"cache_control" not in direct.body + uncached.body


@pytest.mark.parametrize(
    "deltas",
    [
        [{"content": piece} for piece in ("\n<thi", 'nk>```json\n{"refund": true}\n```</th', "ink>\n\n")],
        [{"content": '```json\n{"refund": true}\n```\n</think>\n\n'}],
        [{"reasoning": '{"refund": true}', "reasoning_content": '{"refund": true}'}],
        [{"reasoning_text": '{"refund": true}'}],
        [{"reasoning_details": [{"type": "reasoning.summary", "summary": '{"refund": true}'}]}],
        [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": '{"refund": true}'}]}]}],
        [{"content": [{"type": "reasoning", "text": '{"refund": true}'}]}],
    ],
)
def test_reasoning_is_never_read_as_the_answer(api, model, deltas):
    chunks = [openai.delta(**delta) for delta in (*deltas, {"content": '{"refund": false}'})]
    model.will(openai.streams(*chunks, *openai.ending()))

    run = node(api, output_schema={"type": "object", "properties": {"refund": {"type": "boolean"}}})

    output = api.record(run)["steps"][0]["output"]
    assert (run["output"], output["reasoning"].count("true")) == ({"refund": False}, 1)


def test_an_answer_that_talks_about_the_tags_keeps_them(api, model):
    texts = [
        "Models write <think>like this</think>.",
        "It ends with `</think>`.",
        "<thin ice>",
        "<",
        "Strip:\n```\n</think>\n```\nSo.",
        "Match (</think>). Done.",
    ]
    model.will(*(openai.says(*text) for text in texts))

    assert [api.run()["output"] for _ in texts] == texts


def test_anthropics_answer_is_read_whole_from_a_server_that_does_not_stream(api, model):
    use(api, model, "anthropic")
    call = {"type": "tool_use", "id": "a", "name": "lookup", "input": {"order": "7"}}
    model.will(
        Answer({"type": "message", "content": [call], "stop_reason": "tool_use"}), Anthropic.says("Yes.")
    )

    assert api.run()["output"] == "Yes."
    assert json.dumps(call) in json.dumps(model.received[1].json)
