import json

import pytest

from tests.support import openai
from tests.support.dialects import Anthropic, use
from tests.support.doors import BODIES, HELLO, run_of
from tests.support.furniture import MODEL_KEY, ORDER
from tests.support.upstream import Answer

CACHED = {"cache_control": {"type": "ephemeral"}}
LOOKUP = {"name": "lookup", "input_schema": ORDER, **CACHED}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 50}


def test_to_anthropic_it_passes_through_whole(api, model, doors):
    use(api, model, "anthropic", price={"input": 1, "output": 10, "cache_read": "0.1"})
    thinking = [
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "Hmm."},
        {"type": "signature_delta", "signature": "c2ln"},
    ]
    usage = {"input_tokens": 100, "cache_read_input_tokens": 1000, "output_tokens": 10}
    blocks = thinking, Anthropic.text("Let me ", "see"), Anthropic.tool_use(1, "lookup", {"order": "7"})
    model.will(Anthropic.streams(Anthropic.events(*blocks, reason="tool_use", usage=usage)))
    asked = {
        "max_tokens": 4000,
        "system": [{"type": "text", "text": "Be brief.", **CACHED}],
        "messages": [
            {
                "role": "user",
                "content": [
                    IMAGE,
                    {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "d"}},
                ],
            }
        ],
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "tools": [LOOKUP, {"type": "bash_20250124", "name": "bash"}],
    }

    with doors.anthropic.beta.messages.stream(model="fast", betas=["one", "two"], **asked) as stream:
        message = stream.get_final_message()

    thought, text, call = message.content
    assert (thought.signature, text.text, call.input, message.stop_reason) == (
        "c2ln",
        "Let me see",
        {"order": "7"},
        "tool_use",
    )
    [sent] = model.received
    assert sent.json == {**asked, "model": "fast-1", "stream": True}
    assert (sent.headers["anthropic-beta"], sent.headers["x-api-key"]) == ("one,two", MODEL_KEY)
    run = run_of(api, stream.response)
    assert (run["cost"], run["output"]["content"][2]["input"]) == ("0.0003", {"order": "7"})


def test_the_models_limit_also_fits_the_thinking_into_it(api, model, doors):
    use(api, model, "anthropic", max_output_tokens=3000)

    doors.post("messages", max_tokens=32000, thinking={"type": "enabled", "budget_tokens": 31999})

    assert (model.received[0].json["max_tokens"], model.received[0].json["thinking"]["budget_tokens"]) == (
        3000,
        1500,
    )


def test_to_others_it_is_translated_and_hints_are_ignored(model, doors):
    pieces = [openai.delta(reasoning_content="Hmm."), openai.delta(content="Looking.")]
    pieces += [
        openai.tool_call("lookup", '{"order"', 0, "a"),
        openai.delta(tool_calls=[{"index": 0, "function": {"arguments": ': "7"}'}}]),
    ]
    model.will(
        openai.streams(
            *pieces, openai.tool_call("lookup", {"order": "8"}, 0, "b"), *openai.ending("tool_calls")
        )
    )
    asked = {"model": "fast", "max_tokens": 50, "tools": [LOOKUP], "thinking": {"type": "adaptive"}}
    asked["system"] = [{"type": "text", "text": "Be brief.", **CACHED}]

    with doors.anthropic.messages.stream(**asked, messages=HELLO, stop_sequences=["END"]) as stream:
        first = stream.get_final_message()
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "A label"}, IMAGE]},
        {"type": "tool_result", "tool_use_id": "b", "content": "No such order", "is_error": True, **CACHED},
    ]
    turn = [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    second = doors.anthropic.messages.create(**asked, messages=[*HELLO, *turn])

    assert [block.type for block in first.content] == ["thinking", "text", "tool_use", "tool_use"]
    assert [block.input for block in first.content[2:]] == [{"order": "7"}, {"order": "8"}]
    assert (first.stop_reason, first.usage.input_tokens, first.usage.output_tokens) == ("tool_use", 100, 10)
    assert (second.content[0].text, second.stop_reason) == ("Done.", "end_turn")
    one, two = (request.json for request in model.received)
    assert (one["stop"], one["max_tokens"], one["tools"][0]["function"]["parameters"]) == (["END"], 50, ORDER)
    system, _, answer, label, failure, image = two["messages"]
    assert (system["content"], answer["reasoning_content"], len(answer["tool_calls"])) == (
        "Be brief.",
        "Hmm.",
        2,
    )
    assert (label["content"], "error" in failure["content"]) == ("A label", True)
    assert image["content"][1]["image_url"]["url"] == "data:image/png;base64,AAAA"
    assert ("cache_control" in json.dumps(two), "thinking" in two) == (False, False)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "browser_state"}]}]}, "browser_state"),
        ({"max_tokens": 0}, "Warming the cache"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
    ],
)
def test_content_that_cannot_be_carried_is_refused_by_name(model, doors, fields, name):
    from anthropic import BadRequestError

    with pytest.raises(BadRequestError, match=name) as caught:
        doors.anthropic.messages.create(**{**BODIES["messages"], **fields})

    error = caught.value.body
    assert (error["type"], error["error"]["type"], model.received) == ("error", "invalid_request_error", [])


def test_tokens_are_counted_by_anthropic_and_estimated_for_others(api, model, doors):
    def counted():
        long = [{"role": "user", "content": "word " * 400}]
        return doors.anthropic.messages.count_tokens(model="fast", messages=long).input_tokens

    assert (400 < counted() < 600, model.received) == (True, [])
    use(api, model, "anthropic")
    model.will(Answer({"input_tokens": 407}))

    assert (counted(), model.received[0].path) == (407, "/v1/messages/count_tokens")
    assert [(run["cost"], api.failed_evidence(run)) for run in api.all("/runs")] == [("0", [])] * 2


def test_a_providers_own_tool_must_be_listed_and_is_then_bounded_priced_and_distrusted(api, model, doors):
    use(api, model, "anthropic")
    demanded = doors.post("messages", tools=[SEARCH], tool_choice={"type": "tool", "name": "web_search"})
    assert demanded.json()["error"]["code"] == "NOT_IN_ALLOWLIST"
    api.patch("/models/fast", {"provider_tools": [{"type": "web_search", "price": "0.01", "max_uses": 3}]})
    usage = {"input_tokens": 100, "output_tokens": 10, "server_tool_use": {"web_search_requests": 2}}
    model.will(Answer({"type": "message", "content": [], "usage": usage}))

    run = run_of(api, doors.post("messages", tools=[SEARCH]))

    assert (model.received[0].json["tools"][0]["max_uses"], run["cost"], run["untrusted"]) == (
        3,
        "0.0202",
        True,
    )
    api.apply(budgets=[{"name": "tight", "amount": "0.05"}])
    assert [doors.post("messages", **fields).status_code for fields in ({"tools": [SEARCH]}, {})] == [
        402,
        200,
    ]


def test_a_prompt_that_is_too_long_is_refused_in_the_providers_words(api, model, doors):
    use(api, model, "anthropic")
    model.will(Answer({"type": "error", "error": {"message": "prompt is too long: 9 tokens > 8"}}, 400))

    response = doors.post("messages")

    assert (response.status_code, "prompt is too long: 9" in response.json()["error"]["message"]) == (
        400,
        True,
    )


def test_content_safety_reads_a_tools_arguments_and_leaves_an_image_alone(api, model, doors):
    use(api, model, "anthropic")
    api.apply(safety={"outbound": {"email": "redact", "card": "redact"}})
    image = {"type": "image", "source": {**IMAGE["source"], "data": "AA/4111111111111111+"}}
    call = {"type": "tool_use", "id": "a", "name": "find", "input": {"id": "ann@example.com"}}

    result = {"type": "tool_result", "tool_use_id": "a"}
    roles = ["user", "assistant", "user"]

    doors.post(
        "messages",
        messages=[
            {"role": role, "content": [one]} for role, one in zip(roles, [image, call, result], strict=True)
        ],
    )

    shown, made, _ = (message["content"][0] for message in model.received[0].json["messages"])
    assert (shown, made["input"]) == (image, {"id": "[redacted email]"})


def test_an_hours_cache_is_reserved_and_charged_at_twice_the_input_price(api, model, doors):
    use(api, model, "anthropic", price={"input": 3, "output": 0, "cache_write": "3.75"})
    usage = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 600}}
    model.will(Answer({"content": [], "usage": usage}))
    assert run_of(api, doors.post("messages"))["cost"] == "0.0051"

    api.apply(budgets=[{"name": "tight", "amount": "0.055"}])
    tries = [
        doors.post("messages", system="x" * 10_000, cache_control={"type": "ephemeral", "ttl": ttl})
        for ttl in ("1h", "5m")
    ]
    assert [one.status_code for one in tries] == [402, 200]
