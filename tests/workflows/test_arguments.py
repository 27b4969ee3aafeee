"""A tool node's arguments are checked against the tool's schema, wherever the workflow is saved."""

import json

import pytest

from tests.support.furniture import ORDER
from tests.support.graphs import approval, foreach, graph, orders, refund, value

STRICT = {
    "type": "object",
    "properties": {
        "order": {"type": "string", "pattern": "^[0-9]+$"},
        "amount": {"type": "number", "maximum": 500},
        "lines": {"type": "array", "items": {"type": "integer"}},
        "to": {"anyOf": [{"type": "object", "required": ["iban"]}, {"type": "null"}]},
    },
    "required": ["order"],
    "additionalProperties": False,
    "if": {"properties": {"order": {"not": {"const": "1"}}}},
    "then": {"required": ["amount"]},
}


def test_every_way_of_saving_refuses_arguments_that_the_tool_would(api):
    flow = {"name": "flow", **graph({"each": foreach([1], {"pay": refund(12345)})})}
    place, text = "nodes[0].nodes[0].arguments.order", "In the node pay: The tool takes text here."

    page = api.pages.post("/console/new-workflow/", action="save", definition=json.dumps(flow)).json()
    route = api.refused("POST", "/workflows", flow)
    manifest = api.refused("POST", "/apply", {"soit": 1, "workflows": [flow]})

    assert page["problems"][place].startswith(text)
    assert route["message"].startswith(f"{place}: {text}")
    assert manifest["message"].startswith(f"workflows[0].{place}: {text}")
    assert api.all("/workflows") == []


def test_only_what_no_template_could_put_right_is_refused(api):
    api.patch("/tools/refund", {"input_schema": STRICT})
    api.post("/workflows", {"name": "flow", **graph({"one": value()})})
    cases = [
        ({"order": "1"}, []),
        ({"order": "{{ input.order }}"}, []),
        ({"order": "0{{ input.n }}", "amount": "{{ input.n }}", "lines": [1, "{{ input.n }}"]}, []),
        ({"order": "1", "to": "{{ input.to }}"}, []),
        ("{{ input }}", []),
        ({"amount": 5}, ["order"]),
        ({"order": "2"}, ["amount"]),
        ({"order": "{{ input.order }}", "amount": 501}, ["amount"]),
        ({"order": "1", "amount": "${{ input.n }}"}, ["amount"]),
        ({"order": "1", "lines": ["{{ input.n }}", "two"]}, ["lines[1]"]),
        ({"order": "1", "amont": "{{ input.n }}"}, ["amont"]),
    ]

    for arguments, wrong in cases:
        reply = api.send("PATCH", "/workflows/flow", graph({"pay": refund(arguments=arguments)}))
        found = [] if reply.is_success else [one["field"] for one in reply.json()["details"]["errors"]]
        assert found == [f"nodes[0].arguments.{name}" for name in wrong], arguments


def test_a_stored_version_that_no_longer_fits_still_opens_runs_and_is_rolled_back_to(api, shop):
    api.patch("/tools/refund", {"input_schema": {"type": "object"}})
    nodes = {"pay": refund(7), "sorry": value("sorry")}
    api.define(nodes, "pay-error>sorry")
    api.post("/workflows", {"name": "draft", **graph(nodes)})
    api.patch("/tools/refund", {"input_schema": ORDER})

    [warning] = api.define(nodes, "pay-error>sorry", description="Newer.")["warnings"]

    assert "In the node pay: The tool takes text here." in warning
    assert api.post("/workflows/flow/rollback", {"version": 1})["version"] == 1
    assert "The tool takes text here." in api.pages.get("/console/workflows/flow/").text
    assert (api.flow()["output"], orders(shop)) == ("sorry", [])
    assert api.patch("/workflows/draft", {"description": "Still to do."})["description"] == "Still to do."
    assert "takes text" in api.refused("POST", "/workflows/draft/publish")["message"]


@pytest.mark.parametrize(
    ("nodes", "edges", "warning"),
    [
        (
            {"pay": refund(arguments={"order": "7", "amont": 5})},
            "",
            "no argument 'amont'. Did you mean 'amount'?",
        ),
        (
            {"one": value(), "ask": approval(), "pay": refund()},
            "one>ask one>pay",
            "ask: This approval guards nothing",
        ),
    ],
)
def test_a_manifest_is_warned_of_what_would_run_but_not_as_meant(api, nodes, edges, warning):
    [found] = api.define(nodes, edges)["warnings"]

    assert warning in found


def test_the_editor_answers_whatever_an_unfinished_tool_node_holds(api):
    api.define({"pay": refund()})
    odd = [
        "[]",
        "{a: 1}",
        "7",
        "null",
        ".nan",
        '"\\0"',
        "{1: 2, b: 3}",
        "{order: '{{'}",
        "{order: 2030-01-01}",
    ]

    for text in odd:
        for fields in (f"tool: {text}", f"tool: refund, arguments: {text}"):
            definition = f"{{name: flow, nodes: [{{id: pay, type: tool, {fields}}}]}}"
            reply = api.pages.post("/console/workflows/flow/", action="save", definition=definition)
            assert "problems" in reply.json(), fields
