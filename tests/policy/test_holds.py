import pytest

from apps.policy.models import Hold
from tests.support.network import eventually
from tests.support.openai import calls

ORDER = {"order": "7"}


@pytest.mark.parametrize(
    ("target", "asked", "direct"),
    [
        ({}, 0, 403),
        ({"model": "fast"}, 0, 200),
        ({"agent": "boss"}, 0, 200),
        ({"agent": "support"}, 1, 200),
        ({"tool": "tool:http:refund"}, 2, 403),
    ],
)
def test_a_hold_pauses_runs_at_their_next_call_until_it_is_lifted(
    workspace, api, model, shop, target, asked, direct
):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Refund 7"})), calls(("refund", ORDER)))
    hold = api.post("/holds", {"reason": "Looking into it.", **target})

    run = api.run(agent="boss")

    assert (run["status"], run["waiting_on"]["reason"]) == ("paused", "hold")
    assert (len(model.received), shop.received) == (asked, [])
    assert api.refused("POST", f"/runs/{run['id']}/resume")["code"] == "ON_HOLD"
    assert api.invoke("refund", ORDER, key="k").status_code == direct
    assert api.all("/holds") == [hold] == [api.post("/holds", target)]
    api.ok("DELETE", f"/holds/{hold['id']}")
    assert api.settled(run)["status"] == "succeeded"
    assert api.invoke("refund", ORDER, key="k").is_success
    assert (len(shop.received), api.failed_evidence(run)) == (2, [])


def test_holding_an_agent_stops_a_child_that_is_already_at_work(workspace, api, model, shop):
    workspace.add_boss()
    model.will(
        calls(("support", {"input": "Refund 7"})),
        lambda request: (api.post("/holds", {"agent": "boss"}), calls(("refund", ORDER)))[1],
    )

    assert (api.run(agent="boss")["status"], shop.received) == ("paused", [])


def test_the_clock_releases_a_run_that_a_lift_missed(workspace, api):
    api.post("/holds", {})
    run = api.run()
    assert run["status"] == "paused"

    with workspace.scope():
        api.actor.workspace.raise_revision()
        Hold.objects.all().delete()

    eventually(lambda: api.get(f"/runs/{run['id']}")["ended_at"])
    assert api.settled(run)["output"] == "Done."


@pytest.mark.parametrize(
    "body", [{"tool": "refnd"}, {"tool": "refund", "model": "fast"}, {"tools": "refund"}]
)
def test_a_mistake_does_not_stop_the_whole_workspace(api, body):
    assert (api.refused("POST", "/holds", body)["status"], api.all("/holds")) == (400, [])


def test_the_admin_stops_and_lifts_in_one_click(api):
    api.pages.post("/admin/policy/hold/", tool="refund", reason="<b>Now</b>")
    [hold] = api.all("/holds")
    assert (hold["tool"], "<b>Now" in api.pages.get("/admin/policy/hold/").text) == (
        "tool:http:refund",
        False,
    )

    api.pages.post("/admin/policy/hold/", lift=hold["id"])

    assert [event["action"] for event in api.all("/audit-events")[:2]] == ["hold.lifted", "hold.placed"]


def test_lifting_a_hold_releases_a_run_that_also_awaits_approval(api, model, shop):
    api.post("/rules", {"name": "ask", "tools": ["refund"], "action": "require_approval"})
    hold = api.post("/holds", {"tool": "lookup"})
    model.will(calls(("lookup", ORDER), ("refund", ORDER)))
    run = api.run()

    api.ok("DELETE", f"/holds/{hold['id']}")

    assert (api.settled(run)["status"], len(shop.received)) == ("waiting_approval", 1)
