"""Pages that update themselves, and pages that one leaves and comes back to."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import graphs, suites
from tests.support.browser import signed_in_page
from tests.support.knowledge import Base, add_embedder, held
from tests.support.openai import calls
from tests.support.upstream import Answer, Upstream
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser

ROOT = Path(__file__).parents[2]
REFUND = calls(("refund", {"order": "7"}))
ASK = {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}
# Playwright keeps every page visible, so this does what the browser does when its user switches tabs.
SET_HIDDEN = """hidden => {
  Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest.fixture
def page(workspace, api):
    with signed_in_page(workspace.url, api.email, PASSWORD) as signed_in:
        yield signed_in


def press(page, name, role="button"):
    page.get_by_role("main").get_by_role(role, name=name, exact=True).click()


def type_through_an_update(page, field, part, cause=lambda: None):
    """Types half of a text, lets `part` be updated, and types the rest at the caret."""
    field.fill("See ticket")
    for _ in "ticket":
        field.press("ArrowLeft")
    page.locator(part).evaluate("part => part.setAttribute('data-old', '')")
    field.evaluate("field => field.onblur = () => field.value = 'It lost the focus.'")
    cause()
    expect(page.locator("[data-old]")).to_have_count(0)
    page.keyboard.type("the ")
    expect(field).to_have_value("See the ticket")
    field.evaluate("field => field.onblur = null")


def assert_rests_while_hidden(page, seconds=1.3):
    page.evaluate(SET_HIDDEN, True)
    page.wait_for_timeout(100)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.wait_for_timeout(seconds * 1000)
    assert requested == []
    with page.expect_request(lambda request: request.resource_type == "fetch"):
        page.evaluate(SET_HIDDEN, False)


def test_only_the_shared_scripts_read_a_page_again_or_open_a_stream():
    scripts = {path.name: path.read_text() for path in (ROOT / "static/soit").glob("*.js")}

    def using(pattern):
        return {name for name, text in scripts.items() if re.search(pattern, text)}

    # A schedule's preview, a rule's trial and suggestions are fetched only when their user types.
    assert using(r"DOMParser|fetch\(location\.href|setInterval") == {
        "find.js",
        "refresh.js",
        "rule-builder.js",
        "schedule.js",
    }
    assert using(r"getReader|EventSource|WebSocket") == {"run-events.js"}


def test_a_hidden_tab_closes_its_stream_and_catches_up(api, model, page):
    api.post("/rules", ASK)
    model.will(REFUND)
    run = api.run()
    with page.expect_response("**/stream?*"):
        page.goto(f"/console/runs/{run['id']}/")

    with page.expect_event("requestfailed", lambda request: "/stream?" in request.url):
        page.evaluate(SET_HIDDEN, True)
    api.decide()
    api.ended(run)
    assert_rests_while_hidden(page)

    expect(page.locator(f"#{run['id']}")).to_have_attribute("data-status", "succeeded")


def test_seven_visible_tabs_of_waiting_runs_all_load_and_stay_live(api, page):
    api.define({"ask": graphs.question()})
    runs, tabs = [api.flow() for _ in range(7)], []
    for run in runs:
        with page.expect_popup() as opened:
            page.evaluate("url => void open(url)", f"/console/runs/{run['id']}/")
        tabs.append(opened.value)
        expect(opened.value.get_by_role("button", name="Answer")).to_be_visible()

    api.steer(runs[-1], "cancel")

    expect(tabs[-1].locator(f"#{runs[-1]['id']}")).to_have_attribute("data-status", "canceled")


def test_a_runs_page_keeps_each_note_with_its_own_approval(api, shop, page):
    nodes = {
        "first": graphs.approval("First?"),
        "second": graphs.approval("Second?"),
        "ask": graphs.question(),
    }
    api.define(nodes)
    run = api.flow()
    page.goto(f"/console/runs/{run['id']}/")
    notes, answer = page.get_by_label("Note"), page.locator("form.asking").get_by_role("textbox")
    expect(notes).to_have_count(2)
    earlier = min(one["id"] for one in api.pending())
    answer.fill("Blue")
    notes.first.fill("For the earlier one")

    type_through_an_update(
        page, notes.last, f"#{run['id']}", lambda: api.post(f"/approvals/{earlier}/approve")
    )

    expect(notes).to_have_count(1)
    expect(notes).to_have_value("See the ticket")
    expect(answer).to_have_value("Blue")
    press(page, "Approve")
    assert "See the ticket" in str(api.all("/approvals?status=approved"))


def test_a_chat_keeps_a_note_and_the_next_message(api, model, page):
    api.post("/rules", ASK)
    model.will(REFUND)
    run = api.run()
    page.goto(f"/console/chat/support/?thread={run['thread_id']}")
    page.get_by_label("Message").fill("And order 8")

    type_through_an_update(page, page.get_by_label("Note"), ".exchange", lambda: api.steer(run, "pause"))

    expect(page.get_by_label("Message")).to_have_value("And order 8")


def test_the_polling_pages_keep_what_is_typed_and_rest_while_hidden(api, model, page):
    with Upstream() as embedder:
        base = Base.create(api, embedding_model=add_embedder(api, embedder))
        embedder.default = held(embedder)
        base.upload("notes.md", "Some notes.")
        page.goto("/console/knowledge/handbook/")
        type_through_an_update(page, page.get_by_label("Filter by name"), "#documents")
        assert_rests_while_hidden(page)

    suites.define(api, suites.POLICY, gate=True)
    model.will(model.hang)
    suites.publish(api, wait=0, instructions="Be kind.")
    page.goto(f"/console/releases/{api.all('/releases')[0]['id']}/")
    type_through_an_update(page, page.get_by_label("Reason"), "#release")
    assert_rests_while_hidden(page)

    page.goto("/console/")
    assert_rests_while_hidden(page, seconds=3.2)


def test_a_chat_that_has_moved_on_has_no_retry_even_on_a_stale_page(api, model, shop, page):
    model.will(Answer({"error": {"message": "No."}}, 400), REFUND)
    first = api.run("Refund 7")
    page.goto(f"/console/chat/support/?thread={first['thread_id']}")
    api.run("Refund 7", thread_id=first["thread_id"])

    press(page, "Retry")

    expect(page.get_by_text("The chat has moved on")).to_be_visible()
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    assert (len(shop.received), len(api.all("/runs"))) == (1, 2)


def test_the_twenty_first_chat_is_reachable(api, page):
    for number in range(21):
        api.run(f"Question {number}")
    page.goto("/console/chat/support/")

    press(page, "Older chats", "link")
    page.get_by_label("Your chats").get_by_role("link", name="Question 0").click()

    expect(page.locator(".by-person")).to_have_text("Question 0")
    expect(page.get_by_label("Your chats").get_by_role("link")).to_contain_text(
        ["Question 0", "Newest chats"]
    )
    expect(page.get_by_label("Your chats").get_by_role("link")).to_have_count(2)


def test_a_tried_tool_that_waited_for_approval_is_sent_once_from_a_new_page(api, shop, page):
    api.post("/rules", ASK)

    def try_it():
        page.goto(f"/console/tools/{api.get('/tools/refund')['id']}/")
        page.get_by_label("order").fill("7")
        press(page, "Call")

    try_it()
    try_it()
    expect(page.get_by_role("alert")).to_contain_text("This call needs approval")
    api.decide()
    try_it()

    expect(page.get_by_label("Result")).to_contain_text("ok")
    assert ([run["status"] for run in api.all("/runs")], api.pending()) == (["succeeded"], [])
    assert len(shop.received) == 1
