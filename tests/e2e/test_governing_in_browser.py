"""An owner sets a budget, tries a tool against it, and reads what happened."""

import pytest
from playwright.sync_api import expect

from tests.e2e.test_every_page import inspecting
from tests.support.browser import fill, open_from_menu

pytestmark = pytest.mark.browser


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role("main").get_by_role(role, name=name, exact=True).click()


def test_an_owner_sets_a_budget_tries_a_tool_and_reads_why_it_was_refused(api, shop):
    with inspecting(api, "governing") as inspector:
        page = inspector.page
        page.goto("/admin/policy/budget/add/")
        expect(page.get_by_label("Tag", exact=True)).to_be_hidden()
        fill(page, {"Name": "each", "Amount": "0.003", "Shared": "member", "Tag": "not a tag!"})
        page.get_by_text("More settings").click()
        press(page, "Save")
        expect(page.get_by_role("alert")).to_contain_text("Correct the marked fields: Tag.")
        expect(page.get_by_label("Tag", exact=True)).to_be_visible()
        fill(page, {"Tag": ""})
        press(page, "Save")

        page.goto(f"/admin/tools/tool/{api.get('/tools/refund')['id']}/change/")
        fill(page, {"order": "7"})
        press(page, "Call")
        expect(page.get_by_role("region", name="Result")).to_be_visible()
        inspector.look("tried", [("dark", "wide")])
        fill(page, {"order": "8"})
        press(page, "Call")
        expect(page.get_by_role("alert")).to_contain_text("The budget 'each' is $0.003")

        open_from_menu(page, "Budgets")
        press(page, "each", "link")
        expect(page.get_by_role("row", name=api.email)).to_contain_text("$0.002 (66%)")
        inspector.look("spent", [("light", "wide")])

        open_from_menu(page, "Audit")
        more, since = page.get_by_text("More filters"), page.get_by_label("From")
        more.click()
        since.press("1")
        more.click()
        page.get_by_role("main").get_by_role("button", name="Search").click()
        expect(since).to_be_visible()
        page.goto(page.url)
        fill(page, {"Search the audit": "refused budget"})
        press(page, "Search")
        press(page, f"{api.email} was refused a call to the tool refund.", "link")
        expect(page.get_by_text("The budget “each” had no room for it.")).to_be_visible()
        expect(page.get_by_text("BUDGET_EXCEEDED")).to_be_hidden()
        page.get_by_text("The raw record").click()
        expect(page.get_by_text("BUDGET_EXCEEDED")).to_be_visible()

        open_from_menu(page, "Revisions")
        expect(page.get_by_role("row", name="In force")).to_contain_text("Adds the budget “each”.")

    assert [one.path for one in shop.received] == ["/orders/7/refunds"]
