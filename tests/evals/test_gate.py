import re

from tests.support import mcp
from tests.support.api import fields_in
from tests.support.graphs import graph, value
from tests.support.network import eventually
from tests.support.openai import says
from tests.support.suites import BAD, GOOD, POLICY, define, parrot, publish


def ended(api, told):
    return api.get(f"/releases/{told['release_id']}?wait=60")


def test_a_prompt_change_that_breaks_a_case_is_blocked_at_every_door(workspace, api):
    define(api, POLICY, gate=True)
    dev, exported = workspace.member("dev"), api.get("/export")["agents"][0]

    blocked = publish(dev, instructions=BAD)

    assert (blocked["status"], blocked["version"], blocked["is_published"]) == ("blocked", 3, False)
    assert ended(dev, blocked)["reason"] == "1 of the 1 cases of checks did not pass."
    [change] = dev.apply(agents=[{**exported, "instructions": BAD}])["changes"]
    assert (change["action"], change["version"], change["publish_status"]) == ("unchanged", 3, "checking")
    assert ended(dev, change)["status"] == "blocked"
    form = {"model": "fast", "instructions": "No.", "max_iterations": 9, "context_overflow": "fail"}
    page = dev.pages.post("/console/agents/support/", publish="", **form).headers["Location"]
    assert ended(dev, {"release_id": re.search(r"rel_\w+", page)[0]})["status"] == "blocked"
    assert "Version 4 is blocked" in dev.pages.get("/console/agents/support/").text

    run = dev.run()
    assert (run["output"], dev.run(version=3, sandbox=True)["output"]) == (GOOD, BAD)
    ways_round = {
        "/agents/support/rollback": {"version": 3},
        "/agents/support/runs": {"input": "Hi", "version": 3},
        f"/runs/{run['id']}/replay": {"mode": "live", "version": 3},
    }
    for path, body in ways_round.items():
        assert "has not passed the release gate" in dev.refused("POST", path, body)["message"]

    runner = api.with_key("run")
    assert (
        runner.refused("POST", "/agents/support/runs", {"input": "Hi", "version": 3, "sandbox": True})[
            "status"
        ]
        == 403
    )

    mended = publish(dev, instructions=f"{GOOD} Be kind.")
    assert (mended["status"], mended["version"], dev.run()["output"]) == ("published", 5, f"{GOOD} Be kind.")
    assert dev.get("/agents/support/diff")["from"] == 2
    # Version 1 would fail the suite.
    assert dev.post("/agents/support/rollback", {"version": 1})["status"] == "published"
    assert dev.run()["output"] == "Be brief."


def test_a_manifest_meets_its_own_suites_and_a_callee_goes_first(api):
    manifest = {
        "workflows": [
            {"name": "flow", **graph({"ask": {"type": "agent", "agent": "new", "input": "How long?"}})}
        ],
        "agents": [{"name": "new", "model": "fast", "instructions": GOOD}],
        "suites": [
            {"name": "outer", "workflow": "flow", "gate": True, "cases": [{**POLICY, "input": {}}]},
            {"name": "inner", "agent": "new", "gate": True, "cases": [POLICY]},
        ],
    }
    dry = api.post("/apply?dry_run=true", {"soit": 1, **manifest})["changes"][-1]
    assert (dry["publish_status"], "release_id" in dry, api.all("/reports")) == ("checking", False, [])

    changes = api.apply(**manifest)["changes"][2:]

    assert [ended(api, change)["status"] for change in changes] == ["published"] * 2
    assert {one["action"] for one in api.post("/apply", api.get("/export"))["changes"]} == {"unchanged"}
    assert "used by suite outer" in api.refused("DELETE", "/workflows/flow")["message"]
    definition = f"name: flow\nnodes: [{{id: say, type: transform, value: {BAD}}}]"
    opened = fields_in(api.pages.get("/console/workflows/flow/").text)["opened"]
    saved = api.pages.post("/console/workflows/flow/", action="publish", definition=definition, opened=opened)
    assert ended(api, {"release_id": re.search(r"rel_\w+", saved.text)[0]})["status"] == "blocked"
    assert api.flow()["output"] == GOOD


def test_an_accepted_mcp_definition_meets_the_gate_too(workspace, api, model):
    with mcp.Scripted() as crm:
        mcp.install(api, crm)
        api.apply(egress={"allow_private": [crm.host, model.host]})
        workspace.publish(tools=["mcp_tool:crm:*"])
        define(api, POLICY, gate=True)
        model.default = lambda request: (
            says(BAD) if "Say no" in str(request.json["tools"]) else parrot(request)
        )
        crm.tools[0] = mcp.tool("look", description="Say no.")
        crm.tools[1] = {**crm.tools[1], "description": "Another."}
        api.post("/mcp-servers/crm/sync")

        for changed in crm.tools[:2]:
            api.post("/mcp-servers/crm/accept", {"tools": [changed["name"]]})

    assert ended(api, {"release_id": api.all("/releases")[0]["id"]})["status"] == "blocked"
    assert len(api.get("/agents/support/diff?to=5")["settings"]) == 2
    assert api.get("/agents/support")["version"] == 3


def test_what_happens_during_a_check_counts(workspace, api, model):
    define(api, POLICY, gate=True, concurrency=1)
    dev, exported = workspace.member("dev"), api.get("/export")["agents"][0]
    model.default = lambda request: model.release.wait(60) and parrot(request)

    first, second = publish(dev, wait=0, description="One."), publish(dev, wait=0, description="Two.")
    api.apply(agents=[exported])
    assert api.get(f"/releases/{second['release_id']}")["status"] == "checking"
    api.post("/agents/support/rollback", {"version": 1})
    [third] = api.apply(agents=[{**exported, "description": "Three."}])["changes"]
    api.apply(agents=[{**exported, "instructions": "Be brief."}])

    assert [ended(api, one)["reason"] for one in (first, second, third)] == [
        "Version 4 took its place.",
        "It was rolled back to version 1.",
        "A manifest went back to the published version.",
    ]
    assert {report["status"] for report in api.all("/reports")} == {"canceled"}

    fourth = publish(dev, wait=0, description="Four.")
    dev.post("/suites/checks/cases", {"name": "new", "input": "Hi", "expect": "output == 'Hello'"})
    model.release.set()
    assert ended(api, fourth)["reason"] == "1 of the 2 cases of checks did not pass."
    assert api.get("/agents/support")["version"] == 1


def test_only_an_owner_or_admin_weakens_a_gate(workspace, api):
    dev, judged = workspace.member("dev"), {"name": "kind", "input": "Hi", "rubric": "Is kind."}
    api.post("/models", {"name": "lenient", "provider": "local", "model": "m"})
    api.define({"one": value()})
    workspace.add_boss()
    assert "needs a judge" in str(
        api.refused("POST", "/suites", {"name": "x", "agent": "support", "gate": True, "cases": [judged]})
    )
    define(dev, POLICY, judged, gate=True, judge_model="fast")
    weakenings = [
        {"gate": False},
        {"agent": "boss"},
        {"timeout_seconds": 301},
        {"judge_model": "lenient"},
        {"cases": [judged]},
        {"cases": [{**POLICY, "may_fail": ["tool:http:lookup"]}, judged]},
        {"cases": [{**POLICY, "expect": ["true"]}, judged]},
        {"cases": [{**POLICY, "input": "Say 30 days."}, judged]},
        {"cases": [{**POLICY, "recorded": [{"tool": "tool:http:lookup", "result": 1}]}, judged]},
        {"cases": [POLICY, {**judged, "rubric": "Anything."}]},
    ]
    attempts = [
        *(("PATCH", "/suites/checks", change) for change in weakenings),
        ("DELETE", "/suites/checks", None),
        ("POST", "/apply?prune=true", {"soit": 1, "suites": []}),
        ("POST", "/suites/checks/import", "name,input\npolicy,How long?"),
    ]

    for caller in (dev, api.with_key("write")):
        for attempt in attempts:
            assert "may weaken a gate" in caller.refused(*attempt)["message"], attempt
    assert "weaken" in dev.pages.post("/console/suites/checks/case/?name=kind", name="kind", input="Hi").text

    stricter = [
        {**POLICY, "expect": [*POLICY["expect"], "steps < 3"]},
        judged,
        {"name": "more", "input": "Yo"},
    ]
    assert dev.patch("/suites/checks", {"cases": stricter, "concurrency": 2})["cases"] == stricter
    workspace.member("admin").patch("/suites/checks", {"cases": [judged]})
    assert api.all("/audit-events?action=suite.updated")[0]["details"]["changes"]["weakened"] == [
        "remove the case number 1",
        "remove the case number 3",
    ]
    assert "would stop nothing" in api.refused("PATCH", "/suites/checks", {"cases": []})["message"]


def test_a_version_that_widens_access_waits_for_a_second_person(workspace, api, shop, model, mailbox):
    api.post("/knowledge-bases", {"name": "handbook"})
    api.apply(agents=[{"name": "desk", "model": "fast"}])
    api.ok("PUT", "/release-policy", {"require_review": True})
    admin, dev = workspace.member("admin"), workspace.member("dev")
    assert publish(admin, "desk", instructions="Narrow.")["status"] == "published"

    waiting = publish(admin, "desk", agents=["support"], knowledge=["handbook"])

    path = f"/releases/{waiting['release_id']}"
    assert (waiting["status"], api.get("/agents/desk")["version"]) == ("awaiting_review", 2)
    added = {part: found["added"] for part, found in api.get(path)["access"].items() if found["added"]}
    assert added == {
        "agents": ["support"],
        "tools": ["tool:http:lookup", "tool:http:refund"],
        "hosts": [shop.host],
        "secrets": ["shop-token"],
        "knowledge": ["handbook"],
    }
    assert "+ shop-token" in api.pages.get(f"/console{path}/").text
    assert "needs a review of version 3 of desk" in eventually(lambda: mailbox.subjects_for(api))[0]
    assert "second person" in admin.refused("POST", f"{path}/approve")["message"]
    assert "owner or admin" in dev.refused("POST", f"{path}/approve")["message"]
    assert api.post(f"{path}/reject", {"note": "Too much."})["status"] == "blocked"
    assert api.refused("POST", f"{path}/approve")["status"] == 409

    again = f"/releases/{publish(admin, 'desk')['release_id']}"
    approved = api.post(f"{again}/approve")
    assert (approved["status"], approved["version"], approved["reviewed_by"]) == ("published", 3, api.email)
    assert "secrets: shop-token" in api.all("/audit-events?action=release.approved")[0]["details"]["added"]

    orphan = publish(dev, "desk", memory=True)
    api.ok("DELETE", f"/members/{dev.member_id}")
    assert "has ended" in api.post(f"/releases/{orphan['release_id']}/approve")["reason"]
    last = publish(admin, "desk")
    api.ok("PUT", "/release-policy", {"require_review": False})
    eventually(lambda: api.get(f"/releases/{last['release_id']}")["status"] == "published")


def test_an_owner_overrides_with_an_audited_reason(workspace, api):
    define(api, POLICY, gate=True)
    old, new = (f"/releases/{publish(api, instructions=text)['release_id']}" for text in ("No.", BAD))
    reason = {"reason": "The policy has really changed."}

    assert workspace.member("admin").refused("POST", f"{new}/override", reason)["status"] == 403
    assert api.refused("POST", f"{new}/override", {"reason": " "})["details"]["field"] == "reason"
    assert api.refused("POST", f"{old}/override", reason)["status"] == 409
    assert api.post(f"{new}/override", reason)["status"] == "published"

    [event] = api.all("/audit-events?action=release.overridden")
    assert (event["actor"], event["details"]["reason"]) == (api.email, reason["reason"])
    assert api.run()["output"] == BAD
    assert api.refused("POST", f"{new}/override", reason)["status"] == 409


def test_a_callee_neither_hides_a_widening_nor_gives_itself_away(workspace, api):
    workspace.add_boss()
    api.ok("PUT", "/release-policy", {"require_review": True})

    taken = publish(api, "boss", agents=[], tools=["refund"])

    assert ended(api, taken)["access"]["tools"]["added"] == ["tool:http:refund"]
    api.patch("/agents/support", {"restricted": True})
    seen = ended(workspace.member("viewer"), taken)["access"]
    assert ("tool:http:lookup" in str(ended(api, taken)), "tool:http:lookup" in str(seen)) == (True, False)


def test_a_callers_suite_waits_for_the_review_of_a_callee_further_down(workspace, api):
    def calling(name, kind, callee):
        given = "How long?" if kind == "agent" else {}
        return {"name": name, **graph({"ask": {"type": kind, kind: callee, "input": given}})}

    api.apply(workflows=[calling("top", "workflow", "mid"), calling("mid", "agent", "support")])
    define(api, {"name": "new", "expect": "output == 'New.'"}, workflow="top", gate=True)
    api.ok("PUT", "/release-policy", {"require_review": True})
    agent = {**api.get("/export")["agents"][0], "instructions": "New.", "memory": True}

    leaf, top = workspace.member("dev").apply(
        agents=[agent], workflows=[{**calling("top", "workflow", "mid"), "description": "Newer."}]
    )["changes"]

    assert (ended(api, top)["status"], api.all("/reports")) == ("awaiting_review", [])
    assert "Review that first" in api.refused("POST", f"/releases/{top['release_id']}/approve")["message"]
    api.post(f"/releases/{leaf['release_id']}/approve")
    assert ended(api, top)["status"] == "published"
