"""What holds for agents holds for workflows."""

from tests.support.furniture import SHOP_TOKEN
from tests.support.graphs import approval, child, foreach, graph, lookup, orders, refund, value
from tests.support.network import eventually
from tests.support.upstream import Answer


def test_a_restricted_workflow_and_its_runs_open_only_by_grant(workspace, api, shop):
    dev, viewer = workspace.member("dev"), workspace.member("viewer")
    api.define({"pay": refund()}, restricted=True)
    run = api.flow()

    assert dev.all("/workflows") == dev.all("/runs") == []
    assert dev.refused("POST", "/workflows/flow/runs")["status"] == 404
    assert dev.refused("GET", f"/runs/{run['id']}")["status"] == 404
    for path, body in (
        ("workflows", graph({"it": child("flow")})),
        ("agents", {"model": "fast", "workflows": ["flow"]}),
    ):
        assert "is restricted" in dev.refused("POST", f"/{path}", {"name": "mine", **body})["message"]
    grant = {"workflow": "flow", "member": viewer.email, "permission": "run"}
    api.apply(grants=[grant])

    assert viewer.flow()["status"] == "succeeded"
    assert viewer.refused("POST", "/workflows/flow/test")["status"] == 403
    assert api.get("/export")["grants"] == [grant]
    assert [one["workflow"] for one in api.all("/grants?workflow=flow")] == ["flow"]


def test_a_run_stops_at_its_next_call_once_its_principal_is_removed(workspace, api, shop):
    dev = workspace.member("dev")
    api.define({"ask": approval(), "pay": refund()}, "ask>pay")
    run = dev.flow()

    api.ok("DELETE", f"/members/{dev.member_id}")
    api.decide()

    assert (api.ended(run)["error"]["code"], shop.received) == ("FORBIDDEN", [])


def test_a_keys_allowed_tools_bind_the_workflows_that_it_runs(api, shop):
    api.define({"look": lookup(), "pay": refund()}, "look>pay")

    run = api.with_key("run", allowed_tools=["tool:http:lookup"]).flow()

    assert (run["error"]["code"], orders(shop)) == ("NOT_IN_ALLOWLIST", [])


def test_a_budget_on_a_workflow_covers_its_children_and_nothing_else(api, shop):
    api.define({"pay": refund()}, name="inner")
    api.define({"inner": child("inner")})
    api.apply(budgets=[{"name": "one", "amount": "0.002", "workflow": "flow"}])

    codes = [(api.flow(name=name)["error"] or {}).get("code") for name in ("flow", "inner", "flow")]

    assert (codes, api.get("/budgets/one")["spent"]) == ([None, None, "BUDGET_EXCEEDED"], "0.002")


def test_each_branch_goes_on_when_its_own_hold_is_lifted(api, shop):
    api.define({"look": lookup(), "pay": refund()})
    whole = api.post("/holds", {"workflow": "flow"})
    run = api.flow()
    assert (whole["workflow"], run["status"], shop.received) == ("flow", "paused", [])
    holds = [api.post("/holds", {"tool": tool}) for tool in ("lookup", "refund")]
    api.ok("DELETE", f"/holds/{whole['id']}")
    named = eventually(lambda: (on := api.settled(run)["waiting_on"] or {}).get("holds") and on["id"])

    for count, hold in enumerate(sorted(holds, key=lambda hold: hold["id"] == named), 1):
        api.ok("DELETE", f"/holds/{hold['id']}")
        eventually(lambda count=count: len(shop.received) == count)

    assert api.ended(run)["status"] == "succeeded"


def test_a_rule_sees_the_workflow_and_untrusted_text_even_in_a_loop_that_a_retry_takes_over(api, shop):
    api.patch("/tools/lookup", {"untrusted": True})
    when = "run.workflow == 'flow' && run.untrusted"
    api.apply(rules=[{"name": "wary", "tools": ["refund"], "when": when, "action": "deny"}])
    api.define({"all": foreach([1], {"look": lookup()}), "pay": refund()}, "all>pay")

    run = api.flow()

    assert run["error"]["code"] == api.steer(run, "retry")["error"]["code"] == "POLICY_DENIED"
    assert (len(shop.received), orders(shop)) == (1, [])


def test_a_secret_that_an_upstream_echoes_reaches_no_later_node(workspace, api, shop):
    shop.default = lambda request: Answer({"heard": request.headers["Authorization"]})
    api.define({"look": lookup(), "shout": value("{{ nodes.look.output.heard.upperAscii() }}")}, "look>shout")

    assert SHOP_TOKEN.upper() not in api.flow()["output"]


def test_mcp_offers_a_workflow_and_a_repeat_collects_the_same_run(api, shop):
    schema = {"type": "object", "properties": {"order": {"type": "string", "default": "7"}}}
    api.define(
        {"ask": approval(), "pay": refund("{{ input.order }}")},
        "ask>pay",
        input_schema=schema,
        description="Pays.",
    )
    key = api.with_key("run", allowed_tools=["workflow:flow", "tool:http:refund"])

    def rpc(method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return key.send("POST", f"{api.url}/mcp", message, headers={"Accept": "application/json"}).json()[
            "result"
        ]

    assert rpc("tools/list")["tools"][-1] == {"name": "flow", "description": "Pays.", "inputSchema": schema}
    assert "needs approval" in rpc("tools/call", name="flow", arguments={})["content"][0]["text"]
    api.decide()

    assert rpc("tools/call", name="flow", arguments={})["structuredContent"] == {"ok": True}
    assert (len(api.all("/runs")), orders(shop)) == (1, ["7"])
