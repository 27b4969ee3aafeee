import json

import pytest

from apps.ledger.models import Run
from apps.ledger.worker import children
from tests.support.files import attachment, png
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.providers.media import media_in
from tests.support.upstream import DROP, Answer


@pytest.fixture(autouse=True)
def lead(api):
    api.patch("/agents/support", {"description": "Handles orders."})
    api.post("/agents/support/publish")
    api.apply(agents=[{"name": "lead", "model": "fast", "instructions": "Delegate.", "agents": ["support"]}])


def test_an_agent_hands_work_to_another_which_keeps_its_own_allowlist(api, model, shop):
    model.will(
        calls(("support", {"input": "Refund 7"}), ("refund", {"order": "9"})),
        calls(("refund", {"order": "7"})),
        says("Refunded."),
        says("All done."),
    )

    parent = api.run(agent="lead")

    [child] = api.all(f"/runs?parent_run_id={parent['id']}")
    assert (parent["output"], child["input"], child["output"]) == ("All done.", "Refund 7", "Refunded.")
    assert (parent["cost"], child["cost"]) == ("0.0028", "0.0024")
    assert [sent.path for sent in shop.received] == ["/orders/7/refunds"]
    assert [
        (tool["function"]["name"], tool["function"]["description"])
        for tool in model.received[0].json["tools"]
    ] == [("support", "Handles orders.")]
    assert model.received[3].json["messages"][-2]["content"] == "Refunded."
    evidence = {item["key"]: item["status"] for item in parent["evidence"]}
    assert (evidence["child_workflow"], "fail" in evidence.values()) == ("pass", False)


def test_a_child_is_given_the_files_that_its_parent_was(api, model):
    model.will(calls(("support", {"input": "Read these"})))

    parent = api.run(agent="lead", attachments=[attachment(), attachment("a.txt", "text/plain", "Order 7.")])

    [child], asked = api.all(f"/runs?parent_run_id={parent['id']}"), model.received[1]
    assert ([one.data for one in media_in(asked.json)], b"Order 7." in asked.body) == ([png()], True)
    assert api.get(f"/runs/{child['id']}")["attachments"] == parent["attachments"]
    assert api.steer(parent, "replay", mode="recorded")["status"] == "succeeded"


def test_children_run_side_by_side_while_the_parent_holds_nothing(workspace, api, model):
    model.will(calls(("support", {"input": "a"}), ("support", {"input": "b"})), model.hang, model.hang)
    parent = api.start(agent="lead")

    eventually(lambda: len(model.received) == 3 and api.get(f"/runs/{parent['id']}")["waiting_on"])
    with workspace.scope():
        assert Run.objects.get(id=parent["id"]).lease_expires_at is None

    model.release.set()
    assert api.settled(parent)["status"] == "succeeded"
    assert len(model.received) == 4


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ([calls(("support", {"input": "x"})), Answer("no", 400)], "PROVIDER_ERROR"),
        ([calls(("support", {"text": "x"}))], "VALIDATION_ERROR"),
    ],
)
def test_a_childs_failure_or_refusal_goes_back_to_the_model(api, model, script, code):
    model.will(*script)

    assert api.run(agent="lead")["status"] == "succeeded"
    assert json.loads(model.received[-1].json["messages"][-1]["content"])["error"]["code"] == code


def test_a_child_is_held_to_its_parents_key(api, model, shop):
    model.will(calls(("support", {"input": "x"})), calls(("refund", {"order": "7"})))

    api.with_key("run", allowed_tools=[]).run(agent="lead")

    assert (len(model.received), shop.received) == (4, [])


def test_agents_that_call_each_other_stop_at_the_depth_cap(api, model):
    api.apply(
        agents=[
            {"name": "a", "model": "fast", "agents": ["b"]},
            {"name": "b", "model": "fast", "agents": ["a"]},
        ]
    )

    def always_delegate(request):
        if request.json["messages"][-1]["role"] == "tool":
            return says(request.json["messages"][-1]["content"])
        return calls((request.json["tools"][0]["function"]["name"], {"input": "Again"}))

    model.default = always_delegate

    assert f"nested {children.MAX_DEPTH} deep" in api.run(agent="a")["output"]
    assert len(api.all("/runs")) == children.MAX_DEPTH + 1


def test_one_run_leads_to_only_so_many_others(api, model, monkeypatch):
    monkeypatch.setattr(children, "MAX_DESCENDANTS", 2)
    delegate = calls(("support", {"input": "x"}))
    model.default = lambda request: delegate if b"Delegate." in request.body else says("Done.")

    assert api.run(agent="lead")["error"]["code"] == "MAX_ITERATIONS"
    assert len(api.all("/runs")) == 3


def test_an_agent_that_another_calls_cannot_be_deleted(api):
    assert "agent lead" in api.refused("DELETE", "/agents/support")["message"]


def test_awkward_names_get_stable_distinct_aliases_and_the_record_keeps_the_real_refs(
    workspace, api, model, shop
):
    names = ["a.b", "a_b", "support", "9" + "x" * 63]
    api.apply(tools=[{"name": name, "http": {"url": f"{shop.url}/{name}"}} for name in names])
    workspace.publish("lead", tools=names)
    model.will(lambda request: calls(*((tool["function"]["name"], {}) for tool in request.json["tools"][:4])))

    run = api.run(agent="lead")
    api.run(agent="lead")

    first, again = ([tool["function"]["name"] for tool in sent.json["tools"]] for sent in model.received[::2])
    assert first == again
    assert (len(set(first)), first[1]) == (5, "a_b")
    assert sorted(sent.path for sent in shop.received) == sorted(f"/{name}" for name in names)
    audited = {event["object_name"] for event in api.all(f"/audit-events?run_id={run['id']}")}
    assert audited == {f"tool:http:{name}" for name in names}


def test_a_parent_pauses_when_its_childs_write_is_in_doubt(api, model, shop):
    model.will(calls(("support", {"input": "x"})), calls(("refund", {"order": "7"})))
    shop.will(DROP)

    parent = api.run(agent="lead")

    [child] = api.all(f"/runs?parent_run_id={parent['id']}")
    assert (parent["status"], child["status"]) == ("paused", "paused")
    assert parent["waiting_on"] == {"kind": "run", "id": child["id"], "reason": "in_doubt"}
    assert (len(shop.received), len(model.received)) == (1, 2)
