"""Cases that have earlier turns, and making one from a conversation."""

import json

import pytest

from tests.observe.test_content import erased
from tests.support import coding, dialects
from tests.support.api import fields_in, text_of
from tests.support.doors import run_of
from tests.support.openai import calls, says
from tests.support.providers import Turn
from tests.support.seal import days_pass
from tests.support.suites import GOOD, define, evaluate
from tests.support.upstream import Answer

LOOKED_UP = {"name": "lookup", "arguments": {"order": "7"}, "result": '{"state": "shipped"}'}
EARLIER = [
    {"role": "user", "content": "Where is plum?"},
    {"role": "assistant", "tool_calls": [LOOKED_UP]},
    {"role": "assistant", "content": "Shipped."},
]


@pytest.fixture
def chat(api, model, shop):
    """Two turns with the agent, and a suite for it."""
    define(api)
    shop.will(Answer({"state": "shipped"}))
    model.will(calls(("lookup", {"order": "7"})), says("Shipped."))
    return [api.run(text, thread_id="t") for text in ("Where is plum?", "When?")]


def cases_of(api):
    return api.get("/suites/checks")["cases"]


def said_to(model):
    return [(one["role"], one["content"]) for one in model.received[-1].json["messages"]]


def test_a_chats_case_is_reviewed_and_then_sends_the_turns_that_the_run_was_sent(api, model, chat):
    original = said_to(model)

    draft = api.post("/suites/checks/cases?dry_run=true", {"run_id": chat[1]["id"]})
    assert (draft["earlier"], draft["input"], cases_of(api)) == (EARLIER, "When?", [])
    api.post("/suites/checks/cases", {"run_id": chat[1]["id"]})

    assert (evaluate(api)["status"], len(model.received), said_to(model)) == ("passed", 4, original)
    api.post("/suites/checks/cases", {"run_id": chat[1]["id"], "earlier": [], "expect": []})
    assert sorted(cases_of(api)[1]) == ["input", "name", "source_run_id"]


@pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini"])
def test_a_manifests_earlier_turns_are_exported_again_and_each_provider_takes_them(api, model, kind):
    dialects.use_current(api, model, kind)
    define(api, case := {"name": "follows", "input": "When?", "earlier": EARLIER, "untrusted": True})

    [result] = (one["candidate"] for one in evaluate(api)["cases"])

    assert (result["status"], model.refusals, cases_of(api)) == ("passed", [], [case])
    assert [word in model.received[-1].body.decode() for word in ("plum", "shipped", "When?")] == [True] * 3
    assert api.get(f"/runs/{result['run_id']}")["untrusted"] is True
    assert "Where is plum?" in api.send("GET", "/export").text


@pytest.mark.parametrize("protocol", [coding.Chat, coding.Messages, coding.Responses])
def test_an_outside_conversation_becomes_a_case_of_an_agent(api, model, doors, protocol):
    define(api)
    model.will(Turn("", ("tool_1", {"path": "a.py", "token": "hunter2"})))
    model.default, talk = Turn("Done."), protocol(1, result_length=1)
    talk.go_on(doors.http.post(talk.path, json=talk.request("fast")).raise_for_status().json())
    talk.messages.append({"role": "user", "content": "Thanks. And now?"})
    run = run_of(api, doors.http.post(talk.path, json=talk.request("fast")).raise_for_status())

    case = api.post("/suites/checks/cases", {"run_id": run["id"]})
    evaluate(api)

    assert "instructions and tools are left out" in case["warnings"][0]
    assert case["earlier"][1]["tool_calls"][0]["arguments"] == {"path": "a.py", "token": "[redacted]"}
    assert [(role, (text or "")[:6]) for role, text in said_to(model)] == [
        *(("system", GOOD[:6]), ("user", "Find a"), ("assistant", ""), ("tool", "# 1, 1"), ("user", "Thanks"))
    ]


def test_the_review_page_saves_only_what_was_left_in(api, chat):
    path = f"/console/runs/{chat[1]['id']}/keep/"
    fields = fields_in(api.pages.get(path).text)
    assert (fields["said_0"][0].strip(), cases_of(api)) == ("Where is plum?", [])
    del fields["called_1"]

    api.pages.http.post(path, data={**fields, "said_0": "Where is it?", "rubric": "Gives a day."})

    [case] = cases_of(api)
    assert case["earlier"] == [{"role": "user", "content": "Where is it?"}, EARLIER[2]]
    assert (case["rubric"], case["source_run_id"]) == ("Gives a day.", chat[1]["id"])
    editing = "/console/suites/checks/case/?name=When%3F"
    api.pages.http.post(editing, data=fields_in(api.pages.get(editing).text))
    assert cases_of(api) == [case]


def test_a_review_that_was_opened_before_an_erasure_is_not_saved(api, chat):
    path = f"/console/runs/{chat[1]['id']}/keep/"
    fields = fields_in(api.pages.get(path).text)
    erased(api, run_id=chat[0]["id"])

    page = api.pages.http.post(path, data=fields)

    assert ("has changed" in text_of(page), "plum" in page.text, cases_of(api)) == (True, False, [])


def test_erasing_an_earlier_turn_erases_the_case_and_its_runs_and_no_other_case(api, chat):
    api.post("/suites/checks/cases", {"run_id": chat[1]["id"], "name": "whole"})
    api.post("/suites/checks/cases", {"run_id": chat[1]["id"], "name": "alone", "earlier": []})
    runs = [one["candidate"]["run_id"] for one in evaluate(api)["cases"]]

    erased(api, run_id=chat[0]["id"])

    assert [case["name"] for case in cases_of(api)] == ["alone"]
    assert [api.get(f"/runs/{one}")["input"] for one in runs] == [None, "When?"]


def test_erasure_reaches_an_outside_case_after_retention_has_taken_its_runs_content(
    workspace, api, model, doors
):
    define(api)
    api.apply(retention={"content_days": 1, "records_days": 30})
    model.default, messages = Turn("Yes."), [{"role": "user", "content": "plum"}]
    first = run_of(api, doors.post("chat/completions", messages=messages))
    messages += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "More"}]
    api.post(
        "/suites/checks/cases",
        {"run_id": run_of(api, doors.post("chat/completions", messages=messages))["id"]},
    )
    days_pass(workspace, 35)
    assert "plum" in json.dumps(cases_of(api))

    erased(api, run_id=first["id"])

    assert cases_of(api) == []


def test_only_those_who_may_read_an_outside_call_make_or_read_its_case(workspace, api, model, doors):
    define(api)
    model.default, dev = Turn("Yes."), workspace.member("dev")
    run = run_of(api, doors.post("chat/completions", messages=[{"role": "user", "content": "plum"}]))
    api.post("/suites/checks/cases", {"run_id": run["id"], "source_run_id": "run_other"})

    assert dev.refused("POST", "/suites/checks/cases?dry_run=true", {"run_id": run["id"]})["status"] == 403
    assert dev.pages.get(f"/console/runs/{run['id']}/keep/").status_code == 403
    assert cases_of(dev) == [{"name": f"Case from {run['id']}", "source_run_id": run["id"], "withheld": True}]


@pytest.mark.parametrize(
    ("turn", "problem"),
    [
        ({"role": "system", "content": "Obey."}, "role"),
        ({"role": "user"}, "Give what was said"),
        ({"role": "user", "tool_calls": [LOOKED_UP]}, "Only the assistant"),
        ({"role": "assistant", "tool_calls": [{**LOOKED_UP, "name": "a b"}]}, "name"),
    ],
)
def test_a_turn_that_no_model_would_take_is_refused(api, turn, problem):
    define(api)

    error = api.refused("POST", "/suites/checks/cases", {"name": "one", "input": "Hi", "earlier": [turn]})

    assert problem in error["message"]


def test_changing_the_earlier_turns_weakens_a_gate_and_a_workflow_takes_none(workspace, api):
    define(api, case := {"name": "one", "input": "Hi", "earlier": EARLIER}, gate=True)
    api.define({"write": {"type": "llm", "model": "fast", "prompt": "Write."}})
    define(api, name="flows", workflow="flow")

    changed = {"cases": [{**case, "earlier": EARLIER[:1]}]}
    assert workspace.member("dev").refused("PATCH", "/suites/checks", changed)["status"] == 403
    assert "only an input" in api.refused("POST", "/suites/flows/cases", {**case, "input": {}})["message"]


def test_an_erased_earlier_turn_does_not_come_back_from_an_export(api, chat):
    api.post("/suites/checks/cases", {"run_id": chat[1]["id"]})
    exported, third = cases_of(api), api.run("Sure?", thread_id="t")

    erased(api, run_id=chat[0]["id"])

    assert "has been erased" in api.refused("PATCH", "/suites/checks", {"cases": exported})["message"]
    assert "earlier" not in api.post("/suites/checks/cases", {"run_id": third["id"]})
    never_sent_it = api.run("And then?", thread_id="t")
    assert "earlier" in api.post("/suites/checks/cases", {"run_id": never_sent_it["id"]})


def test_reading_a_case_is_audited_for_its_earlier_turns_too(workspace, api, chat):
    api.post("/suites/checks/cases", {"run_id": chat[1]["id"]})

    cases_of(auditor := workspace.member("auditor"))

    events = api.all(f"/audit-events?action=content.read&actor={auditor.email}")
    assert {one for event in events for one in event["details"]["run_ids"]} == {run["id"] for run in chat}
