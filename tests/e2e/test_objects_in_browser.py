import pytest
from playwright.sync_api import expect

from tests.support.browser import signed_in_page
from tests.support.openai import says
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


def test_a_builder_names_the_answers_fields_and_reads_them_in_the_chat_and_the_run(server, api, model):
    model.will(says("Billing."), says('{"team": "<b>billing</b>"}'))

    with signed_in_page(server, api.email, PASSWORD) as page:
        page.goto("/console/agents/support/")
        page.get_by_label("It answers with").select_option("table")
        page.locator("[name=answer_rows-name]").first.fill("team")
        page.get_by_label("Message").fill("Sort it")
        page.get_by_label("Message").press("Enter")

        expect(page.locator(".answer .values")).to_contain_text("<b>billing</b>")
        expect(page.get_by_text("Asked again: it did not fit")).to_be_visible()
        page.get_by_role("link", name="Open the run").click()
        expect(page.get_by_text("Asked again", exact=True)).to_be_visible()

    assert api.get("/agents/support")["output_schema"] == {
        "type": "object",
        "properties": {"team": {"type": "string"}},
        "required": ["team"],
    }
