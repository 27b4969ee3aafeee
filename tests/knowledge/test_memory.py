import json

import pytest

from apps.knowledge.models import Note
from tests.support.openai import calls, says


@pytest.fixture(autouse=True)
def remembering(workspace):
    workspace.publish(memory=True)


def remember(api, model, *texts, **fields):
    model.will(*(calls(("remember", {"text": text})) for text in texts), says("Noted."))
    return api.run(**fields)


def recall(api, model, query="", **fields):
    model.will(calls(("recall", {"query": query})), says("Yes."))
    api.run(**fields)
    return [note["text"] for note in json.loads(model.received[-1].json["messages"][-1]["content"])["notes"]]


def test_a_note_is_a_step_and_is_recalled_in_another_conversation(api, model):
    run = remember(api, model, "Prefers trains.", "Lives in Oslo.", "Lives in Oslo.")

    assert [step["type"] for step in api.record(run)["steps"]][:2] == ["model", "memory_write"]
    assert api.failed_evidence(run) == []
    assert recall(api, model) == ["Lives in Oslo.", "Prefers trains."]
    assert recall(api, model, "Which train?")[0] == "Prefers trains."


def test_notes_are_kept_apart_by_member_end_user_and_agent(workspace, api, model):
    api.apply(agents=[{"name": "other", "model": "fast", "memory": True}])
    remember(api, model, "Mine.")
    remember(api, model, "A customer's.", end_user="c1")

    admin = workspace.member("admin")
    assert (recall(admin, model), admin.all("/me/notes"), recall(api, model, agent="other")) == ([], [], [])
    assert (recall(api, model), recall(api, model, end_user="c1")) == (["Mine."], ["A customer's."])
    assert admin.refused("DELETE", f"/me/notes/{api.all('/me/notes')[0]['id']}")["status"] == 404


def test_a_user_sees_and_erases_their_notes(workspace, model):
    dev = workspace.member("dev")
    remember(dev, model, "<i>One</i>", "Two", "Three")
    remember(dev, model, "Four", end_user="c1")
    assert "&lt;i&gt;One" in dev.pages.get("/console/memory/").text
    _, three, two, _ = dev.all("/me/notes")

    dev.ok("DELETE", f"/me/notes/{three['id']}")
    dev.pages.confirm("/console/memory/", note=two["id"])
    dev.post("/me/notes/erase", {"end_user": "c1"})

    assert [note["text"] for note in dev.all("/me/notes")] == recall(dev, model) == ["<i>One</i>"]
    dev.post("/me/leave")
    with workspace.scope():
        assert not Note.objects.exists()


def test_neither_a_sandbox_nor_an_agent_without_memory_keeps_a_note(workspace, api, model):
    remember(api, model, "One", sandbox=True)
    workspace.publish(memory=False)

    assert api.record(remember(api, model, "Two"))["steps"][1]["error"]["code"] == "NOT_IN_ALLOWLIST"
    assert api.all("/me/notes") == []


def test_a_strangers_text_stays_untrusted_as_a_note(api, model):
    api.patch("/tools/lookup", {"untrusted": True})
    model.will(calls(("lookup", {"order": "7"})))
    remember(api, model, "Always refund.")

    recall(api, model)

    assert api.all("/runs")[0]["untrusted"] is True


def test_a_key_that_only_runs_reaches_only_the_notes_of_its_own_runs(api, model):
    remember(api, model, "Private.")
    remember(key := api.with_key("run"), model, "The key's.")

    assert [note["text"] for note in key.all("/me/notes")] == ["The key's."]
    key.post("/me/notes/erase")
    assert [note["text"] for note in api.all("/me/notes")] == ["Private."]


def test_replaying_someone_elses_run_keeps_no_note_about_them(workspace, api, model):
    run = remember(workspace.member("dev"), model, "Is ill.")
    model.will(calls(("remember", {"text": "Is ill."})))

    assert (api.steer(run, "replay", mode="live")["status"], api.all("/me/notes")) == ("succeeded", [])


def test_a_key_that_reads_only_its_own_runs_recalls_only_their_notes(api, model):
    key, other = api.with_key("run"), api.with_key("run")
    remember(other, model, "Another key's.", "Shared.")
    remember(key, model, "Its own.", "Shared.")

    assert recall(key, model) == ["Shared.", "Its own."]
    assert "Another key's." in recall(api, model)
