"""Replaying a run against the draft, or against another model."""

import pytest

from tests.support import coding, dialects
from tests.support.api import text_of
from tests.support.doors import run_of
from tests.support.openai import calls, says
from tests.support.providers import Provider, Turn

OTHER = {"name": "other", "provider": "local", "model": "other-1", "price": {"input": 2, "output": 20}}


@pytest.fixture
def source(api, model):
    """A run that made a refund."""
    api.post("/models", OTHER)
    model.will(calls(("refund", {"order": "7"})), says("Refunded."))
    return api.run("Refund 7")


@pytest.mark.parametrize(
    ("change", "sent"),
    [
        ({"version": "draft"}, ("fast-1", "Be kind.")),
        ({"model": "other"}, ("other-1", "Be brief.")),
        ({"version": "draft", "model": "other"}, ("other-1", "Be kind.")),
    ],
)
def test_the_draft_or_another_model_is_really_asked_and_no_write_is_sent(
    api, model, shop, source, change, sent
):
    api.patch("/agents/support", {"instructions": "Be kind."})
    model.will(calls(("refund", {"order": "7"}), ("refund", {"order": "8"})), says("Both."))

    run = api.steer(source, "replay", mode="rehearsal", **change)

    asked = model.received[-1].json
    assert (asked["model"], asked["messages"][0]["content"]) == sent
    assert (run["output"], run["sandbox"], len(shop.received)) == ("Both.", True, 1)
    assert api.get(f"/runs/{run['id']}/compare")["first_difference"] == "turn-1/model"
    assert api.get("/agents/support")["version"] == 1


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ({"mode": "live", "version": "draft"}, "sends no write"),
        ({"mode": "live", "model": "other"}, "only in a rehearsal"),
        ({"mode": "recorded", "model": "other"}, "only in a rehearsal"),
        ({"mode": "rehearsal", "model": "nope"}, "nope"),
        ({"mode": "rehearsal", "version": "next"}, "or draft"),
    ],
)
def test_what_cannot_be_tried_is_refused(api, shop, source, body, problem):
    assert problem in api.refused("POST", f"/runs/{source['id']}/replay", body)["message"]
    assert (len(api.all("/runs")), len(shop.received)) == (1, 1)


def test_a_live_replay_of_a_trial_still_sends_no_write(api, model, shop, source):
    trial = api.steer(source, "replay", mode="rehearsal", model="other")
    model.will(calls(("refund", {"order": "9"})))

    assert (api.steer(trial, "replay", mode="live")["sandbox"], len(shop.received)) == (True, 1)


def test_one_who_may_only_run_an_agent_tries_neither(workspace, api, source):
    user = workspace.member("user")
    api.post("/grants", {"agent": "support", "member": user.email, "permission": "run"})
    run = user.run()

    for change in ({"version": "draft"}, {"model": "other"}):
        api.patch("/agents/support", {"instructions": "Not published."})
        assert (
            user.refused("POST", f"/runs/{run['id']}/replay", {"mode": "rehearsal", **change})["status"]
            == 403
        )
    assert "other" not in text_of(user.pages.get(f"/console/runs/{run['id']}/replay/"), "form.card").split()


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ({"rules": [{"name": "never", "models": ["other"], "action": "deny"}]}, "POLICY_DENIED"),
        ({"budgets": [{"name": "tiny", "amount": "0.000001"}]}, "BUDGET_EXCEEDED"),
    ],
)
def test_gates_and_budgets_apply_to_the_other_model(api, model, source, policy, code):
    direct = api.ask("fast", messages=[{"role": "user", "content": "Hi"}])
    api.apply(**policy)

    runs = [api.steer(one, "replay", mode="rehearsal", model="other") for one in (source, direct)]

    assert ([run["error"]["code"] for run in runs], len(model.received)) == ([code] * 2, 3)


@pytest.mark.parametrize(
    ("protocol", "kind", "other"),
    [
        (coding.Chat, "deepseek", "anthropic"),
        (coding.Messages, "anthropic", "openai"),
        (coding.Messages, "anthropic", "anthropic"),
        (coding.Responses, "openai", "gemini"),
        (coding.Responses, "openai", "openai"),
    ],
)
def test_an_outside_call_is_replayed_to_another_provider_and_compared(
    api, model, doors, protocol, kind, other
):
    dialects.use_current(api, model, kind)
    model.will(Turn("Reading.", ("tool_1", {"path": "a.py"})))
    talk = protocol(1, result_length=40)
    talk.go_on(doors.http.post(talk.path, json=talk.request("fast")).raise_for_status().json())
    source = run_of(api, doors.http.post(talk.path, json={**talk.request("fast"), "stream": True}))
    with Provider() as spare:
        dialects.add_fallback(api, spare, other)
        path, before = f"/console/runs/{source['id']}/replay/", len(model.received)

        where = api.pages.post(path, mode="rehearsal", model="spare").headers["Location"]

        run = api.ended({"id": where.split("/")[3]})
        assert (run["status"], spare.refusals, len(model.received)) == ("succeeded", [], before)
        assert b"ticket 1" in spare.received[0].body
    page = api.pages.get(where)
    assert [text_of(page, f".sides > :nth-child({side}) .prose") for side in (1, 2)] == ["Done.", "Spare."]


def test_a_workflows_llm_nodes_take_the_other_model_and_a_tool_call_has_none(api, model, source):
    api.define({"write": {"type": "llm", "model": "fast", "prompt": "Write."}})
    body = {"mode": "rehearsal", "model": "other"}

    api.steer(api.flow(), "replay", **body)

    assert [one.json["model"] for one in model.received[-2:]] == ["fast-1", "other-1"]
    called = api.invoke("lookup", {"order": "7"}).json()
    assert "no model to replace" in api.refused("POST", f"/runs/{called['run_id']}/replay", body)["message"]


def test_a_trial_with_another_model_is_not_called_a_draft(api, source):
    first = api.steer(source, "replay", mode="rehearsal", model="other")
    again = api.steer(first, "replay", mode="rehearsal", model="fast")
    api.patch("/agents/support", {"instructions": "Be kind."})
    drafted = api.steer(source, "replay", mode="rehearsal", model="other", version="draft")

    for run, label in (
        (first, "1, with the model other"),
        (again, "1, with the model fast"),
        (drafted, "a draft, with the model other"),
    ):
        assert label in text_of(api.pages.get(f"/console/runs/{run['id']}/"), ".figures")
    for page in ("compare", "replay"):
        assert "version 1 with the model other" in api.pages.get(f"/console/runs/{first['id']}/{page}/").text
    assert api.failed_evidence(first) == api.failed_evidence(source)


def test_the_page_checks_another_input_against_the_draft_that_it_is_for(api, model):
    def needing(name):
        return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}

    api.define({"write": {"type": "llm", "model": "fast", "prompt": "Write."}}, input_schema=needing("old"))
    path = f"/console/runs/{api.flow({'old': 'x'})['id']}/replay/"
    api.patch("/workflows/flow", {"input_schema": needing("new")})

    pages = [
        api.pages.post(path, mode="rehearsal", version="draft", input=f'{{"{name}": "y"}}')
        for name in ("new", "old")
    ]

    assert [page.status_code for page in pages] == [302, 200]
