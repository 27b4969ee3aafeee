import pytest
from playwright.sync_api import expect

from tests.support.browser import signed_in_page
from tests.support.files import png
from tests.support.providers.media import media_in
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser

#: Fires `paste` or `drop` with one text file, as a browser does.
BRING = """(field, [kind, name, text]) => {
  const data = new DataTransfer();
  data.items.add(new File([text], name, { type: "text/plain" }));
  const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
  field.dispatchEvent(kind === "paste" ? new ClipboardEvent(kind, options) : new DragEvent(kind, options));
}"""


def test_a_picture_is_attached_in_chat_and_is_still_there_in_the_next_turn(server, api, model):
    with signed_in_page(server, api.email, PASSWORD) as page:
        page.goto("/console/chat/support/")
        message, waiting = page.get_by_label("Message"), page.get_by_role("list", name="Files to send")
        with page.expect_file_chooser() as chooser:
            page.get_by_label("Attach").click()
        chooser.value.set_files({"name": "shot.png", "mimeType": "image/png", "buffer": png(40, 30)})
        expect(waiting.locator("img")).to_be_visible()
        for brought in (
            ["paste", "pasted.txt", "Order 7"],
            ["drop", "wrong.txt", "No"],
            ["drop", "none.txt", ""],
        ):
            message.evaluate(BRING, brought)
        expect(page.get_by_text("none.txt was not attached: it is empty.")).to_be_visible()
        page.get_by_role("button", name="Remove wrong.txt").click()
        expect(waiting.locator(".file-name")).to_have_text(["shot.png", "pasted.txt"])

        message.fill("What is this?")
        message.press("Enter")
        expect(page.locator(".answer")).to_have_text("Done.")
        page.reload()
        expect(page.get_by_role("img", name="The picture shot.png")).to_have_js_property("naturalWidth", 40)
        with page.expect_download() as download:
            page.get_by_role("link", name="pasted.txt").click()
        assert (download.value.suggested_filename, download.value.path().read_text()) == (
            "pasted.txt",
            "Order 7",
        )

        message.fill("And its colour?")
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".answer")).to_have_count(2)
        assert [[one.data for one in media_in(asked.json)] for asked in model.received] == [[png(40, 30)]] * 2

        page.get_by_role("link", name="Open the run").first.click()
        expect(page.locator(".transcript").get_by_role("img", name="shot.png")).to_be_visible()
