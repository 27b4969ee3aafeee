"""Content safety with an owner's own patterns and word lists."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.policy.safety import SAFETY, screens_for
from apps.ports.streaming.redactor import StreamRedactor
from tests.policy.test_safety import classifier, found  # noqa: F401
from tests.support.api import fields_in
from tests.support.doors import Doors
from tests.support.openai import says
from tests.support.outside_agents import PROTOCOLS
from tests.support.providers import Turn
from tests.support.upstream import Answer

STAFF = {"name": "staff-id", "pattern": r"EMP-\d{6}", "outbound": "redact", "inbound": "redact"}
WORDS = ["Falcon", "Falcon Heavy", "C++", "Müller, Inc.", "猎鹰"]
SECRET = {"name": "codename", "words": WORDS, "outbound": "redact", "inbound": "redact"}


def screen_of(*patterns):
    entries = [{"pattern": "", "words": [], **one} for one in patterns]
    return screens_for({**SAFETY.defaults(), "patterns": entries})["inbound"]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("é EMP-123456, é EMP-654321\ud800", "é #, é #\ud800"),
        ("EMP-12345", "EMP-12345"),
        ("falcon FALCON,Falcon", "# #,#"),
        ("Falcons and Gyrfalcon and éfalcon", "Falcons and Gyrfalcon and éfalcon"),
        ("Falcon\n heavy, Falcon Heavyweight", "#, # Heavyweight"),
        ("in C++ at MÜLLER, INC. now", "in # at # now"),
        ("项目猎鹰和Falcon号", "项目#和#号"),
        ("Falcon을", "#을"),
    ],
    ids=ascii,
)
def test_a_pattern_and_whole_words_are_found(text, left):
    screened = screen_of(STAFF, SECRET).apply(text).value

    assert screened.replace("[redacted staff-id]", "#").replace("[redacted codename]", "#") == left


PIECES = ["Falcon", " Heavy", "EMP-", "123456", " ", "BEGIN ", "and so on " * 9, " END", "猎", "鹰"]


@given(
    st.lists(st.sampled_from(PIECES), max_size=25), st.sampled_from([".*?", ".{0,100}?"]), st.integers(1, 40)
)
def test_a_stream_is_redacted_like_the_whole_text_however_long_a_match_is(pieces, between, size):
    screen = screen_of(STAFF, SECRET, {**STAFF, "name": "block", "pattern": f"BEGIN{between}END"})
    text, redactor = "".join(pieces), StreamRedactor(screen)

    streamed = (
        "".join(redactor.feed(text[at : at + size]) for at in range(0, len(text), size)) + redactor.rest()
    )

    assert streamed == screen.apply(text).value


def test_they_apply_to_tools_in_each_direction_and_to_a_backtest(api, shop):
    api.apply(safety={"patterns": [{**STAFF, "inbound": "observe"}, {**SECRET, "outbound": "block"}]})
    shop.default = Answer({"by": "EMP-000001 of Falcon"})

    reply = api.invoke("refund", {"order": "7", "note": "For EMP-123456, ann@example.com"}).json()

    assert shop.received[0].json["note"] == "For [redacted staff-id], ann@example.com"
    assert reply["result"] == {"by": "EMP-000001 of [redacted codename]"}
    assert ("call", "inbound", "staff-id", "observe") in found(api.record(reply)["run"])
    assert "flagged for codename" in api.invoke("refund", {"order": "falcon"}).json()["message"]
    rule = {
        "name": "no",
        "tools": ["refund"],
        "when": "args.?note.orValue('').contains('EMP')",
        "action": "deny",
    }
    report = api.post("/policy/backtest", {"rules": [rule]})
    assert (report["checked"], report["would_deny"]) == (1, 0)


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_protocols_own_words_are_left_alone(api, model, protocol, streams):
    words = [
        "user",
        "assistant",
        "content",
        "text",
        "function",
        "message",
        "lookup",
        "stop",
        "chat",
        "Falcon",
    ]
    api.apply(safety={"patterns": [{**SECRET, "words": words}, {**STAFF, "pattern": r"\b\d{1,10}\b"}]})
    model.will(Turn("Falcon is a text."))

    with Doors(api.with_key("run")) as doors:
        heard = protocol(doors, streams=streams).say("What is Falcon?")

    assert (heard.text, model.refusals) == ("[redacted codename] is a [redacted codename].", [])
    assert model.received[0].json["messages"] == [{"role": "user", "content": "What is [redacted codename]?"}]


def test_a_requests_settings_and_ids_are_left_alone_and_its_texts_are_not(api, model):
    token = {**STAFF, "pattern": "[a-z0-9]{20,64}", "outbound": "block"}
    api.apply(safety={"patterns": [{**SECRET, "words": ["auto", "medium", "Falcon"]}, token]})
    model.default = Turn("Yes.")
    tools = [{"type": "function", "name": "look", "description": "Falcon", "parameters": {"type": "object"}}]
    settings = {"tools": tools, "tool_choice": "auto", "reasoning": {"effort": "medium"}}

    with Doors(api.with_key("run")) as doors:
        first = doors.post("responses", input="Falcon", instructions="Falcon", **settings).raise_for_status()
        more = {"previous_response_id": first.json()["id"], "metadata": {"project": "Falcon"}}
        doors.post("responses", input="More", **more).raise_for_status()

    assert [model.received[0].json[name] for name in ("tool_choice", "reasoning_effort")] == [
        "auto",
        "medium",
    ]
    assert [one for one in model.received if b"Falcon" in one.body] == []


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_arguments_name_is_left_alone_and_its_value_is_not(api, model, protocol, streams):
    api.apply(safety={"patterns": [{**SECRET, "words": ["order"]}]})
    model.will(Turn("", ("refund", {"order": "order"})))

    with Doors(api.with_key("run")) as doors:
        assert protocol(doors, streams=streams).say("Go").calls == [
            ("refund", {"order": "[redacted codename]"})
        ]


def test_a_tools_argument_keeps_its_name_and_its_results_keys_do_not(api, shop):
    api.apply(safety={"patterns": [{**SECRET, "words": ["order"]}]})
    shop.default = Answer({"order": 7})

    assert api.invoke("lookup", {"order": "7"}).json()["result"] == {"[redacted codename]": 7}


def test_a_changed_list_applies_to_a_conversations_earlier_turns(api, model):
    model.default = says("Yes.")
    for words in (["Osprey"], ["Falcon"]):
        api.apply(safety={"patterns": [{**SECRET, "words": words}]})
        api.run("Falcon", thread_id="chat")

    assert b"Falcon" in model.received[0].body
    assert b"Falcon" not in model.received[1].body


@pytest.mark.parametrize(
    ("entries", "hint"),
    [
        ([{"name": "a", "pattern": "(?<=a)b"}], "no lookarounds"),
        ([{"name": "a", "pattern": "("}], "not a valid pattern"),
        ([{"name": "a", "pattern": "a*"}], "even an empty text"),
        ([{"name": "a", "pattern": r"\pL{100}"}], "too large"),
        ([{"name": "a"}], "either a pattern or words"),
        ([{"name": "a", "pattern": "a", "words": ["a"]}], "either a pattern or words"),
        ([{"name": "a", "words": [" "]}], "blank"),
        ([{"name": "a", "words": ["a" * 65]}], "64"),
        ([{"name": "email", "words": ["a"]}], "another name"),
        ([{"name": "a", "words": [f"{number:064}" for number in range(313)]}], "Split it"),
        ([STAFF, STAFF], "same name"),
    ],
)
def test_a_bad_entry_is_refused(api, entries, hint):
    assert hint in api.refused("PUT", "/safety", {"patterns": entries})["message"]


def test_the_longest_list_of_the_longest_words_works(api, shop):
    words = [f"{number:04}" + " k" * 29 + " é" for number in range(312)]
    api.apply(safety={"patterns": [{**SECRET, "words": words}]})

    api.invoke("refund", {"order": "7", "note": f"{words[-1]}!"})

    assert shop.received[0].json["note"] == "[redacted codename]!"


def test_the_form_keeps_a_list_and_adds_a_pattern(api):
    api.apply(safety={"patterns": [SECRET]})
    fields = fields_in(api.pages.get("/admin/policy/safety/").text)
    fields["patterns-name"][-1], fields["patterns-kind"][-1], fields["patterns-text"][-1] = (
        "id",
        "pattern",
        "a{1,2}",
    )

    assert api.pages.http.post("/admin/policy/safety/", data=fields).status_code == 302

    assert [one["words"] or one["pattern"] for one in api.get("/safety")["patterns"]] == [WORDS, "a{1,2}"]


def test_the_classifier_is_told_who_is_calling(api, classifier):  # noqa: F811
    api.post("/groups", {"name": "finance", "members": [api.email]})

    run = api.with_key("run").run(end_user="customer-1")

    for told in (request.json for request in classifier.received):
        assert told["principal"] == {
            "id": api.user.id,
            "email": api.email,
            "role": "owner",
            "groups": ["finance"],
            "api_key": "test",
        }
        assert [told["run"][name] for name in ("id", "agent", "end_user")] == [
            run["id"],
            "support",
            "customer-1",
        ]
    assert len(classifier.received) == 2
