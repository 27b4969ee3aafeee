import pytest
from hypothesis import given
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from apps.core.data import expressions, yaml_files
from apps.core.errors import Invalid
from apps.workflows import templates
from tests.support.api import fields_in
from tests.support.graphs import (
    REFUND_ORDER,
    approval,
    child,
    condition,
    foreach,
    graph,
    llm,
    lookup,
    orders,
    refund,
    value,
    wait,
)

READS_B = value("{{ nodes.b.output }}")
DEEP = foreach([], {"l2": foreach([], {"l3": foreach([], {"l4": foreach([], {"x": value()})})})})

MISTAKES = [
    ({"a": value(), "b": value()}, "a>b b>a", "nodes[0]", "In the node a: It is in a cycle: a -> b -> a."),
    ({"a": value()}, "a>a", "nodes[0]", "It is in a cycle: a -> a."),
    ({"pay": value()}, "pay>pai", "edges[0].to", "There is no node 'pai' beside this edge. Did you mean"),
    ({"a": READS_B}, "", "nodes[0].value", "In the node a: There is no node 'b'."),
    ({"a": READS_B, "b": value()}, "", "nodes[0].value", "In the node a: It reads b, which is not upstream"),
    ({"a": READS_B, "b": value()}, "a>b", "nodes[0].value", "not upstream"),
    ({"a": condition("has(nodes['a'].output)")}, "", "nodes[0].when", "It reads a, which is not upstream"),
    ({"a": value("{{ nodes[input.n] }}")}, "", "nodes[0].value", "Name the node that it reads"),
    (
        {"b": value(), "a": value("{{ nodes.b.result }}")},
        "b>a",
        "nodes[1].value",
        "has only status, output, error",
    ),
    (
        {"a": value({"x": ["{{ 1 + }}"]})},
        "",
        "nodes[0].value.x[0]",
        "In the node a: {{ 1 + }} is not valid CEL",
    ),
    ({"a": value("{{ item }}")}, "", "nodes[0].value", "undeclared reference to 'item'"),
    ({"a": condition("{{ true }} && {{ true }}")}, "", "nodes[0].when", "Give one expression."),
    ({"a-b": value(), "c": value("{{ nodes.a-b.output }}")}, "", "nodes[1].value", "nodes['a-b']"),
    (
        {"a": refund(tool="refnud")},
        "",
        "nodes[0].tool",
        "In the node a: There is no tool 'refnud'. Did you mean",
    ),
    ({"a": llm(model="slow")}, "", "nodes[0].model", "In the node a: There is no model 'slow'."),
    ({"a": child("other")}, "", "nodes[0].workflow", "In the node a: There is no workflow 'other'."),
    ({"a": approval(approvers={"groups": ["cfo"]})}, "", "nodes[0].approvers.groups[0]", "There is no group"),
    ({"a": {"type": "http", "url": "x"}}, "", "nodes[0].type", "In the node a: Use one of: llm, tool"),
    ({"a": refund(argumnets={})}, "", "nodes[0].argumnets", "Did you mean 'arguments'"),
    ({"a": refund(arguments="order")}, "", "nodes[0].arguments", "Expected an object"),
    (
        {"a": {**wait(1), "until": "2030-01-01T00:00Z"}},
        "",
        "nodes[0].seconds",
        "exactly one of seconds and until",
    ),
    ({"a": {"type": "wait", "until": "2030-01-01 08:00"}}, "", "nodes[0].until", "with its offset"),
    ({"a": wait(-1)}, "", "nodes[0].seconds", "from 0 to"),
    ({"a": value(), "b": value()}, "a-true>b", "edges[0].when", "The node a is no condition"),
    ({"a": value(), "b": value()}, "a>b a>b", "edges[1]", "appears twice"),
    ({"a/b": value()}, "", "nodes[0].id", "Use up to 48 letters"),
    ({"a": value(), "b": {**value(), "id": "a"}}, "", "nodes[1].id", "Another node has this id."),
    ({"l": foreach([], {"a": READS_B}), "b": value()}, "", "nodes[0].nodes[0].value", "not upstream"),
    ({"l": foreach([], {"b": value()}), "a": READS_B}, "l>a", "nodes[1].value", "There is no node 'b'."),
    ({"l": foreach([], {})}, "", "nodes[0].nodes", "In the node l: Add at least one node."),
    ({"l": DEEP}, "", "nodes[0].nodes[0].nodes[0].nodes[0].nodes", "nested 3 deep"),
    ({}, "", "nodes", "Add at least one node."),
]


def test_each_mistake_is_one_error_that_names_its_node(api):
    for nodes, edges, place, words in MISTAKES:
        errors = api.refused("POST", "/workflows", {"name": "flow", **graph(nodes, edges)})["details"][
            "errors"
        ]

        assert [(error["field"], words in error["message"]) for error in errors] == [(place, True)], errors
    assert api.all("/workflows") == []


def test_whatever_stands_for_a_node_or_an_edge_gets_a_clear_error(api):
    for odd in (
        None,
        1,
        "a",
        [],
        {},
        {"id": [], "type": {}},
        {"id": 5, "type": "foreach", "nodes": 1},
        {"from": {}},
    ):
        for body in ({"nodes": [odd]}, {**graph({"a": value()}), "edges": [odd]}, {"nodes": odd}):
            assert api.refused("POST", "/workflows", {"name": "flow", **body})["code"] == "VALIDATION_ERROR"


def test_a_manifest_with_a_workflow_applies_once_and_exports_as_it_was(api):
    [change] = api.post("/apply", REFUND_ORDER)["changes"]
    exported = api.get("/export")

    assert (change["kind"], change["version"], change["publish_status"]) == ("workflow", 1, "published")
    assert (
        exported["workflows"][0]["nodes"] == yaml_files.read(REFUND_ORDER.encode())["workflows"][0]["nodes"]
    )
    for again in (REFUND_ORDER, exported):
        assert {change["action"] for change in api.post("/apply", again)["changes"]} == {"unchanged"}
    assert "used by agent support, workflow refund-order" in api.refused("DELETE", "/tools/refund")["message"]


def test_a_versions_differences_read_as_sentences(api):
    def define(*inside, edges, **nodes):
        each = {"type": "foreach", "items": "input.orders", **graph(dict(inside))}
        api.define({"large": {"type": "condition", "when": "true"}, "each": each, **nodes}, edges)

    define(("look", lookup()), edges="large-true>each each>pay", pay=refund())
    define(("look", {**lookup(), "max_attempts": 2}), ("more", lookup()), edges="large-false>each")
    page = LexborHTMLParser(api.pages.get("/console/workflows/flow/versions/").text)
    said = {
        one.css_first("p").text(): [li.text() for li in one.css("li")]
        for one in page.css("section.difference")
    }

    assert said.pop("Adds the node “more” (Call a tool) in the loop “each”")[0] == "Tool: the tool lookup"
    assert said.pop("Removes the node “pay” (Call a tool)")[0] == "Tool: the tool refund"
    assert said == {
        "Changes the node “look” (Call a tool) in the loop “each”": ["Attempts changes from none to 2."],
        "Adds edges": ["From “large” to “each”, if false."],
        "Removes edges": ["From “large” to “each”, if true.", "From “each” to “pay”."],
    }


def test_the_sentences_leave_out_no_change_and_cut_a_long_text_to_its_change(api):
    for source, most in (("a", 10), ("b", 9999)):
        prompt = f"{'Be kind. ' * 200}Refund up to {most} dollars. {'Be brief. ' * 200}End."
        api.define({"page": value({"token": f"{{{{ input.{source} }}}}"}), "ask": llm(prompt=prompt)})
    page = LexborHTMLParser(api.pages.get("/console/workflows/flow/versions/").text)

    around = "“…kind. Be kind. Be kind. Refund up to {} dollars. Be brief. Be brief. Be brief. Be …”".format
    assert [line.text() for line in page.css("section.difference li")] == [
        "Value changes from token: {{ input.a }} to token: {{ input.b }}.",
        f"Prompt changes from {around(10)} to {around(9999)}.",
    ]


def test_versions_are_published_compared_and_rolled_back(api, shop):
    api.define({"call": lookup()})
    assert api.patch("/workflows/flow", graph({"call": refund()}))["has_unpublished_changes"] is True
    assert api.flow()["version"] == 1

    assert api.post("/workflows/flow/publish")["version"] == 2
    diff = api.get("/workflows/flow/diff")
    assert diff["capabilities"] == {"added": ["tool:http:refund"], "removed": ["tool:http:lookup"]}
    assert "+    tool: tool:http:refund" in diff["graph"]
    assert "tool:http:refund" in api.pages.get("/console/workflows/flow/versions/").text
    api.post("/workflows/flow/rollback", {"version": 1})

    assert [api.flow(version=number)["version"] for number in (None, 2)] == [1, 2]
    assert (len(orders(shop, "GET")), len(orders(shop))) == (2, 1)


def test_a_test_runs_the_draft_in_a_sandbox_and_makes_no_version(api, shop):
    api.post("/workflows", {"name": "flow", **graph({"look": lookup(), "pay": refund()}, "look>pay")})

    run = api.post("/workflows/flow/test?wait=50")

    assert (run["version"], run["sandbox"], run["output"]["dry_run"]) == (0, True, True)
    assert api.steer(run, "replay", mode="live")["sandbox"] is True
    assert (api.all("/workflows/flow/versions"), orders(shop), api.failed_evidence(run)) == ([], [], [])
    assert api.refused("POST", "/workflows/flow/runs")["code"] == "CONFLICT"
    assert api.refused("POST", "/workflows/flow/runs", {"version": 0})["code"] == "VALIDATION_ERROR"
    assert api.post("/workflows/flow/publish")["version"] == 1


def test_the_editor_does_not_save_over_a_draft_that_has_changed_meanwhile(api):
    api.define({"one": value([1e-7, 1e22, 1.0, 2**70, "no", "\N{GRINNING FACE}\x85\n"])})
    opened = fields_in(api.pages.get("/console/workflows/flow/").text)["opened"]

    def save(number):
        definition = yaml_files.write({"name": "flow", **graph({"one": value(number)})})
        return api.pages.post(
            "/console/workflows/flow/", action="save", opened=opened, definition=definition
        ).json()

    assert save(2)["location"] == "/console/workflows/flow/"
    assert save(3)["conflict"]["contested"] == ["You both changed value in the node one. Yours is kept."]
    assert api.get("/workflows/flow")["nodes"][0]["value"] == 2


@pytest.mark.parametrize(
    ("source", "paths"),
    [
        ("input.a.b + nodes['x-y'].output[\"k\"]", ["input.a.b", "nodes.x-y.output.k"]),
        ("input.list.size() + input.list[0].n", ["input.list"]),
        ("'nodes.a' + r'\\' + item.?nodes . input // nodes.b", ["item.nodes.input"]),
        ("f(1).input + my_input + input[index]", ["input", "index"]),
    ],
)
def test_the_values_that_an_expression_reads(source, paths):
    assert [".".join(path) for path in templates.paths_in(source)] == paths


_NAMES = st.sampled_from("abc")
_VALUES = st.recursive(st.integers(0, 3), lambda inner: st.dictionaries(_NAMES, inner), max_leaves=8)
_PATHS = st.lists(_NAMES, max_size=3).map(lambda names: ".".join(["input", *names]))
_FORMS = st.sampled_from(["{}", "has({}.a)", "{}.size()", "'b' in {}", "{}.?c.orValue(9)", "{}['a']"])


@given(_VALUES, st.lists(st.builds(str.format, _FORMS, _PATHS), min_size=1, max_size=3))
def test_an_expression_gives_the_same_with_only_the_values_that_it_names(run_input, parts):
    def result(render):
        try:
            return render(f"{{{{ [{', '.join(parts)}] }}}}", {"input": run_input}, "")
        except Invalid:
            return "fails"

    assert result(templates.render) == result(expressions.render)
