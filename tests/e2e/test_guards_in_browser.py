"""The editor, the rule's form and a run's graph keep a guard a guard."""

import pytest
from playwright.sync_api import expect

from tests.e2e.test_workflows_in_browser import add_node, node, press
from tests.support.browser import fill, sign_in, signed_in_page
from tests.support.graphs import approval, condition, lookup, orders, refund, value
from tests.support.network import eventually
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser

EDITOR = "/console/workflows/flow/"


@pytest.fixture
def page(workspace, api):
    with signed_in_page(workspace.url, api.email, PASSWORD, viewport={"width": 1400, "height": 900}) as page:
        yield page


@pytest.fixture
def viewer(workspace):
    """May see runs, but not what a condition gave."""
    return workspace.member("viewer")


def publish(page, api):
    """Returns the published workflow's edges, in the short form."""
    version = api.get("/workflows/flow")["version"]
    with page.expect_navigation():
        press(page, "Publish")
    saved = eventually(lambda: (found := api.get("/workflows/flow"))["version"] > version and found)
    return {
        f"{edge['from']}-{edge.get('when', '')}>{edge['to']}".lower().replace("->", ">")
        for edge in saved["edges"]
    }


def test_removing_a_node_keeps_the_edge_across_the_gap(page, api, shop):
    nodes = {"large": condition("input.amount > 100"), "look": lookup(), "pay": refund(), "undo": refund("8")}
    api.define(nodes, "large-true>look look>pay look-error>undo")
    page.goto(EDITOR)

    node(page, "look").click()
    press(page, "Remove the node")
    expect(page.get_by_role("alert")).to_contain_text("Only the error edge of look leads to undo.")
    for name in ("undo", "look"):
        node(page, name).click()
        page.keyboard.press("Delete")

    assert publish(page, api) == {"large-true>pay"}
    assert (api.flow({"amount": 5})["status"], orders(shop)) == ("succeeded", [])


def test_an_approval_goes_between_a_node_and_its_successor_and_warns_if_it_guards_nothing(page, api, shop):
    nodes = {"open": condition("true"), "look": lookup(), "pay": refund()}
    api.define(nodes, "open-true>look look>pay")
    page.goto(EDITOR)

    node(page, "pay").click()
    add_node(page, "approval")
    fill(page, {"Message": "Too late?"})
    expect(page.locator("[data-warnings]")).to_contain_text("This approval guards nothing")
    expect(node(page, "approval")).to_contain_text("guards nothing")
    press(page, "Remove the node")
    for name in ("look", "open"):
        node(page, name).click()
        add_node(page, "approval")
        fill(page, {"Message": "Go on?"})
    press(page, "Choose the edge to look")
    add_node(page, "condition")
    fill(page, {"Condition": "true"})

    assert publish(page, api) == {
        *(
            "open-true>approval2",
            "approval2>condition",
            "condition-true>look",
            "look>approval",
            "approval>pay",
        )
    }
    expect(page.locator("[data-warnings]")).to_be_hidden()
    assert (api.flow()["status"], shop.received) == ("waiting_approval", [])


def test_text_stays_text_and_another_tool_checks_the_arguments_again(page, api, shop):
    schema = {"properties": {"order": {"type": "integer"}, "why": {"type": "string"}}, "required": ["why"]}
    api.post("/tools", {"name": "cancel", "http": {"url": f"{shop.url}/cancel"}, "input_schema": schema})
    api.define({"pay": refund()})
    page.goto(EDITOR)

    node(page, "pay").click()
    fill(page, {"Value of order": "12345", "Value of amount": "5"})
    publish(page, api)
    assert api.get("/workflows/flow")["nodes"][0]["arguments"] == {"order": "12345", "amount": 5}
    assert (api.flow()["status"], orders(shop)) == ("succeeded", ["12345"])

    node(page, "pay").click()
    expect(page.get_by_label("Value of order")).to_have_value("12345")
    page.get_by_label("Tool", exact=True).select_option(label="tool:http:cancel")
    press(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("pay \u203a Arguments \u203a why: This is required.")
    expect(page.locator("[data-warnings]")).to_contain_text("cancel lists no argument 'amount'")
    fill(page, {"Value of why": "true", "Value of amount": ""})
    publish(page, api)
    api.flow()
    assert shop.received[-1].json == {"order": 12345, "why": "true"}


def test_a_stale_editor_shows_what_changed_keeps_the_typing_and_then_saves_both(page, api):
    api.define({"look": lookup(), "pay": refund()}, "look>pay")
    other = sign_in(page.context.browser.new_page(base_url=api.url), api.email, PASSWORD)
    for tab in (page, other):
        tab.goto(EDITOR)
    node(other, "look").click()
    add_node(other, "approval")
    fill(other, {"Message": "<b>Pay?</b>"})
    publish(other, api)

    node(page, "pay").click()
    fill(page, {"Value of amount": "25"})
    press(page, "Publish")

    expect(page.get_by_label("What has changed").locator("ins", has_text="<b>Pay?</b>")).to_be_visible()
    expect(node(page, "approval")).to_be_visible()
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    assert api.get("/workflows/flow")["version"] == 2
    assert publish(page, api) == {"look>approval", "approval>pay"}
    assert api.get("/workflows/flow")["nodes"][1]["arguments"] == {"order": "7", "amount": 25}


def test_a_rule_that_would_deny_by_mistake_is_not_saved(page, api):
    page.goto("/admin/policy/rule/add/")
    fill(page, {"Name": "large", "When": "args.amount > 100"})
    press(page, "Backtest")
    expect(page.get_by_text("model:fast, which have no argument 'amount'")).to_be_visible()
    page.get_by_label("tool:http:refund").check()
    fill(page, {"When": "args.amont > 100"})
    press(page, "Save")

    expect(page.get_by_text("has no argument 'amont'. Did you mean 'amount'?")).to_be_visible()
    assert api.all("/rules") == []


def test_a_runs_graph_shows_only_the_path_that_was_taken(viewer, page, api):
    nodes = {"large": condition("input.amount > 100"), "ask": approval(), "pay": refund(), "no": value()}
    api.define(nodes, "large-true>ask large-false>pay ask>pay ask-false>no")

    def edges_of(run, tab=page):
        """The states of large>ask, large>pay, ask>pay and ask>no."""
        tab.goto(f"/console/runs/{run['id']}/")
        expect(tab.locator(".edge")).to_have_count(4)
        return [edge.get_attribute("class").split()[1] for edge in tab.locator(".edge").all()]

    large = api.flow({"amount": 500})
    assert edges_of(large) == ["taken", "untaken", "undecided", "undecided"]
    api.decide()
    assert edges_of(api.ended(large)) == ["taken", "untaken", "taken", "untaken"]
    assert edges_of(api.flow({"amount": 5})) == ["untaken", "taken", "untaken", "untaken"]
    rejected = api.flow({"amount": 500})
    api.decide("reject")
    assert edges_of(api.ended(rejected)) == ["taken", "untaken", "untaken", "taken"]
    theirs = sign_in(page.context.browser.new_page(base_url=api.url), viewer.email, PASSWORD)
    assert edges_of(large, theirs) == ["taken", "untaken", "taken", "untaken"]
