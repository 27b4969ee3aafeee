"""Which conversation a model call on /v1 joins, with no header."""

import json
from collections import Counter
from pathlib import Path

import pytest

from apps.ledger.models import ToolCall
from tests.support import coding, openai
from tests.support.doors import events_in, run_of

AIRLINE = Path(__file__).parents[3] / "shared" / "data" / "conversations" / "airline.jsonl"
CHAT = "chat/completions"
SESSION = "0b6e7c1a-52d4-4f0e-9a77-3c1d2e4f5a6b"


def said(*texts):
    """The user's and the assistant's messages in turn."""
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


@pytest.fixture
def ask(api, model, doors):
    """Sends the messages, has the model give the answer, and returns the call's conversation."""

    def send(messages, answer="Yes.", *, by=doors, **more):
        model.will(answer if not isinstance(answer, str) else openai.whole(answer))
        return run_of(api, by.post(CHAT, messages=messages, **more))["conversation_id"]

    return send


@pytest.mark.parametrize("protocol", [coding.Chat, coding.Messages, coding.Responses])
def test_an_agents_turns_are_one_conversation_in_each_protocol(api, model, doors, protocol):
    model.default = lambda request: (
        openai.calls(("tool_1", {"path": "a.py"}))
        if request.json.get("stream")
        else openai.whole("", choices=[{"index": 0, "message": coding.chat_answer(1)}])
    )
    conversations = [protocol(number, result_length=100) for number in range(2)]

    for _ in range(3):
        for one in conversations:
            one.go_on(doors.http.post(protocol.path, json=one.request("fast")).raise_for_status().json())

    found = api.all("/conversations")
    assert [(one["model_calls"], one["name"]) for one in found] == [(3, one["id"]) for one in found]
    assert len(found) == 2
    assert len(api.all(f"/runs?mode=model&thread_id={found[0]['name']}")) == 3
    assert api.pages.get(f"/console/conversations/{found[0]['id']}/").text.count("Open the run") == 6


def test_conversations_that_open_with_the_same_words_are_told_apart_by_their_answers(ask):
    first, second = ask(said("Hi"), "Hello."), ask(said("Hi"), "Good day.")

    assert first != second
    assert ask(said("Hi", "Hello.", "More")) == first
    assert ask(said("Hi", " Good  day.\n", "More")) == second
    assert ask(said("Hi", "Words that no model said.", "More")) == second


def test_a_retry_joins_the_call_that_had_no_answer_and_nothing_joins_it_afterwards(ask):
    failed = ask(said("Hi"), openai.Answer({"error": {"message": "No."}}, status=400))

    assert ask(said("Hi")) == failed
    assert ask(said("Hi")) != failed


def test_a_repeated_an_edited_and_a_trimmed_history_stay_in_their_conversation(ask):
    own = ask(said("A"), "1")
    ask(said("A", "1", "B"), "2")
    ask(said("A", "1", "B", "2", "C"), "3")
    ask(said("A"), "Another's first answer.")

    assert ask(said("A", "1", "B", "2", "C"), "3, again") == own
    assert ask(said("A", "1", "B, edited", "2, edited", "C")) == own
    assert ask(said("C", "3", "D")) == own
    assert ask(said("A", "3", "D")) == own
    assert ask([{"role": "system", "content": "New instructions"}, *said("A", "1", "B", "2", "C")]) == own
    assert ask(said("A summary of all that, and then D")) != own


@pytest.mark.parametrize("later", [28, 30, 32, 62, 200])
def test_a_history_that_was_edited_long_ago_joins_the_longest_turn_that_it_extends(ask, later):
    own = ask(said("A"), "1")
    ask(said("A", "1", "B"), "2")
    ask(said("A"), "Another's first answer.")

    assert ask(said("A", "1", "B", "2, edited", *(f"Unseen {at}" for at in range(later - 1)))) == own


def test_an_answer_that_several_conversations_had_joins_none_of_them(ask):
    earlier = {ask(said(question), "OK") for question in "AB"}

    assert ask(said("C", "OK", "D")) not in earlier


def test_shared_instructions_join_nothing(ask):
    instructions = {"role": "system", "content": "Be brief."}

    assert len({ask(messages) for messages in ([instructions], [instructions, *said("A")])}) == 2


def test_two_principals_and_two_end_users_never_join(workspace, ask, doors_for):
    own, later = ask(said("Hi"), "Hello.", user="ann"), said("Hi", "Hello.", "More")

    others = [
        ask(later, user="bob"),
        ask(later),
        ask(later, user="ann", by=doors_for(workspace.member("dev"))),
    ]

    assert len({own, *others}) == 4
    assert ask(later, user="ann") == own


def test_a_name_wins_and_may_be_a_recognised_conversations_id(api, ask):
    own = ask(said("Hi"), "Hello.")

    named = ask(said("Hi", "Hello.", "More"), headers={"X-Soit-Thread": "ticket-7"})

    assert api.get(f"/conversations/{named}")["name"] == "ticket-7"
    assert ask(said("Something else"), headers={"X-Soit-Thread": own}) == own


@pytest.mark.parametrize(
    ("door", "fields"),
    [
        ("messages", {"metadata": {"user_id": json.dumps({"device_id": "d", "session_id": SESSION})}}),
        ("messages", {"metadata": {"user_id": f"user_0a1b_account__session_{SESSION}"}}),
        ("responses", {"prompt_cache_key": SESSION}),
    ],
)
def test_a_coding_clients_id_names_the_conversation_and_is_no_end_user(api, doors, door, fields):
    runs = [run_of(api, doors.post(door, **fields)) for _ in range(2)]

    [found] = api.all("/conversations")
    assert (found["name"], found["runs"], [run["end_user"] for run in runs]) == (SESSION, 2, [None, None])


def test_another_clients_cache_key_or_user_names_no_conversation(api, doors):
    for _ in range(2):
        doors.post("responses", prompt_cache_key="our-system-prompt-v2")
    run = run_of(api, doors.post("messages", metadata={"user_id": "ann"}))

    assert (len(api.all("/conversations")), run["end_user"]) == (3, "ann")


def test_a_stored_response_is_continued_in_its_conversation(api, doors):
    first, other = (doors.post("responses", instructions="Be brief.") for _ in range(2))

    later = doors.post("responses", previous_response_id=first.json()["id"], input="More")

    found = [run_of(api, one)["conversation_id"] for one in (first, other, later)]
    assert found[0] == found[2] != found[1]


def test_a_streamed_answer_is_recognised_and_the_calls_stream_has_all_its_events(api, model, doors, ask):
    model.will(openai.says("Hel", "lo."))
    run = run_of(api, doors.post(CHAT, messages=said("Hi"), stream=True))

    assert ask(said("Hi", "Hello.", "More")) == run["conversation_id"]
    events = [one for one in events_in(api.send("GET", f"/runs/{run['id']}/stream")) if "id" in one]
    assert [(one["id"], one["type"]) for one in events] == list(
        enumerate(["run.running", "step.running", "step.succeeded", "run.succeeded"], 1)
    )


def test_a_call_that_is_tried_again_has_each_attempts_events(api, model, doors, short_pauses):
    model.will(openai.Answer(status=503), openai.whole("Hello."))
    run = run_of(api, doors.post(CHAT))

    events = [one for one in events_in(api.send("GET", f"/runs/{run['id']}/stream")) if "id" in one]
    kinds = [
        "run.running",
        "step.running",
        "step.retrying",
        "step.running",
        "step.succeeded",
        "run.succeeded",
    ]
    assert [(one["id"], one["type"]) for one in events] == list(enumerate(kinds, 1))


@pytest.mark.lengthy
@pytest.mark.skipif(not AIRLINE.exists(), reason="The public conversations are not beside this checkout.")
def test_the_fifty_public_conversations_come_out_as_fifty_with_each_call_once(workspace, api, model, doors):
    recorded = [json.loads(line)["messages"] for line in AIRLINE.read_text().splitlines()]
    for message in (one for messages in recorded for one in messages):
        # OpenAI's SDK has no such field on a tool's result, so the scripted provider refuses it.
        message.pop("name", None)
    turns = [[at for at, one in enumerate(messages) if one["role"] == "assistant"] for messages in recorded]

    # All of them advance together, as they would on a busy day.
    for number in range(max(map(len, turns))):
        for messages, places in zip(recorded, turns, strict=True):
            for at in places[number : number + 1]:
                model.will(openai.whole("", choices=[{"index": 0, "message": messages[at]}]))
                response = doors.post(CHAT, messages=messages[:at])
                assert response.is_success, response.text
                assert response.json()["choices"][0]["message"] == messages[at]

    found = api.all("/conversations")
    assert [one["model_calls"] for one in reversed(found)] == list(map(len, turns))
    made = [sum(len(one.get("tool_calls") or ()) for one in messages) for messages in recorded]
    assert ([one["tool_calls"] for one in reversed(found)], sum(made)) == (made, 282)
    # A result that no later request brings is never reported.
    unheard = sum(
        len(messages[places[-1]].get("tool_calls") or ())
        for messages, places in zip(recorded, turns, strict=True)
    )
    with workspace.scope():
        statuses = Counter(ToolCall.objects.values_list("status", flat=True))
    assert statuses == Counter(succeeded=282 - unheard, unreported=unheard)
