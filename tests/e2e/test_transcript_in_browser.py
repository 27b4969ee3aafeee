from playwright.sync_api import expect

from tests.ledger.test_replay_changes import OTHER
from tests.support.browser import fill, signed_in_page
from tests.support.openai import calls, says
from tests.support.workspaces import PASSWORD


def test_an_engineer_finds_a_refusal_tries_another_model_and_keeps_the_case(workspace, api, model, shop):
    api.post("/models", OTHER)
    api.apply(rules=[{"name": "no-refunds", "tools": ["refund"], "action": "deny"}])
    model.will(
        says("Which order?"), calls(("refund", {"order": "7"})), says("I may not."), says("Ask a person.")
    )
    api.run("I want my money back.", thread_id="t")
    api.run("Order 7", thread_id="t")

    with signed_in_page(workspace.url, api.email, PASSWORD) as page:
        main = page.get_by_role("main")

        def follow(name):
            main.get_by_role("link", name=name, exact=True).last.click()

        page.goto("/console/conversations/")
        follow("With agents here")
        follow("Chat with support")
        main.get_by_text("Gates: refused by rules").click()
        expect(main.locator(".has-failed .verdicts")).to_contain_text("no-refunds")
        follow("Prompt")
        expect(main).to_contain_text("Be brief.")
        expect(main).to_contain_text("I want my money back.")
        follow("Back to the run")
        expect(main.locator(".failure")).to_contain_text("refund was refused by rules")
        main.get_by_role("heading", name="Evidence").click()
        expect(main.get_by_text("Every tool call and refusal is audited")).to_be_visible()

        run_page = page.url
        follow("Try a change")
        fill(page, {"Model": "other"})
        main.get_by_role("button", name="Replay").click()
        expect(main.locator(".card.sides .prose")).to_have_text(["I may not.", "Ask a person."])

        page.goto(run_page)
        follow("Save as a case")
        fill(page, {"1. The user said": "I want a refund.", "These must be true": "output == 'Done.'"})
        main.get_by_role("button", name="Save the case").dblclick()
        expect(main.get_by_text("After 2 earlier messages")).to_have_count(1)
        main.get_by_role("button", name="Run the suite").click()
        expect(page.locator("#report")).to_have_attribute("data-status", "passed")

    said = [message["content"] for message in model.received[-1].json["messages"]]
    assert (said, shop.received) == (["Be brief.", "I want a refund.", "Which order?", "Order 7"], [])
