import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import fill, signed_in_page
from tests.support.graphs import SLOW, by_order, foreach, orders, value
from tests.support.network import eventually
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser

CLICK_AND_SEE_IF_INERT = "button => (button.click(), button.closest('#editor').inert)"


@pytest.fixture
def page(workspace, api):
    with signed_in_page(workspace.url, api.email, PASSWORD, viewport={"width": 1400, "height": 900}) as page:
        yield page


def node(page, name):
    return page.locator(".node").filter(has=page.get_by_text(name, exact=True))


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def add_node(page, kind):
    press(page, "Add a node")
    page.locator(f".options [value={kind}]").click()


def add(page, kind, name):
    add_node(page, kind)
    fill(page, {"Id": name})
    page.keyboard.press("Tab")
    expect(node(page, name)).to_be_visible()


def test_a_branching_workflow_is_drawn_run_and_seen_to_finish(page, api, shop):
    by_order(shop, A7=SLOW)
    page.get_by_role("link", name="Workflows").click()
    page.get_by_role("link", name="New workflow").click()
    fill(page, {"Name": "refunds"})
    for name, kind in (("order", "text"), ("amount", "number")):
        page.get_by_label("Type").last.select_option(label=kind)
        page.get_by_label("Field", exact=True).last.fill(name)

    add(page, "condition", "positive")
    fill(page, {"Condition": "input.amount >"})
    expect(node(page, "positive")).to_contain_text(re.compile("Condition: .*is not valid CEL"))
    fill(page, {"Condition": "input.amount > 0"})
    add(page, "tool", "pay")
    page.get_by_label("Tool", exact=True).select_option(label="tool:http:refund")
    fill(page, {"Value of order": "{{ input.order }}", "Value of amount": "{{ input.amount }}"})
    node(page, "positive").click()
    add(page, "transform", "done")
    fill(page, {"Value": "The refund {{ nodes.pay.status }}."})
    expect(node(page, "done")).to_contain_text("It reads pay, which is not upstream")
    node(page, "pay").locator(".port").drag_to(node(page, "done"))
    expect(page.locator(".node.invalid")).to_have_count(0)
    add(page, "wait", "mistake")
    press(page, "Remove the node")
    press(page, "Publish")

    page.get_by_role("link", name="Run", exact=True).click()
    fill(page, {"order": "A7", "amount": "12"})
    press(page, "Start the run")
    expect(node(page, "pay")).to_contain_text("running")
    node(page, "done").click()
    shop.release.set()

    expect(page.locator("[data-status=succeeded]")).to_be_visible()
    expect(page.locator("[data-about=done]")).to_contain_text("The refund succeeded.")
    expect(page.locator(".node.succeeded")).to_have_count(3)
    assert api.get("/workflows/refunds")["edges"] == [
        {"from": "positive", "to": "pay", "when": True},
        {"from": "positive", "to": "done", "when": False},
        {"from": "pay", "to": "done"},
    ]
    assert orders(shop) == ["A7"]


def test_the_canvas_and_the_yaml_are_one_definition_and_a_test_runs_it(page, api):
    big = 2**70 + 1
    loop = foreach([1, 2], {"each": value("<b>{{ item + nodes.base.output.n }}</b>")})
    api.define({"base": value({"n": 10, "big": big}), "loop": loop}, "base>loop")
    page.goto("/console/workflows/flow/")
    text = page.get_by_label("The workflow as YAML")

    node(page, "base").click()
    fill(page, {"Id": "start"})
    press(page, "YAML")
    expect(text).to_have_value(re.compile(r"nodes\.start\.output"))
    written = text.input_value()
    text.fill(f"{written}  broken: [")
    expect(page.get_by_label("Undo")).to_be_disabled()
    press(page, "Canvas")
    expect(page.get_by_role("alert")).to_be_visible()
    text.fill(written.replace("id: each", "id: every"))
    press(page, "Canvas")
    node(page, "every").click()
    page.keyboard.press("Delete")
    expect(node(page, "every")).to_have_count(0)
    press(page, "Undo")
    press(page, "Test run")
    press(page, "Start the test")

    expect(page.locator(".node.succeeded")).to_have_count(3)
    run_page = page.get_by_role("link", name="Open the whole run").get_attribute("href")
    with page.expect_navigation():
        press(page, "Save draft")
    # The steps outlast the save.
    expect(page.get_by_text("Saved the draft.")).to_be_visible()
    press(page, "Redo")
    expect(node(page, "every")).to_have_count(0)
    press(page, "Undo")
    expect(node(page, "every")).to_have_count(1)
    page.goto(run_page)
    node(page, "loop").click()
    fill(page, {"Item": "1"})
    with page.expect_navigation():
        press(page, "Show")
    node(page, "every").click()
    expect(page.locator("[data-about='loop/every']")).to_contain_text("<b>12</b>")
    saved = api.get("/workflows/flow")
    assert (saved["version"], saved["nodes"][0]) == (1, {"id": "start", **value({"n": 10, "big": big})})


def test_editing_loses_no_field_and_a_new_id_changes_only_what_reads_that_node(page, api):
    inner = foreach("nodes.base.output.list", {"each": value("nodes.base is {{ nodes['base'].output.n }}")})
    api.define({"base": value({"n": 1, "list": [1]}), "loop": inner}, "base>loop")
    page.goto("/console/workflows/flow/")

    node(page, "base").click()
    fill(page, {"Id": "each"})
    page.keyboard.press("Tab")
    expect(page.get_by_text("Another node has this id.")).to_be_visible()
    fill(page, {"Id": "the-start"})
    page.keyboard.press("Tab")
    (spare := page.get_by_label("Field", exact=True).nth(2)).fill("n")
    press(page, "Publish")
    expect(spare).to_have_js_property("validationMessage", "Two fields have this name.")
    assert api.get("/workflows/flow")["version"] == 1
    spare.fill("")
    press(page, "Input and settings")
    fill(page, {"Deadline in seconds": "-1"})
    press(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("Deadline in seconds: Ensure")
    fill(page, {"Deadline in seconds": ""})
    with page.expect_navigation():
        # Nothing can be edited while a save is under way, since the page is about to be left.
        assert page.get_by_role("button", name="Publish").evaluate(CLICK_AND_SEE_IF_INERT)

    eventually(lambda: api.get("/workflows/flow")["version"] == 2)
    start, loop = api.get("/workflows/flow")["nodes"]
    assert (start["value"], loop["items"]) == ({"n": 1, "list": [1]}, "nodes['the-start'].output.list")
    assert loop["nodes"][0]["value"] == "nodes.base is {{ nodes['the-start'].output.n }}"


def test_a_schedule_is_previewed_saved_and_run_now(page, api):
    page.get_by_role("link", name="Schedules").click()
    page.get_by_role("link", name="New schedule").click()
    fill(page, {"Name": "digest", "Input": "Summarise.", "Time zone": "Asia/Tokyo"})
    fill(page, {"Repeats": "By a cron expression", "Cron": "30 25 * * *"})
    expect(page.locator("[data-preview]")).to_contain_text("Bad hour")
    fill(page, {"Cron": "30 7 1 1 *"})
    expect(page.locator("[data-preview]")).to_contain_text(re.compile(r"1 Jan \d+, 07:30 JST"))
    press(page, "Save")

    press(page, "Run now")

    expect(page.locator("[data-status=succeeded]")).to_contain_text("Done.")
    assert api.get("/schedules/digest")["next_run_at"].endswith("-12-31T22:30:00Z")
