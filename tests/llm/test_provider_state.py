"""A provider's signatures and reasoning go back to it, to no other, and never once they are stale."""

import asyncio
import json

import pytest

from apps.agents.transcript import Transcript
from apps.ledger.outcomes import Outcome
from apps.llm.models import Model
from apps.llm.models import Provider as ProviderRow
from apps.llm.upstream import litellm_loader
from apps.llm.upstream.exchange import ChatExchange
from tests.support import openai
from tests.support.dialects import CURRENT, Anthropic, add_fallback, use, use_current
from tests.support.providers import Provider, Turn
from tests.support.upstream import Answer

LOOKUP = ("lookup", {"order": "7"})
DOWN = Answer(status=503)
TOO_LONG = Answer({"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}, 400)


@pytest.fixture
def other():
    with Provider() as provider:
        yield provider


def thoughts_in(request):
    blocks = (block for message in request.json["messages"] for block in message["content"])
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


@pytest.mark.parametrize(
    "edit", [{"instructions": "Be kind."}, {"tools": ["tool:http:lookup"]}, {"tools": []}]
)
def test_a_claude_thread_goes_on_after_its_agent_is_edited(workspace, api, model, edit):
    use_current(api, model, "anthropic")
    model.will(
        Turn("", LOOKUP, thinking="one"),
        Turn("Yes.", thinking="two"),
        Turn("Yes.", thinking="three"),
        Turn("Yes.", thinking="four"),
    )
    api.run(thread_id="t")
    api.run(thread_id="t")
    workspace.publish(**edit)

    runs = [api.run(thread_id="t") for _ in range(2)]

    assert ([run["status"] for run in runs], model.refusals) == (["succeeded"] * 2, [])
    assert [thoughts_in(sent) for sent in model.received[2:]] == [["one", "two"], [], ["four"]]


def test_a_claude_thread_goes_on_after_its_oldest_turns_are_dropped(workspace, api, model):
    use_current(api, model, "anthropic")
    workspace.publish(context_overflow="drop_oldest")
    for text in "AB":
        api.run(text, thread_id="t")
    model.will(TOO_LONG, Turn("", LOOKUP, thinking="new"))

    runs = [api.run(text, thread_id="t") for text in "CD"]

    assert ([run["status"] for run in runs], model.refusals) == (["succeeded"] * 2, [])
    assert thoughts_in(model.received[4]) == ["new"]


def test_thinking_between_calls_goes_back_in_its_place(api, model):
    use(api, model, "anthropic")
    thoughts = [[{"type": "thinking", "thinking": one, "signature": f"signed {one}"}] for one in "ab"]
    blocks = [
        thoughts[0],
        Anthropic.text("First."),
        Anthropic.tool_use(1, *LOOKUP),
        thoughts[1],
        Anthropic.text("Then."),
        Anthropic.tool_use(2, *LOOKUP),
    ]
    model.will(Anthropic.streams(Anthropic.events(*blocks, reason="tool_use")))

    api.run()

    sent = model.received[1].json["messages"][1]["content"]
    assert [one.get("thinking") or one.get("text") or one["id"] for one in sent] == [
        "a",
        "First.",
        "toolu_1",
        "b",
        "Then.",
        "toolu_2",
    ]


@pytest.mark.parametrize("first", ["openai", "anthropic", "gemini", "deepseek"])
@pytest.mark.parametrize("second", ["openai", "anthropic", "gemini", "deepseek"])
def test_a_run_goes_on_across_a_fallback_and_back_and_no_state_crosses(api, model, other, first, second):
    use_current(api, model, first)
    add_fallback(api, other, second)
    model.will(Turn("", LOOKUP, thinking="of the first"), DOWN)
    other.will(Turn("", LOOKUP, thinking="of the second"))

    assert (api.run()["output"], model.refusals, other.refusals) == ("Done.", [], [])
    assert (b"of the first" in other.received[0].body, b"of the second" in model.received[2].body) == (
        False,
        False,
    )


def test_thinking_with_a_budget_does_not_begin_in_the_middle_of_another_models_turn(
    workspace, api, model, other
):
    use_current(api, model, "deepseek")
    add_fallback(api, other, "anthropic", model="claude-haiku-4-5")
    workspace.publish(reasoning_effort="high")
    model.will(Turn("", LOOKUP), DOWN)

    assert (api.run()["output"], other.refusals) == ("Spare.", [])


def test_fields_that_we_have_never_heard_of_go_back_too(api, model):
    model.new_fields = {"mood"}
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    call = openai.tool_call(*LOOKUP)
    call["choices"][0]["delta"]["tool_calls"][0] |= signed
    pieces = [openai.delta(mood="calm", reasoning=one) for one in ("Look ", "it up.")]
    model.will(openai.streams(*pieces, call, *openai.ending("tool_calls")))

    api.run()

    sent = model.received[1].json["messages"][2]
    assert (sent["mood"], sent["reasoning"], sent["tool_calls"][0]["extra_content"]) == (
        "calm",
        "Look it up.",
        signed["extra_content"],
    )


def test_reasoning_in_tags_goes_back_with_the_calls_that_followed_it(api, model):
    model.will(
        openai.streams(
            openai.delta(content="<think>Hmm.</think>"),
            openai.tool_call(*LOOKUP),
            *openai.ending("tool_calls"),
        )
    )

    api.run()

    assert model.received[1].json["messages"][2]["content"].strip() == "<think>Hmm.</think>"


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_a_thread_goes_on_when_the_provider_no_longer_takes_its_state(api, model, kind):
    use_current(api, model, kind, max_attempts=1)
    api.run(thread_id="t")
    api.patch("/secrets/model-key", {"value": "sk-of-another-account"})

    run = api.run(thread_id="t")

    [step] = api.record(run)["steps"]
    assert (run["output"], run["cost"], len(model.refusals)) == ("Done.", "0.0002", 1)
    assert [attempt["outcome"] for attempt in step["attempts"]] == ["rejected", "succeeded"]


def test_a_bad_request_is_tried_without_its_state_only_once(api, model):
    use_current(api, model, "anthropic")
    api.run(thread_id="t")
    model.default = Answer({"error": {"message": "No."}}, 400)

    assert (api.run(thread_id="t")["error"]["code"], len(model.received)) == ("PROVIDER_ERROR", 3)


def test_state_does_not_go_to_another_model_of_the_same_provider(api, model):
    use_current(api, model, "anthropic")
    api.run(thread_id="t")
    api.patch("/models/fast", {"model": CURRENT["anthropic"].replace("sonnet", "opus")})

    assert (api.run(thread_id="t")["output"], model.refusals) == ("Done.", [])


def test_an_answer_that_format_1_stored_makes_the_request_that_it_made_then_and_its_state_is_not_sent():
    """A step that was recorded then is found by its request, on a resume or a replay."""
    thinking = [{"type": "thinking", "thinking": "Hmm.", "signature": "old"}]
    call = {"id": "a", "name": "lookup", "arguments": "{}", "signature": "old"}
    transcript = Transcript("")
    transcript.begin_run("Hello")
    transcript.add_turn(
        {"text": "", "tool_calls": [call], "reasoning": "Hmm.", "thinking": thinking}, [Outcome("Yes")]
    )

    made = {"id": "a", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    assert transcript.messages[1] == {
        "role": "assistant",
        "content": None,
        "tool_calls": [{**made, "provider_specific_fields": {"thought_signature": "old"}}],
        "reasoning_content": "Hmm.",
        "thinking_blocks": thinking,
    }
    litellm_loader.litellm()
    for kind in ("openai", "anthropic", "gemini", "deepseek"):
        provider = Model(provider=ProviderRow(kind=kind), model=CURRENT[kind]).upstream
        request = {"messages": transcript.messages, "reasoning_effort": "max"}
        exchange = ChatExchange(provider.api_for(request)(provider), request, (), caches_prompt=False)
        body = json.dumps(asyncio.run(exchange.body(5000)))
        assert ("lookup" in body, '"old"' in body, "Hmm." in body) == (True, False, False)
