"""A secret is removed from a stream wherever a client would join it together."""

import json

import pytest

from apps.llm.protocols import RESPONSES
from apps.llm.targets.event_scrubber import MAX_HELD_EVENTS
from tests.support import openai
from tests.support.dialects import Anthropic, Gemini, use
from tests.support.doors import BODIES, events_in, run_of
from tests.support.furniture import MODEL_KEY
from tests.support.upstream import Answer

CHAT = "chat/completions"
HEAD, TAIL = MODEL_KEY[:10], MODEL_KEY[10:]
FIRST, SECOND = f"It is {HEAD}", f"{TAIL}, I think."


def in_chat(between):
    pieces = [openai.delta(role="assistant", content=FIRST), between, openai.delta(content=SECOND)]
    return openai.streams(*pieces, *openai.ending())


def in_messages(between):
    return Anthropic.streams(Anthropic.events(Anthropic.text(FIRST), between, Anthropic.text(SECOND)))


def in_responses(between):
    [first], [second] = (
        openai.response(text, name)["output"] for text, name in ((FIRST, "a"), (SECOND, "b"))
    )
    response = {**openai.response(""), "output": [first, between, second]}
    return openai.streams(*RESPONSES.events_of(response), RESPONSES.last_event(response))


THINKING = [
    {"type": "thinking", "thinking": "", "signature": ""},
    {"type": "thinking_delta", "thinking": "Hm."},
    {"type": "signature_delta", "signature": "c2ln"},
]
#: By a kind of provider, answers that put reasoning or a call between the halves of the secret.
INTERLEAVED = {
    "deepseek": [in_chat(openai.delta(reasoning_content="Hm.")), in_chat(openai.tool_call("f", {"a": 1}))],
    "anthropic": [in_messages(THINKING), in_messages(Anthropic.tool_use(0, "f", {"a": 1}))],
    "openai": [
        in_responses(
            {"id": "rs_1", "type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
        ),
        in_responses({"id": "fc_1", "type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}),
    ],
    "gemini": [Gemini.streams({"text": FIRST}, {"text": "Hm.", "thought": True}, {"text": SECOND})],
}


def as_the_sdk_joins_it(doors, door):
    """The answer's text, and all that the client was sent."""
    resource = {
        CHAT: doors.openai.chat.completions,
        "responses": doors.openai.responses,
        "messages": doors.anthropic.messages,
    }[door]
    more = {"thinking": {"type": "adaptive"}} if door == "messages" else {}
    with resource.stream(**BODIES[door], **more) as stream:
        events = [event.model_dump(warnings=False) for event in stream]
        if door == CHAT:
            return stream.get_final_completion().choices[0].message.content, events
        if door == "messages":
            return stream.get_final_text(), events
        text = stream.get_final_response().output_text
    for kind, field in (("response.output_text.delta", "delta"), ("response.output_text.done", "text")):
        assert "".join(event[field] for event in events if event["type"] == kind) == text
    return text, events


@pytest.mark.parametrize("kind", INTERLEAVED)
def test_reasoning_or_a_call_between_two_halves_does_not_let_them_through(api, model, doors, kind):
    # That model has only the Responses API.
    use(api, model, kind, **({"model": "gpt-5-pro"} if kind == "openai" else {}))
    for door in BODIES:
        for answer in INTERLEAVED[kind]:
            model.will(answer)

            text, events = as_the_sdk_joins_it(doors, door)

            assert (text, HEAD in str(events), TAIL in str(events)) == (
                "It is [secret], I think.",
                False,
                False,
            ), door
    outputs = str([api.get(f"/runs/{run['id']}")["output"] for run in api.all("/runs")])
    assert (HEAD in outputs, TAIL in outputs) == (False, False)


def test_calls_that_are_streamed_side_by_side_are_each_scrubbed(model, doors):
    def more(index, text):
        return openai.delta(tool_calls=[{"index": index, "function": {"arguments": text}}])

    begun = [openai.tool_call("f", '{"key": "', index) for index in range(2)]
    pieces = [more(0, HEAD), more(1, HEAD), more(0, f'{TAIL}"}}'), more(1, '"}')]
    model.will(openai.streams(openai.delta(role="assistant"), *begun, *pieces, *openai.ending("tool_calls")))

    with doors.openai.chat.completions.stream(**BODIES[CHAT]) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls

    assert [json.loads(call.function.arguments)["key"] for call in calls] == ["[secret]", HEAD]


def test_the_first_letters_alone_hold_nothing_up_and_the_rest_is_still_removed(model, doors):
    pieces = [{"content": "It is sk"}, {"reasoning": "Hm."}, {"content": MODEL_KEY[2:]}]
    model.will(openai.streams(*(openai.delta(**piece) for piece in pieces), *openai.ending()))

    assert as_the_sdk_joins_it(doors, CHAT)[0] == "It is sk[secret]"


def test_a_secrets_start_cannot_be_waited_out(model, doors):
    thoughts = [openai.delta(reasoning="Hm.")] * (MAX_HELD_EVENTS + 1)
    model.will(
        openai.streams(openai.delta(content=FIRST), *thoughts, openai.delta(content=SECOND), *openai.ending())
    )

    text = doors.post(CHAT, stream=True).text

    assert (HEAD in text, TAIL in text, text.count("Hm.")) == (False, False, len(thoughts))


def entry(token, way):
    spelled = {"token": token, "bytes": [*token.encode()]}
    plain = {"token": "x", "bytes": [120], "logprob": -1}
    return {
        "all": {**plain, **spelled, "top_logprobs": [{**plain, **spelled}]},
        "bytes": {**plain, "bytes": spelled["bytes"]},
        "alternatives": {**plain, "top_logprobs": [{**plain, **spelled}, plain]},
    }[way]


@pytest.mark.parametrize("way", ["all", "bytes", "alternatives"])
def test_logprobs_cannot_spell_a_secret_and_are_otherwise_kept(api, model, doors, way):
    api.patch("/providers/local", {"responses_api": True})
    tokens = ["Here: ", *(MODEL_KEY[at : at + 3] for at in range(0, len(MODEL_KEY), 3)), " Bye."]
    entries = [entry(token, way) for token in tokens]
    chunks = [
        {"choices": [{"index": 0, "delta": {"content": "x"}, "logprobs": {"content": [one]}}]}
        for one in entries
    ]
    deltas = [{"type": "response.output_text.delta", "delta": "x", "logprobs": [one]} for one in entries]
    whole, response = openai.whole("x"), openai.response("x")
    whole.body["choices"][0]["logprobs"] = {"content": entries}
    response["output"][0]["content"][0]["logprobs"] = entries
    done = {"type": "response.output_item.done", "item": response["output"][0]}
    model.will(
        openai.streams(*chunks, *openai.ending()),
        openai.streams(*deltas, done, {"type": "response.completed", "response": response}),
        whole,
    )

    with doors.stream(CHAT, logprobs=True) as stream:
        chat = [event["choices"][0].get("logprobs") for event in events_in(stream) if event != "[DONE]"]
    with doors.stream("responses") as stream:
        *events, item, last = events_in(stream)
    answer = doors.post(CHAT, logprobs=True)

    kept = [[entries[0]], [entries[-1]]]
    assert [one["content"] for one in chat if one] == kept
    assert [event["logprobs"] for event in events if event["logprobs"]] == kept
    assert [one["content"][0]["logprobs"] for one in (item["item"], *last["response"]["output"])] == [[], []]
    assert [one["choices"][0]["logprobs"] for one in (answer.json(), run_of(api, answer)["output"])] == [
        None
    ] * 2


def test_a_key_that_is_an_ordinary_word_leaves_a_streams_protocol_whole(api, model, doors):
    api.patch("/secrets/model-key", {"value": "text"})
    use(api, model, "anthropic")
    model.will(Anthropic.says("Some te", "xt here."))

    assert as_the_sdk_joins_it(doors, "messages")[0] == "Some [secret] here."


def test_an_answer_that_comes_whole_is_scrubbed_across_its_blocks(api, model, doors):
    use(api, model, "anthropic")
    model.will(
        Answer({"type": "message", "content": [{"type": "text", "text": one} for one in (FIRST, SECOND)]})
    )

    blocks = doors.post("messages").json()["content"]

    assert "".join(block["text"] for block in blocks) == "It is [secret], I think."
