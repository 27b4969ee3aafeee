"""What needs a review, and who can be the second person for a review or an approval."""

from importlib import import_module

import pytest
from django.apps import apps

from apps.evals.models import DraftAuthor
from apps.tenancy.models import ApiKey
from tests.support.api import Api
from tests.support.graphs import approval, child, condition, graph, lookup, orders, refund, value
from tests.support.network import eventually

KEY = {"name": "ci", "scopes": ["write"], "expires_in_days": 1, "service_account": "robot"}
UNGUARDED = graph({"pay": refund()})


@pytest.fixture
def api(workspace):
    """The workflow `flow` asks before it pays, and reviews are required."""
    owner = workspace.owner
    owner.define({"ask": approval(allow_self_approval=False), "pay": refund()}, "ask>pay")
    owner.post("/service-accounts", {"name": "robot", "role": "dev"})
    owner.ok("PUT", "/release-policy", {"require_review": True})
    return owner


def release_by(publisher):
    return f"/releases/{publisher.post('/workflows/flow/publish')['release_id']}"


def test_taking_away_an_approval_in_front_of_a_write_waits_for_a_review(workspace, api, shop):
    [change] = workspace.member("dev").define({"pay": refund()})["changes"]

    path, lost = f"/releases/{change['release_id']}", "pay (tool:http:refund) gets past the approval ask"
    assert api.get(path)["access"]["unguarded_writes"]["added"] == [lost]
    assert lost in api.pages.get(f"/console{path}/").text
    assert (api.flow()["status"], orders(shop)) == ("waiting_approval", [])
    assert api.post(f"{path}/approve")["status"] == "published"


def test_a_guard_counts_in_front_of_a_callees_write_but_not_in_front_of_a_read(api):
    api.ok("PUT", "/release-policy", {"require_review": False})
    api.define({"look": lookup()}, name="reader")
    callers = {name: {"call": child(name), "one": value()} for name in ("reader", "flow")}
    for name, nodes in callers.items():
        api.define({**nodes, "open": condition("input.open")}, "open-true>call", name=f"to-{name}")
    api.ok("PUT", "/release-policy", {"require_review": True})

    changes = [api.define(nodes, name=f"to-{name}")["changes"][0] for name, nodes in callers.items()]

    assert [change["publish_status"] for change in changes] == ["published", "awaiting_review"]


def test_nobody_who_edited_the_draft_reviews_it_or_is_asked_to(workspace, api, mailbox):
    admin, dev = workspace.member("admin"), workspace.member("dev")
    admin.patch("/workflows/flow", UNGUARDED)
    dev.patch("/workflows/flow", {"description": "Faster."})
    for restricted in (True, False):
        api.patch("/workflows/flow", {"restricted": restricted})

    path = release_by(dev)

    assert "You edited this draft" in admin.refused("POST", f"{path}/approve")["message"]
    assert "needs a review" in eventually(lambda: mailbox.subjects_for(api))[0]
    assert mailbox.subjects_for(admin) == []
    published = api.get("/export")["workflows"][0]
    dev.ok("PUT", "/workflows/flow", published)
    dev.patch("/workflows/flow", {"description": "Again."})
    assert admin.refused("POST", f"{path}/approve")["status"] == 403
    assert api.post(f"{path}/approve")["status"] == "published"


def test_an_earlier_versions_editor_may_review_the_next(workspace, api):
    admin, dev = workspace.member("admin"), workspace.member("dev")
    admin.patch("/workflows/flow", {"description": "Asks first."})
    assert admin.post("/workflows/flow/publish")["status"] == "published"
    dev.patch("/workflows/flow", UNGUARDED)

    assert admin.post(f"{release_by(dev)}/approve")["status"] == "published"


def test_the_editors_of_a_draft_from_before_they_were_recorded_come_from_the_audit(workspace, api):
    admin = workspace.member("admin")
    admin.patch("/workflows/flow", UNGUARDED)
    with workspace.scope():
        DraftAuthor.objects.all().delete()
        import_module("apps.evals.migrations.0004_authors_of_stored_drafts").fill_from_the_audit(apps, None)

    path = release_by(workspace.member("dev"))

    assert admin.refused("POST", f"{path}/approve")["status"] == 403
    assert api.post(f"{path}/approve")["status"] == "published"


def test_a_keys_maker_can_neither_approve_its_calls_nor_review_its_versions(workspace, api, shop):
    admin = workspace.member("admin")
    api.post("/rules", {"name": "ask", "tools": ["refund"], "action": "require_approval"})
    made = admin.post("/api-keys", KEY)
    robot = Api(api.url, made["key"])

    path = f"/approvals/{robot.invoke('refund', {'order': '7'}).json()['approval_id']}"
    release = f"/releases/{robot.define({'pay': refund()})['changes'][0]['release_id']}"

    assert made["warnings"] == []
    assert "You made the key" in admin.refused("POST", f"{path}/approve")["message"]
    assert "You made the key that started this call" in admin.pages.get(f"/console{path}/").text
    assert "made the key" in admin.refused("POST", f"{release}/approve")["message"]
    assert api.post(f"{path}/approve")["status"] == "approved"
    assert api.post(f"{release}/approve")["status"] == "published"
    api.patch("/rules/ask", {"allow_self_approval": True})
    robot.invoke("refund", {"order": "8"})
    assert admin.decide()["status"] == "approved"


def test_an_older_key_has_no_maker_until_it_is_rotated(workspace, api):
    made = api.post("/api-keys", KEY)
    with workspace.scope():
        ApiKey.objects.update(maker_id="")
    Api(api.url, made["key"]).flow()
    assert api.decide()["status"] == "approved"

    run = Api(api.url, api.post(f"/api-keys/{made['id']}/rotate")["key"]).flow()

    assert api.refused("POST", f"/approvals/{run['waiting_on']['id']}/approve")["status"] == 403


def test_the_maker_is_warned_where_they_were_the_only_second_person(api):
    api.post("/rules", {"name": "large", "action": "require_approval"})
    api.post("/rules", {"name": "lax", "action": "require_approval", "allow_self_approval": True})

    made = api.post("/api-keys", KEY)

    left = ["the rule large with no approver", "the node ask of flow with no approver", "with no reviewer"]
    assert [part in text for part, text in zip(left, made["warnings"], strict=True)] == [True] * 3
    pages = [
        api.pages.post("/admin/tenancy/apikey/add/", **KEY),
        api.pages.post("/console/api-keys/", **KEY),
        api.pages.post(f"/console/api-keys/{made['id']}/rotate/", overlap_seconds=0),
    ]
    assert [left[0] in page.text for page in pages] == [True] * 3
    assert api.post("/api-keys", {**KEY, "scopes": ["read"]})["warnings"] == []
    assert api.post("/api-keys", {**KEY, "service_account": None})["warnings"] == []
