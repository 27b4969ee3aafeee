"""An owner finds their way round the admin, and renames and archives a workspace."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import fill, open_from_menu, signed_in_page
from tests.support.inspection import LOOKS, SIZES, Inspector
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser

FITS = "menu => menu.scrollHeight <= menu.clientHeight"


def test_an_owner_sees_the_overview_and_reaches_anything_by_the_menu_or_the_search(workspace, api):
    owner, run = workspace.member("owner", is_instance_admin=True), api.run()
    api.post("/rules", {"name": "no-lookups", "tools": ["lookup"], "action": "deny"})
    api.invoke("lookup", {"order": "7"})

    with signed_in_page(workspace.url, owner.email, PASSWORD, viewport=SIZES["wide"]) as page:
        inspector, field = Inspector(page, "finding"), page.get_by_role("combobox", name="Find anything")
        assert page.get_by_role("navigation", name="Console").evaluate(FITS)
        page.get_by_role("link", name="Admin", exact=True).click()
        for question in ("What needs you", "What was stopped", "What it is costing", "What changed"):
            expect(page.get_by_role("heading", name=question)).to_be_in_viewport()
        expect(page.get_by_role("region", name="What was stopped")).to_contain_text("1 call refused")

        menu = page.get_by_role("navigation", name="Admin")
        expect(menu.locator("summary")).to_have_count(9)
        for area in menu.locator("summary").all():
            area.press("Enter")
            expect(menu.locator("[open]")).to_have_count(1)
            assert menu.evaluate(FITS)
        open_from_menu(page, "Budgets")
        expect(menu.get_by_role("link", name="Budgets")).to_have_attribute("aria-current", "page")

        expect(field).to_be_visible()
        page.keyboard.press("/")
        page.keyboard.type("lookup")
        expect(page.get_by_role("option", name="no-lookups")).to_be_visible()
        inspector.look("suggestions open", LOOKS[:1])
        for key in ("ArrowUp", "ArrowUp", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("heading", level=1)).to_have_text("no-lookups")

        page.set_viewport_size(SIZES["narrow"])
        page.wait_for_load_state()
        page.keyboard.press("Control+k")
        page.keyboard.insert_text(run["id"])
        page.get_by_role("option", name=run["id"]).first.click()
        page.wait_for_url(f"**/console/runs/{run['id']}/")

    assert dict(inspector.faults) == {}


def test_an_owner_names_renames_archives_and_brings_back_a_workspace(workspace, api):
    key = api.with_key("read")

    with signed_in_page(workspace.url, api.email, PASSWORD) as page:

        def press(name):
            page.get_by_role("button", name=name, exact=True).click()

        switcher = page.get_by_title("Switch workspace")
        switcher.click()
        page.get_by_role("link", name="Rename or archive").click()
        fill(page, {"Display name": "Customer support", "Name": "support"})
        press("Save")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Rename {workspace.name} to support?")
        press("Rename")
        expect(switcher).to_contain_text("Customer support")
        assert key.in_workspace(workspace.name).get("/workspace")["name"] == "support"

        page.get_by_role("link", name="Archive", exact=True).click()
        expect(page.get_by_role("row", name="API keys")).to_have_text(re.compile(r"refused\s*1"))
        page.get_by_role("button", name="Archive", exact=True).dblclick()
        expect(switcher).to_contain_text("Archived")
        assert "is archived" in key.refused("GET", "/runs")["message"]

        press("Bring it back")
        expect(page.get_by_text("Customer support is in use again.")).to_be_visible()
        assert key.all("/runs") == []
