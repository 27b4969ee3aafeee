"""A builder moves around a large workflow, edits it inside its loops, and tests it on the canvas."""

import pytest
from playwright.sync_api import expect

from tests.e2e.test_every_page import inspecting
from tests.e2e.test_workflows_in_browser import add_node, node, press
from tests.support.browser import fill
from tests.support.graphs import (
    SLOW,
    approval,
    by_order,
    condition,
    foreach,
    lookup,
    orders,
    question,
    refund,
    value,
    wait,
)

pytestmark = pytest.mark.browser

INPUT = {
    "type": "object",
    "required": ["order"],
    "properties": {
        "order": {"type": "string"},
        "gift note": {"type": "object", "required": ["text"]},
        "lines": {"type": "array", "items": {"required": ["sku"]}, "default": [{"sku": "a"}, {"sku": "b"}]},
    },
}
SCALE_IF_WHOLE = """canvas => {
    const outer = canvas.getBoundingClientRect(), nodes = [...canvas.querySelectorAll('.node')];
    const isIn = ({left, right, top, bottom}) =>
        left >= outer.left && right <= outer.right && top >= outer.top && bottom <= innerHeight;
    return nodes.every(node => isIn(node.getBoundingClientRect()))
        && nodes[0].getBoundingClientRect().width / nodes[0].offsetWidth;
}"""


def twenty_nodes(api):
    body = {"first": value("{{ item }}"), "inner": foreach([1], {"deep": value()}), "last": value()}
    nodes = {
        "look": lookup("{{ input.order }}"),
        "known": condition("true"),
        "aside": value(),
        "ask": approval(),
        "pay": refund(),
        "lines": foreach("input.lines", body, "first>inner inner>last"),
        "pause": wait(3600),
        "why": question("Why?", schema={"required": ["reason"]}),
        **{f"n{number}": value() for number in range(8)},
    }
    chain = " ".join(f"n{number}>n{number + 1}" for number in range(7))
    edges = "look>known known-true>ask known-false>aside ask>pay pay>lines lines>pause pause>why why>n0"
    api.define(nodes, f"{edges} {chain}", input_schema=INPUT)


def open_picker(page, label):
    box = page.get_by_label(label, exact=True)
    page.locator(".templated").filter(has=box).get_by_label("Insert a value").click()
    return box


def offered(page):
    return set(page.locator(".picker button").evaluate_all("all => all.map(one => one.value)"))


def pick(page, words):
    page.get_by_label("Search the values").fill(words)
    page.keyboard.press("Enter")


def move_around(page):
    canvas, zoom, look = page.locator(".canvas"), page.get_by_label("Actual size"), node(page, "look")
    expect(page.locator(".node")).to_have_count(20)
    assert canvas.evaluate(SCALE_IF_WHOLE) >= 0.75
    fitted, start = zoom.text_content(), look.bounding_box()
    look.hover()
    page.mouse.down()
    page.mouse.move(start["x"] + start["width"] / 2 + 40, start["y"] + start["height"] / 2)
    page.mouse.up()
    page.keyboard.press("Shift+ArrowLeft")
    assert look.bounding_box()["x"] == pytest.approx(start["x"] + 100, abs=2)
    expect(page.get_by_label("Details")).to_be_hidden()

    zoom.click()
    press(page, "Zoom in")
    expect(zoom).to_have_text("125%")
    page.keyboard.press("-")
    touch = page.context.new_cdp_session(page).send
    for kind, xs in (("touchStart", (600, 800)), ("touchMove", (650, 750)), ("touchEnd", ())):
        touch("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": 400} for x in xs]})
    expect(zoom).to_have_text("50%")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(zoom).to_have_text("64%")
    press(page, "Fit the whole graph")
    assert (zoom.text_content(), look.bounding_box()) == (fitted, start)


def edit_inside_the_loops(page):
    node(page, "first").focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("Id", exact=True)).to_have_value("deep")
    add_node(page, "transform")
    box = open_picker(page, "Value")
    assert {one for one in offered(page) if one.endswith(".output")} == {
        f"nodes.{name}.output" for name in ("deep", "first", "pay", "ask", "known", "look")
    }
    pick(page, "gift text")
    expect(box).to_have_value("{{ input[?'gift note'].text }}")

    # In a field, the keys undo its own text. Outside one, they undo the editor's steps.
    page.keyboard.press("Control+z")
    expect(box).to_have_value("")
    expect(node(page, "transform")).to_be_visible()
    page.keyboard.press("Control+Shift+z")
    page.keyboard.press("Escape")
    for _ in range(2):
        page.keyboard.press("Control+z")
    expect(node(page, "transform")).to_have_count(0)
    for _ in range(2):
        page.keyboard.press("Control+Shift+z")
    expect(node(page, "transform")).to_contain_text("gift note")

    node(page, "last").dblclick()
    fill(page, {"Value": "<b>Line</b> "})
    open_picker(page, "Value")
    pick(page, "item.sku")


def test_a_workflow_of_twenty_nodes_is_seen_whole_edited_and_tested_on_the_canvas(api, shop):
    twenty_nodes(api)
    by_order(shop, A7=SLOW)
    stored = api.get("/workflows/flow")
    with inspecting(api, "canvas") as inspector:
        page = inspector.page
        page.set_viewport_size({"width": 1280, "height": 800})
        page.goto("/console/workflows/flow/")
        panel = page.get_by_label("Details")
        move_around(page)
        edit_inside_the_loops(page)

        press(page, "Test run")
        fill(page, {"order": "A7"})
        page.get_by_role("button", name="Start the test").dblclick()
        expect(node(page, "look")).to_contain_text("running")
        shop.release.set()
        for name, badge in (("ask", "would ask"), ("pay", "not sent"), ("why", "waits for an answer")):
            expect(node(page, name)).to_contain_text(badge)
        fill(page, {"reason": "Late"})
        press(page, "Answer")
        expect(panel.get_by_role("status")).to_contain_text("succeeded")
        node(page, "lines").click()
        panel.get_by_role("spinbutton", name="Item").fill("1")
        press(page, "Show")
        node(page, "last").click()
        output = panel.locator("[data-about='lines/last']").get_by_text("<b>Line</b> b", exact=True)
        expect(output).to_be_visible()
        [run] = api.all("/runs")
        assert (run["sandbox"], orders(shop), api.get("/workflows/flow")) == (True, [], stored)

        # The test has shown the fields of the tool's result. A condition takes one without braces.
        node(page, "known").click()
        press(page, "Settings")
        fill(page, {"Condition": ""})
        box = open_picker(page, "Condition")
        pick(page, "output.ok")
        expect(box).to_have_value("nodes.look.output.ok")
        open_picker(page, "Condition")
        inspector.look("picker open")
        page.keyboard.press("Escape")
        with page.expect_navigation():
            press(page, "Save draft")

    saved = {one["id"]: one for one in api.get("/workflows/flow")["nodes"]}
    assert saved["known"]["when"] == "nodes.look.output.ok"
    assert saved["lines"]["nodes"][1]["edges"] == [{"from": "deep", "to": "transform"}]
