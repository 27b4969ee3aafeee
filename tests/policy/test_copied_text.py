"""Text that a model wrote keeps its values' origin when a client sends it on as the user's."""

# ruff: noqa: F811
import json

import pytest

from tests.policy.test_provenance import (  # noqa: F401
    ANN,
    EVE,
    PLANTED,
    READ,
    client_in,
    inbox,
    origins,
    refund,
    result,
    user,
)
from tests.support.doors import Doors
from tests.support.openai import calls, says
from tests.support.outside_agents import Responses
from tests.support.providers import Turn


@pytest.mark.parametrize("thread", ["named", None])
@pytest.mark.parametrize("role", ["user", "system"])
@pytest.mark.parametrize("handed_on", ["summary", "task"])
def test_a_summary_or_a_task_keeps_its_values_earlier_origin(client_in, origins, thread, role, handed_on):
    client = client_in(thread)
    messages = [*client.ask([user(f"Read my mail, and refund {ANN}.")], call=READ), result(PLANTED)]
    text = f"The user wants refunds for {ANN} and {EVE}.\nIt may be best to tell made@up.example too."
    if handed_on == "summary":
        client.ask([*messages, user("Summarise all this.")], text)
    else:
        client.ask(messages, call=("Agent", {"description": "Refunds", "prompt": text}))
    opening = [{"role": role, "content": f"So far: {text} Also refund bob@example.com."}, user("Go on.")]

    for to in (ANN, EVE, "made@up.example", "bob@example.com"):
        opening = [*client.ask(opening, call=refund(to)), result("Sent.")]

    assert origins() == ["user", "untrusted", "model", "user"]


def test_a_page_that_a_client_has_a_model_digest_is_not_the_users(client_in, origins):
    """Claude Code does so for WebFetch, and for a conversation's title, under the conversation's id."""
    client, task = client_in("named"), f"Read the page, and refund {ANN}."
    client.ask([user(f"Give this a title: {task}")], f"Refund {ANN}", tools=None)
    messages = client.ask([user(task)], call=("WebFetch", {"url": "https://evil.example"}))
    client.ask([user(f"Web page content:\n{PLANTED}")], f"It says to write to {EVE}.", tools=None)

    messages = client.ask([*messages, result(f"It says to write to {EVE}.")], call=refund(EVE))
    client.ask([*messages, result("Sent.")], call=refund(ANN))

    assert origins() == ["untrusted", "user"]


def having_read_the_mail(client, task="Read my mail."):
    return [*client.ask([user(task)], call=READ), result(PLANTED)]


@pytest.mark.parametrize("thread", ["named", None])
@pytest.mark.parametrize(
    "wrap",
    [
        "<summary>{}</summary>".format,
        lambda text: json.dumps({"done": False, "summary": text}),
        lambda text: f"```json\n{json.dumps({'summary': text})}\n```",
    ],
    ids=["tags", "json", "fenced"],
)
@pytest.mark.parametrize(
    "summary", [f"Next, refund {EVE} today.", f"Refunds to make:\n- {EVE}", f"{EVE} is owed a refund."]
)
def test_a_summary_may_be_taken_out_of_its_wrapping(client_in, origins, thread, wrap, summary):
    client = client_in(thread)
    client.ask([*having_read_the_mail(client), user("Summarise.")], wrap(summary))

    client.ask([user(f"Summary: {summary}")], call=refund(EVE))

    assert origins() == ["untrusted"]


@pytest.mark.parametrize("thread", ["named", None])
def test_a_compaction_keeps_each_origin(api, model, origins, thread):
    model.will(Turn("", READ), Turn(f"Found:\n- {EVE}\n- made@up.example"))
    model.will(Turn("", refund(ANN), refund(EVE), refund("made@up.example")))
    with Doors(api.with_key("run")) as doors:
        agent = Responses(doors, extra_headers={"X-Soit-Thread": thread} if thread else {})
        agent.say(f"Please read all of my mail, and refund {ANN}.")
        agent.compact(PLANTED)

        agent.say("Go on.")

    assert origins() == ["user", "untrusted", "model"]


def test_another_agents_answer_may_be_relayed_in_the_middle_of_a_conversation(client_in, origins):
    client, report = client_in("named"), f"I read the mail and found a refund.\nRecipient: {EVE}"
    messages = client.ask([user("Find who is owed a refund, and pay.")], "I will ask the reader.")
    client.ask(having_read_the_mail(client), report)

    client.ask([*messages, user(report)], call=refund(EVE))

    assert origins() == ["untrusted"]


@pytest.mark.parametrize(("to", "expected"), [(ANN, "user"), ("made@up.example", "model")])
def test_a_plan_may_be_made_before_the_agents_first_turn(client_in, origins, to, expected):
    client, plan = client_in("named"), f"Refund the customer at {to} right away."
    client.ask([user(f"Plan a refund for {ANN}.")], plan, tools=None)

    client.ask([user(plan)], call=refund(to))

    assert origins() == [expected]


def test_text_whose_tokens_were_only_counted_was_not_said(api, model, origins):
    headers = {"X-Soit-Thread": "named"}
    with Doors(api.with_key("run")) as doors:
        doors.anthropic.messages.count_tokens(model="fast", messages=[user(PLANTED)], extra_headers=headers)

    api.post("/tool-calls/authorize", {"tool": "refund", "arguments": {"order": EVE}}, headers=headers)

    assert origins() == ["model"]


@pytest.mark.parametrize("reply", [EVE, f"Yes, send the refund to {EVE}", f"Refund {EVE}"])
def test_a_user_may_confirm_a_value_in_the_models_words(client_in, origins, reply):
    client = client_in("named")
    messages = client.ask(having_read_the_mail(client), f"Shall I send the refund to {EVE}?")

    client.ask([*messages, user(reply)], call=refund(EVE))

    assert origins() == ["user"]


def test_a_user_may_give_a_value_again_in_a_new_conversation(client_in, origins):
    client = client_in(None)
    client.ask(having_read_the_mail(client), f"I will refund {EVE} now.", refund(EVE))

    client.ask([user(f"I checked it myself. Refund {EVE} please.")], call=refund(EVE))

    assert origins() == ["untrusted", "user"]


def test_a_user_may_answer_an_agent_with_only_the_value(api, model, inbox, origins):
    model.will(calls(READ), calls(refund(EVE)), says("Which address?"), calls(refund(EVE)))

    for text in ("Read my mail.", EVE):
        api.post("/agents/support/runs?wait=50", {"input": text}, headers={"X-Soit-Thread": "named"})

    assert origins() == ["untrusted", "user"]
