"""An engineer finds a run by what was said in it."""

from playwright.sync_api import expect

from tests.e2e.test_every_page import inspecting
from tests.support.network import eventually
from tests.support.openai import says


def test_an_engineer_searches_sorts_and_opens_a_run(api, model):
    api.patch("/models/fast", {"price": {"input": 1, "output": 10}})
    model.will(
        says("Your refund was sent.", usage={"prompt_tokens": 9000, "completion_tokens": 100}),
        says("Refunds take five days.", usage={"prompt_tokens": 900, "completion_tokens": 10}),
    )
    dearest = api.run("Where is the money for order A-1001?", end_user="customer-1")
    api.run("How long does it take?")
    api.run("Are you open on Sunday?")
    eventually(lambda: api.all("/runs?q=sunday"))

    with inspecting(api, "finding-runs") as inspector:
        page = inspector.page
        page.goto("/console/runs/")
        expect(page.locator("[data-total]")).to_contain_text("3 runs, costing")
        expect(page.get_by_label("End user")).to_be_hidden()
        page.get_by_placeholder("Words that were asked").fill("refund")
        page.keyboard.press("Enter")
        expect(page.locator("[data-total]")).to_contain_text("2 runs, costing $0.011. 10,010 tokens.")
        expect(page.locator("tbody mark")).to_have_text(["Refunds", "refund"])

        page.get_by_role("link", name="Cost", exact=True).click()
        expect(page.locator(".asked").first).to_contain_text("order A-1001")
        page.get_by_text("More filters").click()
        page.get_by_label("End user").fill("customer-2")
        page.get_by_role("button", name="Apply filters").click()
        expect(page.get_by_text("No run matches")).to_be_visible()
        page.get_by_role("link", name="Remove the filter End user").click()
        page.wait_for_url("**/console/runs/?q=refund&sort=cost")
        inspector.look("results")

        page.locator(".said").first.click()
        page.wait_for_url(f"**/console/runs/{dearest['id']}/")
