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
