"""The editor's test run, and the graph that shows a run."""

import json
import re

from tests.support.api import text_of
from tests.support.graphs import BROKEN, approval, condition, foreach, graph, lookup, refund, value, wait

TEST = "/console/workflows/flow/test/"


def shown(nodes, edges="", **fields):
    return json.dumps({"name": "flow", **graph(nodes, edges), **fields})


def drawn(member, run, query=""):
    """Every node of the run's drawing, by its key."""
    page = member.pages.get(f"/console/runs/{run['id']}/graph/{query}").text

    def within(part):
        for node in part["nodes"]:
            yield node["key"], node
            yield from within(node["body"]) if node["body"] else ()

    return dict(within(json.loads(re.search(r"data-drawing hidden><script[^>]*>(.*?)</script>", page)[1])))


def test_a_test_runs_the_posted_definition_with_its_own_input_and_saves_nothing(api):
    api.define({"old": value()})
    stored = api.get("/workflows/flow")
    definition = shown({"new": value("{{ input.n + 1 }}")}, input_schema={"required": ["n"]})

    assert "This field is required" in api.pages.post(TEST, definition=definition).text
    assert "field_0" in api.pages.post(TEST, definition=definition, unfilled="", field_0="1").text
    assert api.all("/runs") == []
    api.pages.post(TEST, definition=definition, field_0="1")

    [run] = api.all("/runs")
    assert (api.ended(run)["output"], run["sandbox"], api.get("/workflows/flow")) == (2, True, stored)


def test_a_definition_that_could_not_be_saved_is_not_run(workspace, api):
    api.define({"old": value()})
    api.define({"secret": value()}, name="closed", restricted=True)
    dev = workspace.member("dev")

    for nodes, reason in (
        ({"a": value("{{ nodes.b.output }}")}, "There is no node"),
        ({"a": {**refund(), "arguments": {}}}, "This is required"),
        ({"a": {"type": "workflow", "workflow": "closed"}}, "is restricted"),
    ):
        assert reason in dev.pages.post(TEST, definition=shown(nodes)).text

    assert workspace.member("viewer").pages.post(TEST, definition=shown({"a": value()})).status_code == 403
    assert api.all("/runs") == []


def test_the_editor_is_never_given_a_loop_that_it_cannot_draw(api):
    definition = shown({"all": {"type": "foreach", "items": [], "nodes": {}}})

    reply = api.pages.post("/console/new-workflow/", action="check", definition=definition).json()

    assert ([*reply], [*reply["problems"]]) == (["problems"], ["nodes[0].nodes"])


def test_a_loop_shows_its_failed_item_unless_another_is_asked_for(api):
    body = {"odd": condition("item == 1"), "inner": foreach([0], {"deep": BROKEN})}
    api.define({"all": foreach([0, 1, 2], body, "odd-true>inner", on_error="continue")})
    run = api.flow()

    first, asked = drawn(api, run), drawn(api, run, "?loop=all&item=2")

    assert (first["all"]["caption"], first["all/inner/deep"]["status"]) == ("Item 1", "failed")
    assert (asked["all/inner"]["status"], asked["all/inner/deep"]["status"]) == ("skipped", "")


def test_a_sandbox_marks_what_it_stood_in_for_and_offers_only_real_fields(api):
    api.define({"look": lookup(), "ask": approval(), "pay": refund(), "nap": wait(600)}, "ask>pay")

    nodes = drawn(api, api.flow(sandbox=True))

    assert [node["badge"] for node in nodes.values()] == ["succeeded", "would ask", "not sent", "would wait"]
    assert nodes["look"]["output"]["properties"] == {"ok": {"type": "boolean", "example": "true"}}
    assert "output" not in nodes["pay"]


def test_a_drawing_has_no_content_or_template_that_its_reader_may_not_see(workspace, api):
    api.define({"say": value("Dear {{ input.name }}"), "look": lookup()})
    viewer, user = workspace.member("viewer"), workspace.member("user")
    api.post("/grants", {"workflow": "flow", "member": user.email, "permission": "run"})
    theirs, own = api.flow({"name": "hidden-name"}, sandbox=True), user.flow({"name": "x"})

    assert "hidden-name" in str(drawn(api, theirs))
    assert "hidden-name" not in viewer.pages.get(f"/console/runs/{theirs['id']}/graph/").text
    assert drawn(viewer, theirs)["say"]["value"] == "Dear {{ input.name }}"
    assert "{{" not in user.pages.get(f"/console/runs/{own['id']}/").text


def test_only_a_workflows_run_has_a_graph(api):
    assert api.pages.get(f"/console/runs/{api.run()['id']}/graph/").status_code == 404


def test_a_nodes_fields_are_shown_as_labelled_values_and_redacted(api):
    api.define({"same": value("{{ input }}")})
    run = api.flow({"first_name": "<b>Kept</b>", "password": "hidden-word"}, sandbox=True)

    page = api.pages.get(f"/console/runs/{run['id']}/graph/")

    for part in ("[data-about=same]", "[data-summary]"):
        assert "First name <b>Kept</b>" in text_of(page, f"{part} .values")
    assert "hidden-word" not in page.text
