"""Double clicks, reloads and two tabs, in a real browser."""

import time

import pytest
from playwright.sync_api import expect

from apps.tenancy import submissions
from tests.support.api import Api
from tests.support.browser import fill, signed_in_page
from tests.support.network import eventually
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser

PAY = {"pay": {"type": "tool", "tool": "tool:http:refund", "arguments": {"order": "7"}}}


@pytest.fixture
def page(server, api, monkeypatch):
    with signed_in_page(server, api.email, PASSWORD) as page:
        # The second click must come before the first one's response.
        store = submissions._store
        monkeypatch.setattr(submissions, "_store", lambda *args: (time.sleep(0.5), store(*args)))
        yield page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def double_click(page, name):
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    with page.expect_event("load"):
        button(page, name).evaluate("button => { button.click(); setTimeout(() => button.click(), 150) }")
    assert len(posts) == 2


def test_a_double_click_starts_one_run(page, api, shop):
    api.define(PAY)
    api.apply(schedules=[{"name": "yearly", "cron": "@yearly", "workflow": "flow"}])

    page.goto("/console/workflows/flow/run/")
    double_click(page, "Start the run")
    page.goto(f"/console/schedules/{api.get('/schedules/yearly')['id']}/")
    double_click(page, "Run now")

    eventually(lambda: [run["status"] for run in api.all("/runs")] == ["succeeded"] * 2)
    assert len(shop.received) == 2


def test_a_new_key_stays_in_view_after_a_double_click_or_a_reload(page, api):
    page.goto("/console/api-keys/")
    fill(page, {"Name": "laptop"})
    button(page, "Create key").click()
    shown = page.locator("input[readonly]")
    created = shown.input_value()
    page.reload()
    expect(shown).to_have_value(created)

    double_click(page, "Rotate")
    rotated = shown.input_value()
    page.reload()

    expect(shown).to_have_value(rotated)
    assert rotated != created
    assert len(api.all("/api-keys")) == 2
    assert Api(api.url, rotated).get("/me")["email"] == api.email


def test_a_reload_keeps_the_link_of_an_invitation_alive(page, api):
    page.goto("/admin/tenancy/invitation/add/")
    fill(page, {"Email": "new@example.com"})
    button(page, "Save").click()
    link = page.get_by_label("Invitation link").input_value()

    page.reload()

    expect(page.get_by_label("Invitation link")).to_have_value(link)
    assert len(api.all("/invitations")) == 1


def test_a_second_tab_sees_what_the_first_changed_and_loses_no_typing(page, api):
    other = page.context.browser.new_context(storage_state=page.context.storage_state()).new_page()
    page.goto("/console/agents/support/")
    other.goto(page.url)

    other.get_by_role("checkbox", name="refund").uncheck()
    button(other, "Publish").click()
    expect(other.get_by_text("Published")).not_to_have_count(0)
    fill(page, {"Instructions": "Be kind."})
    button(page, "Publish").click()

    expect(page.get_by_label("What has changed").locator("del")).to_contain_text("tool:http:refund")
    expect(page.get_by_label("Instructions", exact=True)).to_have_value("Be kind.")
    with page.expect_navigation():
        button(page, "Publish").click()
    agent = api.get("/agents/support")
    assert (agent["instructions"], "tool:http:refund" in agent["tools"]) == ("Be kind.", False)
