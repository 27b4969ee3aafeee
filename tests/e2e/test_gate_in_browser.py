import pytest
from playwright.sync_api import expect

from tests.support.browser import fill, signed_in_page
from tests.support.suites import BAD, GOOD, parrot
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


def test_a_run_becomes_a_gate_that_blocks_a_prompt_change_until_an_owner_overrides(workspace, api, model):
    model.default = parrot
    workspace.publish(instructions=GOOD)
    run = api.run("How long?")
    with signed_in_page(workspace.url, api.email, PASSWORD) as page:

        def press(name, role="button"):
            page.get_by_role("main").get_by_role(role, name=name, exact=True).first.click()

        page.goto(f"/console/runs/{run['id']}/")
        press("Save as a case", "link")
        fill(page, {"These must be true": "output.contains('30 days')"})
        press("Save the case")
        sheet = {
            "name": "cases.csv",
            "mimeType": "text/csv",
            "buffer": b"input,rubric\nAnd now?,Names the days.",
        }
        page.get_by_label("File").set_input_files(sheet)
        press("Import")
        press("Run the suite")
        expect(page.locator("#report")).to_have_attribute("data-status", "passed")
        press("support-cases", "link")
        press("Settings", "link")
        page.get_by_label("Gate").check()
        fill(page, {"Judge model": "fast"})
        press("Save")
        press("support", "link")
        fill(page, {"Instructions": BAD})
        press("Publish")

        expect(page.locator("#release")).to_contain_text("2 of the 2 cases of support-cases did not pass")
        press("support-cases", "link")
        expect(page.locator("#report")).to_contain_text("2 regressed, 0 fixed")
        expect(page.get_by_text("FAIL: I looked for the days.")).to_be_visible()
        press("Its release", "link")
        fill(page, {"Reason": "The policy has changed."})
        press("Publish it anyway")
        expect(page.locator("#release")).to_have_attribute("data-status", "published")
    assert api.run()["output"] == BAD
