import threading

import pytest
from playwright.sync_api import expect

from tests.support import openai
from tests.support.browser import signed_in_page
from tests.support.upstream import Upstream
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


def test_an_answer_streams_as_text_then_shows_as_markdown_and_loads_no_image(server, api, model):
    begin, go_on, requested = threading.Event(), threading.Event(), []

    with Upstream() as elsewhere, signed_in_page(server, api.email, PASSWORD) as page:
        images = (
            f"![chart]({elsewhere.url}/a.png?leak) ![own]({server}/b.png?leak) ![near](/c.png?leak) "
            f'<img src="{elsewhere.url}/d.png?leak" onerror="document.title = 1">'
        )
        said = openai.says_slowly(f"**Late** {images}\n\n", go_on, "| Order |\n|---|\n| 7 |")
        model.will(lambda request: begin.wait(60) and said)
        page.on("request", lambda request: requested.append(request.url))
        page.goto("/console/chat/support/")
        page.get_by_label("Message").fill("Which are late?")
        # The page fetches the exchange again only once its stream is open.
        with page.expect_response("**/exchange/"):
            page.get_by_role("button", name="Send").click()
        begin.set()

        expect(page.locator(".writing")).to_contain_text("**Late** ![chart]")
        go_on.set()
        answer = page.locator(".answer")
        expect(answer.get_by_role("cell")).to_have_text("7")
        expect(answer.locator("strong")).to_have_text("Late")
        expect(answer.get_by_role("link")).to_have_text(["Image: chart", "Image: own"])
        expect(answer).to_contain_text('<img src="')
        page.reload()
        assert ([url for url in requested if "leak" in url], elsewhere.received) == ([], [])

        with page.expect_popup() as opened:
            answer.get_by_role("link", name="chart").click()
        opened.value.wait_for_load_state()
        assert opened.value.evaluate("window.opener") is None
        assert "Referer" not in elsewhere.received[0].headers
