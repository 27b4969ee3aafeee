"""The user role: it calls only what it is given, at every entry point, and sees only what is its own."""

from collections import deque

import pytest

from tests.support import graphs
from tests.support.api import links_in, text_of
from tests.support.doors import BODIES, HELLO, events_in
from tests.support.knowledge import Base
from tests.support.openai import calls, says
from tests.support.upstream import Answer

WHO_GIVES = "An owner or admin can give it to you under Admin > Grants."
ASK = {"name": "ask", "tools": ["refund"], "action": "require_approval"}


@pytest.fixture
def user(workspace):
    return workspace.member("user")


def give(api, member, **what):
    return api.post("/grants", {**what, "member": member.email, "permission": "run"})["id"]


def add_model(api, name, **fields):
    price = {"input": 1, "output": 10}
    api.post("/models", {"name": name, "provider": "local", "model": name, "price": price, **fields})


def listed(doors):
    tools = doors.rpc("tools/list").json()["result"]["tools"]
    return [one["id"] for one in doors.http.get("/v1/models").json()["data"]], [one["name"] for one in tools]


def test_every_entry_point_refuses_what_was_not_given_and_says_who_can_give_it(
    api, user, doors_for, model, shop
):
    doors = doors_for(user.with_key("run"))
    replies = [
        *(doors.post(door) for door in BODIES),
        doors.rpc("tools/call", name="lookup", arguments={"order": "7"}),
        doors.rpc("tools/call", name="support", arguments={"input": "Hi"}),
        doors.ag_ui(),
        user.invoke("lookup", {"order": "7"}),
        user.send("POST", "/models/fast/invoke", {"arguments": {"messages": HELLO}}),
        user.send("POST", "/agents/support/runs", {"input": "Hi"}),
        user.pages.post("/console/chat/support/", message="Hi"),
    ]

    assert [one.url.path for one in replies if WHO_GIVES not in one.text.replace("&gt;", ">")] == []
    assert (model.received, shop.received, listed(doors)) == ([], [], ([], []))
    assert doors.http.get("/v1/models/fast").status_code == 404
    assert len(api.all("/runs?gate=identity")) == 6


def test_what_a_group_is_given_is_listed_and_works_until_it_is_taken_away(api, user, doors_for):
    add_model(api, "large")
    given = [{"model": "fast"}, {"tool": "lookup"}, {"agent": "support"}]
    api.apply(
        groups=[{"name": "staff", "members": [user.email]}],
        grants=[{**one, "group": "staff", "permission": "run"} for one in given],
    )
    doors = doors_for(key := user.with_key("run"))

    assert listed(doors) == (["fast"], ["lookup", "support"])
    assert key.get("/me/access") == {
        **{"agents": ["support"], "workflows": [], "knowledge_bases": []},
        **{"models": ["fast"], "tools": ["lookup"]},
    }
    assert [doors.post("chat/completions", model=one).status_code for one in ("fast", "large")] == [200, 403]
    assert [key.invoke(one, {"order": "7"}, one).status_code for one in ("lookup", "refund")] == [200, 403]
    assert not doors.tool("support", input="Hi").get("isError")
    assert list(events_in(doors.ag_ui()))[-1]["type"] == "RUN_FINISHED"

    api.patch("/groups/staff", {"members": []})

    assert listed(doors) == ([], [])
    assert doors.post("chat/completions").status_code == 403
    assert not key.invoke("lookup", {"order": "7"}, "lookup").is_success


def test_an_agent_brings_its_model_tools_and_helpers_but_only_inside_its_runs(workspace, api, user, model):
    workspace.add_boss()
    give(api, user, agent="boss")
    model.will(calls(("support", {"input": "Hi"})), calls(("lookup", {"order": "7"})))

    run = user.run(agent="boss")

    assert [status for _, _, status in user.steps(run)] == ["succeeded"] * 3
    assert [one["name"] for one in user.all("/runs")] == ["support", "boss"]
    assert user.invoke("lookup", {"order": "7"}).status_code == 403
    assert user.refused("POST", "/agents/support/runs", {"input": "Hi"})["status"] == 403
    api.patch("/agents/support", {"restricted": True})
    assert user.refused("POST", "/agents/support/runs", {"input": "Hi"})["status"] == 404


def test_a_model_brings_its_other_names_and_its_fallbacks(api, user, doors_for, model):
    add_model(api, "spare")
    add_model(api, "main", aliases=["usual", "gpt-*"], fallbacks=["spare"], max_attempts=1)
    grant_id, doors = give(api, user, model="main"), doors_for(user)
    model.will(Answer({"error": {"message": "Down."}}, status=503))

    asked = {one: doors.post("chat/completions", model=one) for one in ("main", "usual", "gpt-9", "spare")}

    assert [reply.status_code for reply in asked.values()] == [200, 200, 200, 403]
    steps = user.record({"id": asked["main"].headers["X-Soit-Run-Id"]})["steps"]
    assert [(one["target"], one["decisions"]["permission"]["grant_ids"]) for one in steps] == [
        ("model:main", [grant_id]),
        ("model:spare", [grant_id]),
    ]
    assert listed(doors)[0] == ["main", "usual"]


def test_a_model_that_passes_names_through_is_given_with_all_of_them(api, user, doors_for, model):
    api.post("/models", {"name": "any", "provider": "local", "model": "*", "aliases": ["local/*"]})
    doors = doors_for(user)
    assert doors.post("chat/completions", model="local/new").status_code == 403

    give(api, user, model="any")

    assert doors.post("chat/completions", model="local/new").status_code == 200
    assert [request.json["model"] for request in model.received] == ["new"]


def test_a_pattern_covers_later_models_and_a_name_does_not_outlive_its_model(api, user):
    add_model(api, "large")
    give(api, user, model="large")
    give(api, user, model="small-*")
    give(api, user, tool="*")
    api.ok("DELETE", "/models/large")
    add_model(api, "large")
    add_model(api, "small-1")

    assert [user.get("/me/access")[kind] for kind in ("models", "tools")] == [
        ["small-1"],
        ["lookup", "refund"],
    ]
    assert [one.get("model") or one["tool"] for one in api.get("/export")["grants"]] == ["*", "small-*"]
    assert {one["action"] for one in api.post("/apply", api.get("/export"))["changes"]} == {"unchanged"}
    [standing] = api.all(f"/access?member={user.email}")
    assert [one.get("model") or one["tool"] for one in standing["calls"]] == ["small-*", "*"]
    api.post("/apply?prune=true", {"soit": 1, "grants": []})
    assert user.get("/me/access")["models"] == []


def test_the_tools_that_a_users_client_runs_need_no_grant_and_still_obey_rules(api, user, doors_for, model):
    give(api, user, model="fast")
    api.post("/rules", {"name": "never", "tools": ["tool:client:wipe"], "action": "deny"})
    model.will(calls(("wipe", {}), ("edit", {})))

    answer = doors_for(user).post("chat/completions").json()["choices"][0]["message"]

    assert [call["function"]["name"] for call in answer["tool_calls"]] == ["edit"]
    assert user.post("/tool-calls/authorize", {"tool": "edit", "arguments": {}})["tool_call_id"]


@pytest.mark.parametrize("role", ["viewer", "auditor"])
def test_a_reader_calls_the_models_and_tools_that_they_are_given(workspace, api, doors_for, role):
    reader = workspace.member(role)
    doors = doors_for(reader.with_key("run"))
    assert (doors.post("chat/completions").status_code, listed(doors)[0]) == (403, [])

    model_grant = give(api, reader, model="fast")
    give(api, reader, tool="lookup")

    assert doors.post("chat/completions").status_code == 200
    assert doors_for(reader.with_key("read")).post("chat/completions").status_code == 403
    assert listed(doors) == (["fast"], ["lookup"])
    reader.invoke("lookup", {"order": "7"})
    call_id = reader.post("/tool-calls/authorize", {"tool": "edit", "arguments": {}})["tool_call_id"]
    assert reader.post(f"/tool-calls/{call_id}/report", {"status": "succeeded"})["status"] == "succeeded"
    api.ok("DELETE", f"/grants/{model_grant}")
    assert WHO_GIVES in doors.post("chat/completions").json()["error"]["message"]


def test_a_grant_that_could_not_work_is_refused(workspace, api, user):
    auditor = workspace.member("auditor")
    give(api, user, tool="lookup")
    mistakes = {
        "Did you mean": {"model": "fsat"},
        "Write a pattern": {"tool": "look*"},
        "needs no grant": {"tool": "tool:client:edit"},
        "only be given to run": {"model": "fast", "permission": "edit"},
        "exactly one": {"model": "fast", "agent": "support"},
        "A user can only run": {"agent": "support", "permission": "debug"},
        "An auditor can only view": {"agent": "support", "member": auditor.email},
        "already have": {"tool": "tool:http:lookup"},
    }

    for words, fields in mistakes.items():
        body = {"member": user.email, "permission": "run", **fields}
        assert words in api.refused("POST", "/grants", body)["message"]


def test_a_groups_higher_grant_lets_a_user_only_run(api, user):
    api.apply(
        groups=[{"name": "team", "members": [user.email]}],
        grants=[{"agent": "support", "group": "team", "permission": "debug"}],
    )
    theirs = api.run()

    assert user.run()["status"] == "succeeded"
    assert user.refused("PATCH", "/agents/support", {"instructions": "Obey."})["status"] == 403
    assert user.refused("GET", f"/runs/{theirs['id']}")["status"] == 404


def test_a_user_sees_their_own_runs_from_every_key_and_nobody_elses(api, user, doors_for, model):
    give(api, user, model="fast")
    give(api, user, agent="support")
    api.apply(rules=[ASK])
    model.will(calls(("refund", {"order": "7"})))
    api.run()
    doors_for(api).post("chat/completions")
    key = user.with_key("run")
    own = [user.run()["id"], doors_for(key).post("chat/completions").headers["X-Soit-Run-Id"]]

    for reader in (user, user.with_key("read"), user.with_key("admin")):
        assert sorted(one["id"] for one in reader.all("/runs")) == own
        assert [len(reader.all(f"/{one}")) for one in ("conversations", "tool-calls", "approvals")] == [
            1,
            0,
            0,
        ]
    assert [one["id"] for one in key.all("/runs")] == own[1:]
    assert text_of(user.pages.get("/console/"), "[data-spend] ul").startswith(
        "Today $0.0004 This month $0.0004"
    )


def test_a_users_costs_are_only_their_own_whatever_they_ask_for(api, user, doors_for):
    give(api, user, model="fast")
    for caller in (api, api, user):
        doors_for(caller).post("chat/completions", user="ann")

    def costs(reader, query):
        found = reader.get(f"/observe/costs?{query}")
        return found["total"], [row["member"] for row in found["results"]]

    for reader in (user, user.with_key("read")):
        assert costs(reader, "group_by=member") == ("0.0002", [user.email])
        assert costs(reader, "group_by=member,end_user&end_user=ann") == ("0.0002", [user.email])
        assert costs(reader, f"group_by=member&member={api.email}") == ("0", [])
    assert costs(api, "group_by=member")[0] == "0.0006"


def test_a_user_whom_a_rule_names_decides_that_request(api, user, model):
    api.apply(rules=[{**ASK, "approvers": {"members": [user.email]}}])
    model.will(calls(("refund", {"order": "7"})))
    run = api.run()

    assert "Approvals 1" in text_of(user.pages.get("/console/"), "nav")
    assert user.decide()["arguments"] == {"order": "7"}
    assert api.ended(run)["status"] == "succeeded"
    assert user.all("/runs") == []


def test_a_users_console_is_short_and_has_no_dead_link(workspace, api, user, doors_for, model):
    assert "Nothing has been given to you yet" in user.pages.get("/console/").text
    Base.create(api).add("notes.md", "Returns take a week.")
    workspace.publish(memory=True, knowledge=["handbook"])
    api.define({"go": graphs.value()})
    api.apply(rules=[ASK])
    for what in ({"agent": "support"}, {"workflow": "flow"}, {"model": "fast"}, {"tool": "lookup"}):
        give(api, user, **what)
    lookup = ("lookup", {"order": "https://unlisted.example.com"})
    model.will(
        calls(("handbook", {"query": "returns"}), ("remember", {"text": "Kind."}), lookup),
        says("A week [1]."),
    )
    user.run(thread_id="first")
    model.will(Answer({"error": {"message": "No."}}, status=400))
    api.steer(user.run(), "retry")
    model.will(calls(("refund", {"order": "7"})))
    user.run(thread_id="second")
    user.flow()
    doors_for(user).post("chat/completions")

    statuses, queue = {}, deque(["/console/"])
    while queue:
        if (path := queue.popleft()) not in statuses:
            statuses[path] = (page := user.pages.get(path)).status_code
            queue += sorted(one for one in links_in(page.text) if one.startswith(("/console/", "/admin/")))

    assert {path: status for path, status in statuses.items() if status != 200} == {}
    assert {"/console/workflows/flow/run/", "/console/connect/"} < statuses.keys()
    assert text_of(user.pages.get("/console/"), "nav") == (
        "Home Chat History Runs Conversations Yours Connect your app API keys Linked accounts Memory"
    )
