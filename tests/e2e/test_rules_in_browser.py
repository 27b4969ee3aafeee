"""An owner builds, observes and enforces a rule without typing CEL."""

import re

import pytest
from playwright.sync_api import expect

from tests.policy.test_history import call
from tests.support.browser import fill, open_from_menu, signed_in_page
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


def test_an_owner_builds_observes_and_enforces_a_rule(workspace, api, shop):
    for tool, order, amount in [("lookup", "7", 0), ("refund", "7", 300), ("refund", "8", 20)]:
        call(api, tool, order=order, amount=amount)
    with signed_in_page(workspace.url, api.email, PASSWORD) as page:
        page.goto("/admin/policy/rule/add/")
        cel, trials = page.get_by_label("When", exact=True), page.locator(".trials tr")
        fill(page, {"Name": "read-first", "Then": "deny", "For now": "observe"})
        page.get_by_label("tool:http:refund").check()
        fill(page, {"Add a condition": "unread"})
        expect(page.get_by_text("Choose the tool that must have been called.")).to_be_visible()
        fill(page, {"Earlier tool": "tool:http:lookup"})
        page.locator("select[name$=its_argument]").select_option("order")
        fill(page, {"Argument": "order"})
        expect(trials).to_have_text(
            [re.compile("order: 8.*Denied", re.S), re.compile("order: 7.*Passes", re.S)]
        )

        fill(page, {"Add a condition": "compare"})
        second = page.get_by_role("group", name="Condition 2")
        second.get_by_label("Argument").select_option("amount")
        second.get_by_label("Number").fill("$10")
        expect(page.get_by_text("is not a plain number")).to_be_visible()
        second.get_by_label("Number").fill("100")
        expect(cel).to_have_value(re.compile(r"\n&& args.amount > 100$"))
        # Saved before the page has caught up with the last change.
        fill(page, {"How many must be true": "any"})
        page.get_by_role("button", name="Save").dblclick()
        expect(page.get_by_role("row", name="read-first")).to_contain_text("only observing")
        assert api.get("/rules/read-first")["when"].endswith("\n|| args.amount > 100")

        assert call(api, "refund", order="9", amount=5).status_code == 200
        page.get_by_role("link", name="read-first").click()
        expect(page.get_by_label("What it has observed")).to_contain_text(
            re.compile("denied 1 call.*order: 9", re.S)
        )
        expect(second.get_by_label("Number")).to_have_value("100")
        api.patch("/rules/read-first", {"description": "Look it up first."})
        page.get_by_role("button", name="Enforce it").click()
        expect(page.get_by_text("Someone has changed this rule")).to_be_visible()
        page.get_by_role("button", name="Enforce it").dblclick()
        expect(page.get_by_text("is enforced from the next call on")).to_be_visible()
        assert [call(api, "refund", order=order, amount=5).status_code for order in "97"] == [403, 200]

        page.get_by_role("group", name="Condition 1").get_by_role("button", name="Remove").click()
        expect(cel).to_have_value("args.amount > 100")
        cel.fill("args.amount > 100 and args.order == '7'")
        expect(page.get_by_text("Write && for and")).to_be_visible()
        expect(page.get_by_role("button", name="Start again with pickers")).to_be_visible()
        cel.fill("args.amount >= 5")
        expect(page.get_by_label("Comparison")).to_have_value("at_least")
        page.get_by_role("button", name="Backtest").click()
        expect(page.get_by_role("row", name="amount: 300").first).to_be_visible()
        assert api.get("/rules/read-first")["when"].endswith("> 100")


def test_an_owner_installs_a_pack_and_accepts_a_finding(workspace, api, shop):
    api.post("/tool-calls/authorize", {"tool": "deploy", "arguments": {"to": "production"}})
    with signed_in_page(workspace.url, api.email, PASSWORD) as page:
        page.goto("/admin/policy/rule/")
        page.get_by_role("link", name="install a starter pack").click()
        page.get_by_label("Payments").get_by_role("button", name="Install").dblclick()
        expect(page.get_by_label("Payments").get_by_text("observing")).to_have_count(3)

        open_from_menu(page, "Review access")
        page.get_by_role("link", name="tool:client:deploy").click()
        expect(page.get_by_text("1 would have needed approval")).to_be_visible()
        page.get_by_role("button", name="Accept").dblclick()
        expect(page.get_by_text("Nothing to tighten")).to_be_visible()
    assert len(api.all("/rules")) == 4
