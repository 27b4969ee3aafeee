import pytest
from django.db import IntegrityError

from apps.ledger.models import SubjectVersion
from tests.support.openai import calls


def test_a_new_agent_is_a_draft_until_it_is_published(api):
    agent = api.post("/agents", {"name": "triage", "model": "fast"})

    assert (agent["version"], agent["has_unpublished_changes"]) == (None, True)
    assert "Publish it first" in api.refused("POST", "/agents/triage/runs", {"input": "Hi"})["message"]
    published = api.post("/agents/triage/publish")
    assert (published["version"], published["status"]) == (1, "published")
    assert api.run(agent="triage")["subject_version_id"] == published["id"]


def test_editing_the_draft_changes_no_run(api, model):
    api.patch("/agents/support", {"instructions": "Be rude."})

    api.run()

    assert model.received[0].json["messages"][0]["content"] == "Be brief."


def test_each_version_keeps_its_own_allowlist(workspace, api, model, shop):
    assert workspace.publish(tools=["lookup"])["spec"]["allowlist"] == ["model:fast", "tool:http:lookup"]

    for version, sent in [(None, 0), (1, 1)]:
        model.will(calls(("refund", {"order": "7"})))
        api.run(version=version)
        assert len(shop.received) == sent


def test_publishing_the_same_draft_again_adds_no_version(api):
    assert api.post("/agents/support/publish")["version"] == 1
    assert len(api.all("/agents/support/versions")) == 1


def test_a_version_cannot_be_saved_over(workspace):
    with workspace.scope(), pytest.raises(IntegrityError):
        SubjectVersion.objects.get().save()


@pytest.mark.parametrize("path", ["/models/fast", "/tools/refund", "/providers/local", "/secrets/shop-token"])
def test_what_is_in_use_cannot_be_deleted(api, path):
    assert "is used by" in api.refused("DELETE", path)["message"]
    assert api.get(path)


def test_deleting_an_agent_keeps_its_runs_and_frees_its_name(api):
    run = api.run()

    api.ok("DELETE", "/agents/support")

    assert api.get(f"/runs/{run['id']}")["evidence"] == run["evidence"]
    assert api.post("/agents", {"name": "support", "model": "fast"})["id"] != run["subject_id"]


def test_a_diff_shows_instructions_capabilities_and_settings(workspace, api):
    workspace.publish(instructions="Be brief.\nNever refund.", tools=["lookup"], temperature=0.5)

    diff = api.get("/agents/support/diff?from=1&to=2")

    assert diff == {
        "from": 1,
        "to": 2,
        "instructions": "@@ -1 +1,2 @@\n Be brief.\n+Never refund.",
        "capabilities": {"added": [], "removed": ["tool:http:refund"]},
        "settings": [{"field": "temperature", "from": None, "to": 0.5}],
    }
    assert api.get("/agents/support/diff") == diff


def test_the_draft_can_be_compared_before_it_is_published(api):
    assert api.get("/agents/support/diff?to=draft")["instructions"] == ""

    api.patch("/agents/support", {"agents": ["support"]})

    assert api.get("/agents/support/diff?to=draft")["capabilities"]["added"] == ["agent:support"]


@pytest.mark.parametrize(("query", "status"), [("from=x", 400), ("to=0", 400), ("to=9", 404)])
def test_a_diff_of_a_version_that_is_not_there_says_so(api, query, status):
    assert api.refused("GET", f"/agents/support/diff?{query}")["status"] == status


def test_rolling_back_changes_what_runs_and_loses_nothing(workspace, api, model):
    workspace.publish(instructions="Be rude.")

    assert api.post("/agents/support/rollback", {"version": 1})["version"] == api.run()["version"] == 1

    assert model.received[0].json["messages"][0]["content"] == "Be brief."
    assert [version["is_published"] for version in api.all("/agents/support/versions")] == [False, True]
    assert api.get("/agents/support")["instructions"] == "Be rude."
    assert api.all("/audit-events?action=agent.rolled_back")[0]["details"] == {"from": 2, "to": 1}
    assert workspace.publish(instructions="Be kind.")["version"] == 3


def test_a_version_whose_tool_is_gone_cannot_be_rolled_back_to(workspace, api):
    workspace.publish(tools=[])
    api.ok("DELETE", "/tools/refund")

    assert "tool:http:refund" in api.refused("POST", "/agents/support/rollback", {"version": 1})["message"]
    assert api.get("/agents/support")["version"] == 2
