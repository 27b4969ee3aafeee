"""A provider is sent no id that the caller's own calls did not make."""

from threading import current_thread

import pytest

from apps.gateway.v1 import provider_ids
from tests.support import openai
from tests.support.dialects import Anthropic, use, use_current
from tests.support.doors import HELLO, error_of, events_in
from tests.support.furniture import furnish
from tests.support.providers import Turn
from tests.support.upstream import Answer
from tests.support.workspaces import Workspace

CHAT = "chat/completions"
ROUTES = ("responses", "responses/compact", "responses/input_tokens")
THOUGHT = {"type": "reasoning", "id": "rs_theirs", "summary": []}


@pytest.fixture
def native(api, model):
    api.patch("/providers/local", {"responses_api": True})
    model.default = Answer(openai.response("Done."))


def bare_uses_of(name):
    yield from ({"type": kind, "id": name} for kind in ("item_reference", "reasoning", "web_search_call"))
    yield {"type": "reasoning", "id": name, "summary": []}
    yield {"type": "reasoning", "ID": name, "summary": []}
    yield {"type": "message", "role": "assistant", "id": name}
    yield {"type": "mcp_approval_response", "approval_request_id": name, "approve": True}
    yield {"type": "code_interpreter_call", "code": "1", "container_id": name}


def answers_to(doors, name):
    tries = (doors.post(route, model="fast", input=[item]) for route in ROUTES for item in bare_uses_of(name))
    return set(map(error_of, tries))


def test_an_id_that_another_workspace_made_under_the_same_key_is_not_found(
    server, shop, model, doors, doors_for, native
):
    furnish(other := Workspace(server).owner, shop, model)
    other.patch("/providers/local", {"responses_api": True})
    model.will(Answer(openai.response("Theirs.", before=[THOUGHT])))
    assert doors_for(other).post("responses").is_success

    assert (answers_to(doors, THOUGHT["id"]), len(model.received)) == ({(404, "NOT_FOUND")}, 1)
    assert doors_for(other).post("responses", input=[THOUGHT, *HELLO]).is_success


def test_an_id_that_a_cut_stream_made_is_not_found(api, model, doors, doors_for, native):
    model.will(openai.streams({"type": "response.output_item.done", "output_index": 0, "item": THOUGHT}))
    with doors.stream("responses") as response:
        assert [event["type"] for event in events_in(response)][::2] == [
            "response.output_item.done",
            "response.failed",
        ]

    assert (answers_to(doors_for(api), THOUGHT["id"]), len(model.received)) == ({(404, "NOT_FOUND")}, 1)


@pytest.mark.parametrize("store", [True, False])
def test_whole_items_keep_their_ids_only_for_their_maker(api, model, doors, doors_for, store):
    use_current(api, model, "openai")
    asked = {"store": store, "include": ["reasoning.encrypted_content"], "reasoning": {"effort": "low"}}
    model.will(Turn("Looking.", ("lookup", {"order": "7"})))
    made = doors.post("responses", **asked).json()["output"]
    result = {"type": "function_call_output", "call_id": made[-1]["call_id"], "output": ""}

    own, other = (
        one.post("responses", **asked, input=[*HELLO, *made, result]) for one in (doors, doors_for(api))
    )

    bare = [{name: value for name, value in item.items() if name != "id"} for item in made]
    assert [sent.json["input"][1:-1] for sent in model.received[1:]] == [made, bare]
    assert [(one.status_code, one.headers.get("X-Soit-Ignored")) for one in (own, other)] == [
        (200, None),
        (200, "input.id"),
    ]


def test_earlier_audio_is_open_only_to_its_maker(api, model, doors, doors_for):
    spoken = openai.whole("Hi")
    spoken.body["choices"][0]["message"]["audio"] = {"id": "audio_1", "transcript": "Hi"}
    model.default = spoken
    doors.post(CHAT)
    messages = [*HELLO, {"role": "assistant", "audio": {"id": "audio_1"}}, *HELLO]

    assert error_of(doors_for(api).post(CHAT, messages=messages)) == (404, "NOT_FOUND")
    assert (doors.post(CHAT, messages=messages).status_code, len(model.received)) == (200, 2)


def test_a_hint_that_names_anothers_answer_is_left_out(api, model, doors, doors_for):
    use(api, model, "anthropic")
    model.default = Anthropic.says("Done.")
    doors.post("messages", diagnostics={"previous_message_id": None})
    hint = {"previous_message_id": "msg_1"}

    own, other = (one.post("messages", diagnostics=hint) for one in (doors, doors_for(api)))

    assert [sent.json["diagnostics"] for sent in model.received[1:]] == [hint, {}]
    assert [one.headers.get("X-Soit-Ignored") for one in (own, other)] == [
        None,
        "diagnostics.previous_message_id",
    ]


def test_a_response_cannot_be_named_on_a_route_that_does_not_check_it(model, doors):
    response = doors.post(CHAT, previous_response_id="resp_theirs")

    assert (response.headers["X-Soit-Ignored"], b"resp_theirs" in model.received[0].body) == (
        "previous_response_id",
        False,
    )


@pytest.mark.parametrize("count", [600, 20_000])
def test_many_ids_are_checked_off_the_event_loop(doors, monkeypatch, count):
    threads, remove = [], provider_ids._remove_others
    monkeypatch.setattr(
        provider_ids, "_remove_others", lambda *given: threads.append(current_thread().name) or remove(*given)
    )

    response = doors.post("responses", input=[{"id": f"msg_{number}"} for number in range(count)])

    assert (response.status_code, [name.partition("_")[0] for name in threads]) == (404, ["compute"])
