"""The grant that lets builders read and replay other people's runs."""

import pytest

from tests.support.network import eventually
from tests.support.openai import calls, says


@pytest.fixture
def builder(workspace):
    return workspace.member("dev")


def grant(api, member, permission="debug", **what):
    return api.post("/grants", {**what, "member": member.email, "permission": permission})["id"]


def readable(member):
    return sorted(run["name"] for run in member.all("/runs") if run["content_visible"])


def test_a_builder_reads_and_replays_runs_while_they_have_the_grant(api, builder, model, shop):
    model.will(calls(("refund", {"order": "7"})), says("Refunded."))
    run = api.run("long " * 3000)
    artifact = f"/runs/{run['id']}/artifacts/{api.record(run)['artifacts'][0]['id']}"
    api.invoke("lookup", {"order": "7"})
    assert "a grant to debug support" in builder.refused("GET", artifact)["message"]

    grant_id = grant(api, builder, agent="support")

    assert readable(builder) == ["support"]
    assert builder.get(artifact).startswith("long ")
    assert list(builder.events(run))[-1]["output"] == "Refunded."
    assert builder.refused("POST", f"/runs/{run['id']}/feedback", {"rating": 1})["status"] == 403
    assert builder.with_key("run").all("/runs") == []
    assert builder.steer(run, "replay", mode="recorded")["output"] == "Refunded."
    assert len(shop.received) == 2
    reads = api.all(f"/audit-events?action=content.read&actor={builder.email}&run_id={run['id']}")
    assert {one["details"]["via"] for one in reads} == {"list", "artifact", "stream", "replay"}

    api.ok("DELETE", f"/grants/{grant_id}")

    assert builder.get(f"/runs/{run['id']}")["output"] is None
    assert builder.refused("POST", f"/runs/{run['id']}/replay", {"mode": "recorded"})["status"] == 403


def test_a_groups_grant_on_a_workflow_opens_the_agents_that_it_calls(api, builder):
    api.define({"ask": {"type": "agent", "agent": "support", "input": "Hi"}})
    api.apply(
        groups=[{"name": "team", "members": [builder.email]}],
        grants=[{"workflow": "flow", "group": "team", "permission": "debug"}],
    )
    flow = api.flow()
    api.run()

    assert [run["content_visible"] for run in builder.all("/runs")] == [False, True, True]
    assert builder.steer(flow, "replay", mode="recorded")["status"] == "succeeded"


def test_a_restricted_agent_above_or_below_needs_a_grant_of_its_own(workspace, api, builder, model):
    workspace.add_boss()
    api.post("/suites", {"name": "checks", "agent": "boss"})
    model.will(
        calls(("support", {"input": "Hi"})),
        calls(*(("lookup", {"order": one}) for one in ("confidential", "https://confidential.example.com"))),
    )
    run = api.run(agent="boss")
    api.patch("/agents/support", {"restricted": True})
    grant(api, builder, "run", agent="support")
    of_the_boss = grant(api, builder, agent="boss")

    assert readable(builder) == ["boss"]
    assert "confidential" in api.pages.get(f"/console/runs/{run['id']}/").text
    assert "confidential" not in builder.pages.get(f"/console/runs/{run['id']}/").text
    assert "confidential" not in str(builder.post("/suites/checks/cases", {"run_id": run["id"]}))
    api.post("/suites/checks/cases", {"run_id": run["id"]})
    assert [bool(case.get("withheld")) for case in builder.get("/suites/checks")["cases"]] == [False, True]
    refusal = builder.refused("POST", f"/runs/{run['id']}/replay", {"mode": "recorded"})
    assert "something restricted" in refusal["message"]

    grant(api, builder, agent="support")
    assert readable(builder) == ["boss", "support"]

    api.patch("/agents/boss", {"restricted": True})
    api.ok("DELETE", f"/grants/{of_the_boss}")
    grant(api, builder, "view", agent="boss")
    assert readable(builder) == []


def test_an_approval_does_not_show_a_builder_what_the_calling_run_was_asked(workspace, api, builder, model):
    workspace.add_boss()
    api.apply(rules=[{"name": "ask", "tools": ["refund"], "action": "require_approval"}])
    model.will(calls(("support", {"input": "Hi"})), calls(("refund", {"order": "7"})))
    api.run("confidential", agent="boss")
    grant(api, builder, agent="support")
    path = f"/approvals/{api.pending()[0]['id']}"

    assert builder.get(path)["arguments"] == {"order": "7"}
    assert ["confidential" in str(reader.get(path)) for reader in (api, builder)] == [True, False]


def test_a_replay_and_a_release_gate_audit_every_run_that_they_copy(workspace, api, builder, model):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Hi"})), calls(("lookup", {"order": "7"})))
    run = api.run(agent="boss")
    [child] = api.all(f"/runs?parent_run_id={run['id']}")
    api.post("/suites", {"name": "checks", "agent": "boss"})
    api.post("/suites/checks/cases", {"run_id": run["id"]})
    api.patch("/suites/checks", {"gate": True})
    grant(api, builder, agent="boss")

    def ways():
        path = f"/audit-events?action=content.read&actor={builder.email}&run_id="
        return [{one["details"]["via"] for one in api.all(path + source["id"])} for source in (run, child)]

    builder.steer(run, "replay", mode="recorded")
    assert ways() == [{"replay"}] * 2

    builder.patch("/agents/boss", {"instructions": "New."})
    builder.post("/agents/boss/publish", {})
    eventually(lambda: ways() == [{"replay", "suite"}] * 2)
