import pytest
from guardian.shortcuts import get_user_obj_perms_model

from apps.ledger.access.rights import Right, judge
from apps.ledger.models import Level, MemberGrant, Subject
from tests.support.openai import calls, says


@pytest.fixture
def restricted(api):
    api.patch("/agents/support", {"restricted": True})


def grant(api, member, permission, agent="support"):
    return api.post("/grants", {"agent": agent, "member": member.email, "permission": permission})["id"]


@pytest.mark.parametrize(
    ("role", "when_open", "when_restricted", "with_run_granted"),
    [
        ("user", None, None, "run"),
        ("viewer", "view", None, "run"),
        ("auditor", "view", "view", "view"),
        ("dev", "edit", None, "run"),
        ("admin", "edit", "edit", "edit"),
        ("owner", "edit", "edit", "edit"),
    ],
)
def test_the_decision(role, when_open, when_restricted, with_run_granted):
    held = [Right(Level.RUN, "", "a"), Right(Level.VIEW, "", "b")]

    found = judge(role, False, []), judge(role, True, []), judge(role, True, held)

    assert [right.level for right in found] == [when_open, when_restricted, with_run_granted]


def test_a_viewer_runs_what_they_are_granted_and_nothing_else(workspace, api, model):
    viewer = workspace.member("viewer")
    workspace.add_boss()
    grant_id = grant(api, viewer, "run", "boss")
    model.will(calls(("support", {"input": "Hi"})), calls(("lookup", {"order": "7"})))

    run = viewer.run(agent="boss")

    assert [step[2] for step in viewer.steps(run)] == ["succeeded"] * 3
    assert viewer.record(run)["steps"][0]["decisions"]["permission"]["grant_ids"] == [grant_id]
    assert viewer.steer(run, "replay", mode="recorded")["status"] == "succeeded"
    assert viewer.invoke("lookup", {"order": "7"}).status_code == 403
    assert viewer.refused("POST", "/agents/support/runs", {"input": "Hi"})["status"] == 403
    assert viewer.with_key("read").refused("POST", "/agents/boss/runs", {"input": "Hi"})["status"] == 403
    assert viewer.with_key("run").run(agent="boss")["status"] == "succeeded"
    assert get_user_obj_perms_model(Subject) is MemberGrant


def test_a_restricted_agent_its_runs_and_their_children_are_in_no_list(workspace, api, model):
    workspace.add_boss()
    api.patch("/agents/boss", {"restricted": True, "description": "Confidential"})
    grant(api, workspace.member("dev"), "view", "boss")
    model.will(calls(("support", {"input": "Hi"})), calls(("lookup", {"order": "7"})))
    api.run(agent="boss")
    dev, auditor = workspace.member("dev"), workspace.member("auditor")

    assert [len(auditor.all(path)) for path in ("/agents", "/runs", "/tool-calls", "/grants")] == [2, 2, 1, 1]
    assert [len(dev.all(path)) for path in ("/agents", "/runs", "/tool-calls", "/grants")] == [1, 0, 0, 0]
    for path in (
        "/api/v1/export",
        *(f"/console/{page}/" for page in ("agents", "new-agent", "chat", "runs")),
    ):
        assert "boss" not in dev.pages.get(path).text
    api.ok("DELETE", "/agents/boss")
    assert dev.all("/runs") == []


def test_nobody_binds_a_restricted_agent_to_their_own(workspace, api):
    dev, mine = workspace.member("dev"), {"name": "mine", "model": "fast", "agents": ["support"]}
    dev.apply(agents=[mine])
    dev.apply(agents=[{**mine, "agents": []}])
    dev.patch("/agents/mine", {"agents": ["support"]})
    api.patch("/agents/support", {"restricted": True})
    grant(api, dev, "view")

    attempts = {
        "/agents": {**mine, "name": "other"},
        "/apply": {"soit": 1, "agents": [mine]},
        "/agents/mine/publish": {},
        "/agents/mine/rollback": {"version": 1},
    }

    assert {dev.refused("POST", path, body)["status"] for path, body in attempts.items()} == {403}
    grant(api, dev, "run")
    assert dev.post("/agents/mine/publish")["version"] == 3


def test_a_binding_that_exists_lends_nobody_its_reach(workspace, api, model):
    workspace.publish(description="Confidential")
    workspace.add_boss()
    api.patch("/agents/support", {"restricted": True})
    dev = workspace.member("dev")
    model.will(calls(("support", {"input": "Hi"})))

    run = dev.run(agent="boss")

    assert dev.record(run)["steps"][1]["error"]["code"] == "FORBIDDEN"
    assert len(api.all("/runs")) == 1
    assert "Confidential" not in repr([request.json for request in model.received])


def test_a_builder_can_neither_open_nor_overwrite_nor_prune_it(workspace, api, restricted):
    dev, editor = workspace.member("dev"), workspace.member("dev")
    grant(api, editor, "edit")
    assert (
        dev.refused("POST", "/apply", {"soit": 1, "agents": [{"name": "support", "model": "fast"}]})["status"]
        == 403
    )
    assert dev.post("/apply?prune=true", {"soit": 1, "agents": [], "grants": []})["changes"] == []

    assert editor.refused("PATCH", "/agents/support", {"restricted": False})["status"] == 403
    editor.apply(agents=[{"name": "support", "model": "fast"}])
    editor.pages.post("/console/agents/support/", model="fast", context_overflow="fail", instructions="New")

    agent = api.get("/agents/support")
    assert (agent["restricted"], agent["instructions"]) == (True, "New")


def test_restricting_makes_no_version_and_a_builder_keeps_what_they_made(workspace, api):
    manifest = api.get("/export")
    manifest["agents"][0]["restricted"] = True
    api.patch("/agents/support", {"instructions": "A draft"})

    [change] = [one for one in api.post("/apply", manifest)["changes"] if one["action"] != "unchanged"]
    dev = workspace.member("dev")
    for _ in range(2):
        dev.post(
            "/apply?prune=true",
            {"soit": 1, "agents": [{"name": "mine", "model": "fast", "restricted": True}], "grants": []},
        )

    assert (change["name"], change["version"]) == ("support", 1)
    assert api.get("/agents/support")["instructions"] == "A draft"
    assert dev.run(agent="mine")["status"] == "succeeded"


def test_grants_are_a_section_of_the_manifest(workspace, api, restricted):
    dev = workspace.member("dev")
    holders = [{"member": dev.email}, {"group": "team"}, {"service_account": "robot"}]
    grants = [{"agent": "support", "permission": "run", **holder} for holder in holders]
    api.apply(
        groups=[{"name": "team"}], service_accounts=[{"name": "robot", "role": "viewer"}], grants=grants
    )
    exported = api.get("/export")

    assert sorted(exported["grants"], key=str) == sorted(grants, key=str)
    for who in (api, dev):
        assert {change["action"] for change in who.post("/apply", exported)["changes"]} == {"unchanged"}
    first = api.get("/grants?limit=2")
    assert len({one["id"] for one in [*first["results"], *api.all(first["next"])]}) == 3
    assert api.with_key("run", service_account="robot").run()["status"] == "succeeded"
    api.post("/apply?prune=true", {"soit": 1, "grants": grants[:1]})
    assert [one["member"] for one in api.all("/grants")] == [dev.email]
    wrong = [{**grants[0], "group": "team"}, {**grants[1], "agent": "nobody"}, grants[2], grants[2]]
    errors = api.refused("POST", "/apply", {"soit": 1, "grants": wrong})["details"]["errors"]
    assert [error["field"] for error in errors] == ["grants[0].member", "grants[1].agent", "grants[3]"]


def test_a_named_approver_sees_and_decides_a_restricted_agents_request(workspace, api, model, restricted):
    approver, other = workspace.member("viewer"), workspace.member("dev")
    rule = {"name": "ask", "tools": ["refund"], "action": "require_approval"}
    api.apply(rules=[{**rule, "approvers": {"members": [approver.email]}}])
    model.will(calls(("refund", {"order": "7"})), says("Done"))
    run = api.run()

    [approval] = approver.all("/approvals")
    assert (other.all("/approvals"), other.refused("GET", f"/approvals/{approval['id']}")["status"]) == (
        [],
        404,
    )
    approver.post(f"/approvals/{approval['id']}/approve")

    assert api.settled(run)["status"] == "succeeded"
    assert approver.refused("GET", f"/runs/{run['id']}")["status"] == 404


def test_access_says_who_can_do_what_and_why(workspace, api, restricted):
    dev, viewer = workspace.member("dev"), workspace.member("viewer")
    api.post("/groups", {"name": "team", "members": [viewer.email]})
    api.pages.post("/admin/ledger/membergrant/", agent="support", holder="group:team", permission="run")

    found = {one["email"]: one["subjects"][0] for one in api.all("/access?agent=support")}

    assert [(found[who.email]["permission"], found[who.email]["why"]) for who in (dev, viewer, api)] == [
        (None, "It is restricted, and they have no grant."),
        ("run", "A grant to the group team."),
        ("edit", "The owner role reaches everything."),
    ]
    for query in (f"member={viewer.member_id}", f"subject={api.get('/agents/support')['id']}"):
        assert "A grant to the group team." in api.pages.get(f"/admin/ledger/access/?{query}").text
    api.pages.confirm("/admin/ledger/membergrant/", revoke=found[viewer.email]["grant_id"])
    assert api.all("/grants") == []


def test_nor_does_anyone_bind_it_through_an_agent_between(workspace, restricted):
    workspace.add_boss()

    error = workspace.member("dev").refused(
        "POST", "/agents", {"name": "mine", "model": "fast", "agents": ["boss"]}
    )

    assert "support is restricted" in error["message"]


def test_a_callers_run_tells_nothing_of_what_its_restricted_child_did(workspace, api, model, restricted):
    workspace.add_boss()
    grant_id = grant(api, dev := workspace.member("dev"), "run")
    model.will(calls(("support", {"input": "Hi"})), calls(("refund", {"order": "7"})))
    run = dev.run(agent="boss")
    [child] = api.all(f"/runs?parent_run_id={run['id']}")

    api.ok("DELETE", f"/grants/{grant_id}")

    assert dev.post(f"/runs/{run['id']}/replay?dry_run=true", {"mode": "live"}) == {"writes": []}
    page = dev.pages.get(f"/console/runs/{run['id']}/").text
    assert "tool:http:refund" not in page + repr(dev.record(run))
    assert f"/console/runs/{child['id']}/" not in page
    assert dev.get(f"/runs/{run['id']}")["cost"] == run["cost"]


def test_a_wait_that_outlasts_its_grant_hands_nothing_over(workspace, api, model, restricted):
    grant_id = grant(api, dev := workspace.member("dev"), "run")
    model.will(lambda request: api.ok("DELETE", f"/grants/{grant_id}") or says("Confidential"))

    assert dev.refused("POST", "/agents/support/runs?wait=30", {"input": "Hi"})["status"] == 404
