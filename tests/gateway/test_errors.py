"""Errors keep the event, the type and the words that clients act on. And sizes."""

import base64
import json

import pytest

from tests.support import openai
from tests.support.dialects import Anthropic, Gemini, use, use_current
from tests.support.doors import HELLO, error_of, events_in, run_of
from tests.support.providers import Turn
from tests.support.providers.common import stream
from tests.support.upstream import Answer

OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
CREATED = {"type": "response.created", "response": {"id": "resp_1", "output": []}}


def failed(code, message):
    error = {"code": code, "message": message}
    return {"type": "response.failed", "response": {"id": "resp_1", "status": "failed", "error": error}}


def streamed(doors, door):
    with doors.stream(door) as response:
        return list(events_in(response))


@pytest.mark.parametrize("door", ["messages", "responses", "chat/completions"])
def test_an_overload_after_the_opening_events_is_tried_again_unseen(api, model, doors, door):
    use_current(api, model, "anthropic")
    model.will(Anthropic.streams([*list(Anthropic.events(Anthropic.text()))[:3], OVERLOADED]))

    events = json.dumps(streamed(doors, door))

    assert (len(model.received), "verloaded" in events, events.count('"message_start"') <= 1) == (
        2,
        False,
        True,
    )


def test_an_overload_keeps_its_type_before_and_after_content(api, model, doors):
    use(api, model, "anthropic", max_attempts=1)
    events = list(Anthropic.events(Anthropic.text("Half")))
    model.will(Anthropic.streams([events[0], OVERLOADED]), Anthropic.streams([*events[:4], OVERLOADED]))

    early, late = doors.post("messages", stream=True), streamed(doors, "messages")[-1]

    assert early.status_code == 529
    assert {(one["error"]["type"], one["error"]["code"]) for one in (early.json(), late)} == {
        ("overloaded_error", "PROVIDER_ERROR")
    }


@pytest.mark.parametrize(
    "code", ["context_length_exceeded", "insufficient_quota", "server_is_overloaded", "bio_policy"]
)
def test_a_failed_response_keeps_its_event_and_its_code(api, model, doors, code):
    use_current(api, model, "openai", max_attempts=1)
    model.will(stream([CREATED, failed(code, "The provider's words.")]))

    error, last = streamed(doors, "responses")

    assert (error["type"], last["type"], last["response"]["error"]["code"]) == (
        "error",
        "response.failed",
        code,
    )
    assert "The provider's words." in last["response"]["error"]["message"]
    assert last["response"]["error"]["soit_code"] == error["code"] == last["error"]["code"]


def test_a_full_context_is_told_to_each_client_in_its_own_terms(api, model, doors):
    use_current(api, model, "gemini")
    words = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
    model.default = Answer({"error": {"code": 400, "message": words}}, 400)

    claude, chat = (doors.post(door).json()["error"] for door in ("messages", "chat/completions"))

    assert (claude["message"], claude["type"]) == (f"prompt is too long: {words}", "invalid_request_error")
    assert (chat["message"], chat["provider_code"], chat["code"]) == (
        words,
        "context_length_exceeded",
        "CONTEXT_EXCEEDED",
    )
    assert streamed(doors, "responses")[-1]["response"]["error"]["code"] == "context_length_exceeded"


def test_openai_compacts_and_counts_and_both_are_in_the_ledger(api, model, doors):
    use_current(api, model, "openai")
    compacted = {
        **openai.response(""),
        "object": "response.compaction",
        "output": [{"type": "compaction", "encrypted_content": "x"}],
    }
    model.will(
        Answer(compacted), Answer({"object": "response.input_tokens", "input_tokens": 7}), Answer(status=404)
    )
    responses = doors.openai.responses

    assert responses.compact(model="fast", input=HELLO).output[0].encrypted_content == "x"
    assert [
        responses.input_tokens.count(model="fast", input="word " * 400).input_tokens // 100 for _ in "ab"
    ] == [0, 5]
    assert [sent.path for sent in model.received[:2]] == ["/responses/compact", "/responses/input_tokens"]
    assert sorted(run["cost"] for run in api.all("/runs")) == ["0", "0", "0.0002"]


def test_other_providers_compact_with_a_summary_that_the_next_call_takes(api, model, doors):
    use_current(api, model, "anthropic")
    model.will(
        Turn("We looked at order 7."), Turn("Yes."), Turn("Then we said yes."), Turn("Half", cut_off=True)
    )
    responses = doors.openai.responses

    first = responses.compact(model="fast", input=[*HELLO, {"role": "assistant", "content": "A long answer"}])
    responses.create(model="fast", input=first.output)
    second = responses.compact(model="fast", input=first.output)

    assert [one in model.received[1].body for one in (b"Hello", b"order 7", b"A long answer")] == [
        True,
        True,
        False,
    ]
    assert (first.object, first.usage.total_tokens, len(second.output)) == ("response.compaction", 110, 2)
    assert error_of(doors.post("responses/compact", model="fast", input=HELLO)) == (502, "PROVIDER_ERROR")
    assert (responses.input_tokens.count(model="fast", input="Hi").input_tokens > 0, len(model.received)) == (
        True,
        4,
    )


def test_a_model_request_may_be_32_mib_and_a_larger_one_is_refused_in_its_protocol(api, model, doors):
    use_current(api, model, "anthropic", price=None)
    api.apply(budgets=[{"name": "all", "amount": 5}], safety={"outbound": {"card": "redact"}})
    data = base64.b64encode(b"%PDF" + bytes(range(256)) * 90_000).decode()
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}

    accepted = doors.post("messages", messages=[{"role": "user", "content": [pdf]}])
    refused = doors.post("messages", system="x" * 2**25)

    assert (accepted.status_code, data.encode() in model.received[0].body) == (200, True)
    assert (refused.status_code, refused.json()["error"]["type"], len(model.received)) == (
        413,
        "request_too_large",
        1,
    )


def test_a_direct_call_may_be_as_large(api, model):
    def ask(size):
        return api.send(
            "POST",
            "/models/fast/invoke",
            {"arguments": {"messages": [{"role": "user", "content": "x" * size}]}},
        )

    assert [ask(size).status_code for size in (9_000_000, 2**25)] == [200, 413]


def test_a_full_batch_of_embeddings_is_delivered_and_a_larger_one_is_not_sent(api, model, doors):
    api.post(
        "/models",
        {"name": "vectors", "provider": "local", "model": "e", "kind": "embedding", "price": {"input": 1}},
    )
    vector = base64.b64encode(b"\x00\x00\x80\x3e" * 1600).decode()
    model.will(
        Answer(
            {
                "data": [{"index": index, "embedding": vector} for index in range(2048)],
                "usage": {"prompt_tokens": 9},
            }
        )
    )

    full = doors.post("embeddings", model="vectors", input=["a"] * 2048, encoding_format="base64")

    assert (len(full.content) > 2**24, full.json()["data"][-1]["embedding"]) == (True, vector)
    assert run_of(api, full)["status"] == "succeeded"
    assert error_of(doors.post("embeddings", model="vectors", input=["a"] * 2049)) == (413, "TOO_LARGE")
    use(api, model, "gemini")
    model.will(Gemini.embeds(*[[0.5]] * 100))
    assert [
        doors.post("embeddings", model="vectors", input=["a"] * size).status_code for size in (100, 101)
    ] == [200, 413]
    assert len(model.received) == 2


def test_a_large_batch_of_floats_arrives_exactly_and_so_does_its_repeat(api, model, doors):
    api.post("/models", {"name": "vectors", "provider": "local", "model": "e", "kind": "embedding"})
    data = [
        {"object": "embedding", "index": index, "embedding": [0.1, index / 3] * 1000} for index in range(300)
    ]
    model.will(Answer({"data": data}))

    answers = [
        doors.post("embeddings", {"Idempotency-Key": "k"}, model="vectors", input=["a"] * 300) for _ in "ab"
    ]

    assert ([one.json()["data"] == data for one in answers], len(model.received)) == ([True, True], 1)
