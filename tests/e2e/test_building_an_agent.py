import pytest
from playwright.sync_api import expect

from tests.support.browser import signed_in_page
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser

ANSWER = "Run **this**:\n\n```python\nimport shop\n```"


def copied_by(page, button):
    page.get_by_label(button).click()
    return page.evaluate("navigator.clipboard.readText()")


def test_a_builder_picks_a_tool_tries_the_draft_publishes_and_chats(server, api, model, shop):
    api.post(
        "/tools", {"name": "ship", "description": "Sends a parcel.", "http": {"url": f"{shop.url}/ship"}}
    )
    model.will(calls(("ship", {})), says("Shipped."), says("Ahoy, shipped."), says("Old."), says(ANSWER))
    clipboard = {"permissions": ["clipboard-read", "clipboard-write"]}

    with signed_in_page(server, api.email, PASSWORD, **clipboard) as page:
        page.goto("/console/agents/support/")
        page.get_by_label("Search the tools").fill("PARCEL sends")
        expect(page.locator(".picker-rows label:visible")).to_have_text("ship Changes things Sends a parcel.")
        page.get_by_label("ship").check()
        expect(page.get_by_text("3 of 3 chosen. 1 shown.")).to_be_visible()
        expect(page.get_by_text("You have unsaved changes")).to_be_visible()
        page.get_by_label("Message").fill("Ship it")
        page.get_by_label("Message").press("Enter")
        expect(page.locator(".answer")).to_have_text("Shipped.")

        page.get_by_label("Instructions").fill("Talk like a sailor.")
        page.get_by_role("button", name="Save and regenerate").click()
        expect(page.locator(".answer")).to_have_text("Ahoy, shipped.")
        assert (model.received[-1].json["messages"][0]["content"], shop.received) == (
            "Talk like a sailor.",
            [],
        )
        page.get_by_role("button", name="Publish").click()

        page.get_by_role("main").get_by_role("link", name="Chat", exact=True).click()
        page.get_by_label("Message").fill("How?")
        page.get_by_role("button", name="Send").click()
        page.get_by_role("button", name="Regenerate").dblclick()
        expect(page.locator(".answer .tok-keyword")).to_have_text("import")
        eventually(lambda: copied_by(page, "Copy the code") == "import shop")
        eventually(lambda: copied_by(page, "Copy the answer") == ANSWER)

        page.get_by_label("Title").fill("Shop script")
        with page.expect_navigation():
            page.get_by_role("button", name="Rename").click()
        page.get_by_label("Search the history").fill("script")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.get_by_label("Your chats").get_by_role("link")).to_contain_text(["Shop script"])
        page.get_by_role("link", name="Delete").click()
        page.get_by_role("button", name="Delete the chat").click()
        expect(page.get_by_text("They will be listed here.")).to_be_visible()

    assert (len(model.received), len(api.get("/agents/support")["tools"])) == (5, 3)
