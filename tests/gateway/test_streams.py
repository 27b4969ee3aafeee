import threading
import time

import pytest

from tests.support import openai
from tests.support.dialects import Anthropic, use
from tests.support.doors import BODIES, events_in, run_of
from tests.support.furniture import MODEL_KEY
from tests.support.network import eventually
from tests.support.upstream import Answer

CHAT = "chat/completions"
#: Each door, with a provider that speaks its protocol and with one that does not.
WAYS = [(door, is_native) for door in BODIES for is_native in (True, False)]


@pytest.fixture(params=WAYS, ids=str)
def way(request, api, model):
    """A door, and what makes its provider's answer out of pieces of text."""
    door, is_native = request.param
    if door == "responses" and is_native:
        api.patch("/providers/local", {"responses_api": True})
        return door, openai.responds
    return door, use(
        api, model, "anthropic" if (door == "messages") == is_native and door != "responses" else "deepseek"
    ).says


def texts_in(events):
    for event in (one for one in events if isinstance(one, dict)):
        delta = event.get("delta") or (event.get("choices") or [{}])[0].get("delta") or {}
        yield delta if isinstance(delta, str) else delta.get("content") or delta.get("text") or ""


def a_hundred_words():
    """The later ones come slowly, and usage never does."""
    pauses = [0] * 5 + [0.2] * 95
    pieces = (time.sleep(pause) or openai.event(openai.delta(content="word ")) for pause in pauses)
    return Answer(pieces, headers=openai.EVENT_STREAM)


@pytest.mark.parametrize("door", BODIES)
def test_text_is_relayed_as_it_arrives_and_the_run_has_ended_before_the_stream_does(api, model, doors, door):
    model.will(openai.says_slowly("First. ", go_on := threading.Event(), "Second."))

    with doors.stream(door) as response:
        texts = texts_in(events_in(response))
        assert next(filter(None, texts)) == "First. "
        go_on.set()
        assert "".join(texts) == "Second."

    run = api.get(f"/runs/{response.headers['X-Soit-Run-Id']}")
    assert (run["status"], run["cost"]) == ("succeeded", "0.0002")


@pytest.mark.parametrize("door", BODIES)
def test_a_client_that_leaves_closes_the_upstream_and_is_charged_an_estimate(api, model, doors, door):
    model.will(a_hundred_words())

    with doors.stream(door) as response:
        texts = filter(None, texts_in(events_in(response)))
        assert len([next(texts) for _ in range(5)]) == 5

    assert model.was_hung_up_on.wait(30)
    run = run_of(api, response)
    [cost] = api.record(run)["costs"]
    assert (run["status"], len(model.received)) == ("canceled", 1)
    assert (float(cost["amount"]) > 0, cost["estimated"], 5 <= cost["quantities"]["output_tokens"] < 100) == (
        True,
        True,
        True,
    )


def test_under_a_budget_a_cut_stream_is_charged_the_output_that_its_time_allowed(api, model, doors):
    api.apply(budgets=[{"name": "all", "amount": 5}])
    model.will(a_hundred_words())
    started = time.monotonic()

    with doors.stream(CHAT) as response:
        events = events_in(response)
        next(events)
        time.sleep(0.4)

    [cost] = api.record(run_of(api, response))["costs"]
    assert 100 <= cost["quantities"]["output_tokens"] <= (time.monotonic() - started) * 250 + 1


def test_a_slow_reader_holds_the_provider_back(api, model, doors):
    padded = openai.event({**openai.delta(content="a "), "padding": " " * 50_000})
    sent = []
    model.will(Answer((sent.append(1) or padded for _ in range(4000)), headers=openai.EVENT_STREAM))

    with doors.stream(CHAT) as response:
        counts = [0]
        eventually(lambda: time.sleep(0.5) or counts.append(len(sent)) or counts[-1] == counts[-2] > 0)
        # The sockets' own buffers hold a few megabytes of the 200.
        assert len(sent) < 800
        events = events_in(response)
        assert all(next(events) for _ in range(len(sent) + 1))


@pytest.mark.parametrize("door", BODIES)
def test_a_fallback_happens_only_before_the_first_byte(api, model, doors, door):
    api.post("/models", {"name": "spare", "provider": "local", "model": "spare-1"})
    api.patch("/models/fast", {"fallbacks": ["spare"], "max_attempts": 2})
    overloaded = openai.streams({"error": {"message": "Overloaded"}})
    model.will(
        Answer(status=503), overloaded, openai.says("Spare."), openai.streams(openai.delta(content="Half "))
    )

    with doors.stream(door) as response:
        assert "".join(texts_in(events_in(response))) == "Spare."
    with doors.stream(door) as cut:
        *events, last = events_in(cut)

    assert ("".join(texts_in(events)), last["error"]["code"]) == ("Half ", "PROVIDER_ERROR")
    assert [request.json["model"] for request in model.received] == ["fast-1", "fast-1", "spare-1", "fast-1"]
    [cost] = api.record(run := run_of(api, cut))["costs"]
    assert (run["status"], cost["estimated"], float(cost["amount"]) > 0) == ("failed", True, True)


def test_each_sdk_raises_when_a_stream_is_cut(model, doors):
    import anthropic
    import openai as sdk

    model.default = openai.streams(openai.delta(content="Half "))
    streams = {
        CHAT: doors.openai.chat.completions,
        "responses": doors.openai.responses,
        "messages": doors.anthropic.messages,
    }

    for door, resource in streams.items():
        with pytest.raises((sdk.APIError, anthropic.APIError), match="before it was complete"):
            list(resource.create(**BODIES[door], stream=True))


def test_secrets_and_findings_are_caught_across_chunks(api, model, doors, way):
    door, says = way

    def heard(*pieces):
        model.will(says(*pieces))
        with doors.stream(door) as response:
            events = list(events_in(response))
        assert MODEL_KEY not in str(events)
        return "".join(texts_in(events)), events

    assert heard("It is ", MODEL_KEY[:6], MODEL_KEY[6:], ", or sk-mo")[0] == "It is [secret], or sk-mo"
    api.apply(safety={"inbound": {"email": "redact", "card": "block"}})
    text, events = heard("Write to ann@exa", "mple.com")
    assert (text, "ann@" in str(events)) == ("Write to [redacted email]", False)
    text, events = heard("Pay with 4111 1111 ", "1111 1111 now.", " word" * 40)
    assert ("4111" in str(events), events[-1]["error"]["code"]) == (False, "CONTENT_BLOCKED")


def test_held_back_arguments_stay_with_their_call_and_logprobs_cannot_spell_a_finding(api, model, doors):
    api.apply(safety={"inbound": {"email": "redact"}})
    spelled = {
        "choices": [{"index": 0, "delta": {"content": "Hi"}, "logprobs": {"content": [{"token": "ann@"}]}}]
    }
    calls = [
        openai.tool_call("mail", {"to": to}, index) for index, to in enumerate(["ann@example.com", "nobody"])
    ]
    model.will(openai.streams(openai.delta(role="assistant"), spelled, *calls, *openai.ending("tool_calls")))

    with doors.openai.chat.completions.stream(**BODIES[CHAT]) as stream:
        [choice] = stream.get_final_completion().choices

    assert [call.function.arguments for call in choice.message.tool_calls] == [
        '{"to": "[redacted email]"}',
        '{"to": "nobody"}',
    ]
    assert (choice.message.content, choice.logprobs) == ("Hi", None)


def test_a_classifier_sees_the_whole_answer_before_the_client_sees_any(api, model, shop, doors):
    api.apply(safety={"classifier": {"url": shop.url, "directions": ["inbound"]}})
    shop.will(Answer({"flagged": True}), Answer({"flagged": False}))

    assert doors.post(CHAT, stream=True).json()["error"]["code"] == "CONTENT_BLOCKED"
    with doors.stream(CHAT) as response:
        assert "".join(texts_in(events_in(response))) == "Done."


def test_a_repeated_key_gets_the_same_stream_from_the_ledger(api, model, doors):
    use(api, model, "anthropic")
    model.default = Anthropic.calls(("lookup", {"order": "7"}), before=[Anthropic.text("Looking.")])
    ways = [
        (
            doors.openai.chat.completions,
            CHAT,
            lambda stream: stream.get_final_completion().choices[0].message,
        ),
        (doors.openai.responses, "responses", lambda stream: stream.get_final_response()),
        (doors.anthropic.messages, "messages", lambda stream: stream.get_final_message()),
    ]

    for resource, door, final in ways:
        answers = []
        for _ in range(2):
            with resource.stream(**BODIES[door], extra_headers={"Idempotency-Key": door}) as stream:
                answers.append(final(stream).model_dump(warnings=False))
        assert (answers[0], "order" in str(answers[1])) == (answers[1], True)

    assert len(model.received) == 3


def test_revoking_the_key_closes_its_stream(api, model, key, doors):
    model.will(a_hundred_words())

    with doors.stream(CHAT) as response:
        next(events := events_in(response))
        api.ok("DELETE", f"/api-keys/{key.key_id}")
        *_, last = events

    assert (last["error"]["code"], model.was_hung_up_on.wait(30)) == ("UNAUTHORIZED", True)


@pytest.mark.parametrize(
    "shape",
    [
        lambda text: {"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "text": text}]},
        lambda text: {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]},
        lambda text: {"tool_calls": [{"index": 0, "id": "a", "function": {"name": "f", "arguments": text}}]},
        lambda text: {"tool_calls": [{"index": 0, "type": "custom", "custom": {"input": text}}]},
    ],
)
def test_a_secret_is_caught_in_whichever_field_a_server_streams(api, model, doors, shape):
    pieces = [MODEL_KEY[:8], MODEL_KEY[8:], " or sk-"]
    model.will(openai.streams(*(openai.delta(**shape(piece)) for piece in pieces), *openai.ending()))

    text = (response := doors.post(CHAT, stream=True)).text

    assert [piece in text for piece in (*pieces[:2], "[secret]", ' or sk-"')] == [False, False, True, True]
    assert MODEL_KEY not in str(run_of(api, response))


def test_all_that_a_server_streams_is_kept_and_paid_for(api, model, doors):
    call = {"index": 0, "id": "a", "type": "custom", "custom": {"name": "sql", "input": "SELECT "}}
    thinks = openai.delta(reasoning="Hmm. " * 800)
    rest = openai.delta(tool_calls=[{"index": 0, "custom": {"input": "1"}}])
    model.will(
        openai.streams(thinks, openai.delta(tool_calls=[call]), rest, *openai.ending()),
        openai.streams(thinks),
    )

    whole, cut = (run_of(api, doors.post(CHAT, stream=True)) for _ in range(2))

    assert whole["output"]["choices"][0]["message"]["tool_calls"] == [
        {"id": "a", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    ]
    assert api.record(cut)["costs"][0]["quantities"]["output_tokens"] == 1000


def test_a_refusal_that_follows_the_opening_event_costs_nothing(api, model, doors):
    api.patch("/providers/local", {"responses_api": True})
    model.will(
        openai.streams(
            {"type": "response.created", "response": {}}, {"type": "error", "code": "context_length_exceeded"}
        )
    )

    run = run_of(api, doors.post("responses", stream=True))

    assert (run["error"]["code"], run["cost"]) == ("CONTEXT_EXCEEDED", "0")
