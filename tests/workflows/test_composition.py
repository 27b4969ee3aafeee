import json

from tests.support.graphs import REFUND_ORDER, approval, child, foreach, graph, orders, refund, value
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.upstream import Answer

ASK_SUPPORT = {"type": "agent", "agent": "support", "input": "About {{ input.order }}"}


def test_an_agent_calls_a_workflow_as_a_tool(workspace, api, model, shop):
    api.post("/apply", REFUND_ORDER)
    workspace.publish(workflows=["refund-order"])
    model.will(calls(("refund-order", {"order": "7"})), calls(("refund-order", {"order": "7", "amount": 5})))

    run = api.run()

    offered = model.received[0].json["tools"][-1]["function"]
    told = [message["content"] for message in model.received[2].json["messages"] if message["role"] == "tool"]
    assert (offered["name"], offered["parameters"]["type"]) == ("refund-order", "object")
    assert "input.amount: This is required." in told[0]
    assert json.loads(told[1]) == {"paid": True}
    assert [one["name"] for one in api.all(f"/runs?parent_run_id={run['id']}")] == ["refund-order"]
    assert (orders(shop), api.failed_evidence(run)) == (["7"], [])


def test_a_workflow_calls_agents_and_workflows_and_pays_for_them(api, model):
    model.will(says("Refund it."))
    api.define({"pay": refund("{{ input.order }}")}, name="inner")
    nodes = {"advice": ASK_SUPPORT, "inner": child("inner", order="{{ input.order }}")}
    api.define(nodes, "advice>inner", output=["{{ nodes.advice.output }}", "{{ nodes.inner.output }}"])

    run = api.flow({"order": "7"})

    assert (run["output"], run["cost"]) == (["Refund it.", {"ok": True}], "0.0022")
    assert model.received[0].json["messages"][-1]["content"] == "About 7"
    assert {item["key"]: item["status"] for item in run["evidence"]}["child_workflow"] == "pass"


def test_a_workflow_that_calls_itself_meets_the_depth_cap(api):
    api.define({"again": child("flow")})

    assert "nested 5 deep" in api.flow()["error"]["message"]
    assert len(api.all("/runs")) == 6


def test_a_loop_has_no_more_children_at_once_than_its_bound(api):
    api.define({"ask": approval("{{ input.n }}"), "n": value("{{ input.n }}")}, "ask>n", name="inner")
    api.define({"all": foreach([1, 2, 3], {"one": child("inner", n="{{ item }}")}, concurrency=2)})
    run = api.flow()

    for waiting in (2, 2, 1):
        eventually(lambda waiting=waiting: len(api.pending()) == waiting)
        assert len(api.all("/runs?name=inner&status=waiting_approval")) <= 2
        api.post(f"/approvals/{api.pending()[0]['id']}/approve")

    assert api.ended(run)["output"] == [1, 2, 3]


def test_a_failure_cancels_children_and_a_retry_takes_them_up_where_they_were(api, shop):
    def refuse(request):
        eventually(api.pending)
        return Answer(status=422)

    api.define(
        {"first": refund("first"), "ask": approval(), "second": refund("second")},
        "first>ask ask>second",
        name="inner",
    )
    api.define({"inner": child("inner"), "look": refund("look", tool="lookup")})
    shop.default = lambda request: refuse(request) if request.method == "GET" else Answer({})

    failed = api.ended(api.flow())
    shop.default = Answer({})

    assert (api.nodes(failed), api.pending()) == ({"inner": "canceled", "look": "failed"}, [])
    retried = api.steer(failed, "retry")
    api.decide()
    assert (api.ended(retried)["status"], orders(shop)) == ("succeeded", ["first", "second"])


def test_agents_and_workflows_may_name_each_other_in_one_manifest_and_be_pruned_together(api):
    manifest = {
        "agents": [{"name": "boss", "model": "fast", "workflows": ["flow"]}],
        "workflows": [{"name": "flow", **graph({"ask": {**ASK_SUPPORT, "agent": "boss"}})}],
    }
    api.apply(**manifest)

    assert {change["action"] for change in api.apply(**manifest)["changes"]} == {"unchanged"}
    assert "used by agent boss" in api.refused("DELETE", "/workflows/flow")["message"]
    assert "used by workflow flow" in api.refused("DELETE", "/agents/boss")["message"]
    api.post("/apply?prune=true", {"soit": 1, "agents": [], "workflows": []})
    assert api.all("/agents") == api.all("/workflows") == []
