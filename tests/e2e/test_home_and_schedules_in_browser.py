"""A reader far from UTC reads the home page, makes a schedule and copies a key."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import fill, signed_in_page
from tests.support.costs import refund
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


@pytest.fixture
def page(workspace, api):
    with signed_in_page(workspace.url, api.email, PASSWORD, timezone_id="Pacific/Chatham") as page:
        yield page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_the_home_page_has_any_range_in_the_readers_zone_and_a_split(page, api):
    expect(page.locator("[data-zone]")).to_contain_text("Pacific/Chatham time")
    api.apply(groups=[{"name": "support-team", "members": [api.email]}])
    refund(api)

    page.get_by_role("link", name="7 days").click()
    page.get_by_role("link", name="Team (group)").click()
    expect(page.locator("[data-split] tbody")).to_contain_text(re.compile(r"support-team.*\$0.002", re.S))
    cost = page.get_by_role("group", name="Cost", exact=True)
    expect(cost.locator(".value").last).to_have_text("$0.002")
    cost.get_by_role("link").hover()
    expect(page.locator(".readout")).to_contain_text(": $0.002")

    fill(page, {"First day": "2020-04-05", "Last day": "2020-04-05"})
    press(page, "Show")
    expect(page.get_by_role("heading", name="Nothing by team (group)")).to_be_visible()
    page.get_by_text("The charts as a table").click()
    # The clocks went back that day.
    expect(page.locator("#steps tbody tr")).to_have_count(25)


def test_a_schedule_is_made_without_cron_and_shows_its_own_zone(page, api):
    page.goto("/console/schedules/")
    page.get_by_role("link", name="New schedule").click()
    expect(page.get_by_label("Time zone")).to_have_value("Pacific/Chatham")
    fill(page, {"Name": "digest", "Input": "Summarise.", "Repeats": "Every week", "At": "07:30"})
    fill(page, {"Time zone": "Asia/Tokyo"})
    page.get_by_label("Thursday").check()
    expect(page.get_by_label("Cron", exact=True)).to_be_hidden()
    expect(page.locator("[data-preview]")).to_contain_text(
        "Every Monday and Thursday at 07:30, in Asia/Tokyo"
    )
    press(page, "Save")

    expect(page.get_by_role("status")).to_contain_text("Saved digest.")
    expect(page.get_by_label("Thursday")).to_be_checked()
    page.goto("/console/schedules/")
    expect(page.get_by_role("row", name="digest")).to_contain_text(
        re.compile("Thursday at 07:30.*07:30 JST", re.S)
    )
    assert api.get("/schedules/digest")["cron"] == "30 7 * * 1,4"


def test_copy_works_in_the_console_and_the_admin_and_without_the_clipboard_api(page, api, model):
    def pasted():
        page.evaluate(
            "document.body.append(Object.assign(document.createElement('textarea'), {id: 'pasted'}))"
        )
        page.locator("#pasted").press("ControlOrMeta+V")
        return page.locator("#pasted").input_value()

    page.goto("/admin/llm/provider/")
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert pasted() == api.all("/providers")[0]["base_url"]

    # Browsers have that API only on HTTPS and loopback.
    page.add_init_script("delete Navigator.prototype.clipboard")
    page.goto("/console/api-keys/")
    fill(page, {"Name": "laptop"})
    page.get_by_label("Name", exact=True).press("Enter")
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert pasted() == page.get_by_label("Your new key").input_value() != ""
