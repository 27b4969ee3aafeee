import pytest
from playwright.sync_api import expect

from tests.support.browser import signed_in_page
from tests.support.files import png
from tests.support.upstream import Answer
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


def test_a_builder_tries_a_tool_sees_its_picture_and_downloads_it_from_the_run(server, api, shop):
    shop.will(Answer(png(30, 20), headers={"Content-Disposition": 'attachment; filename="label.png"'}))
    with signed_in_page(server, api.email, PASSWORD) as page:
        page.goto(f"/console/tools/{api.get('/tools/lookup')['id']}/")
        page.get_by_label("order").fill("7")
        page.get_by_role("button", name="Call", exact=True).click()
        picture = page.get_by_role("img", name="The picture label.png")
        picture.scroll_into_view_if_needed()
        expect(picture).to_have_js_property("naturalWidth", 30)

        page.get_by_role("link", name="Open the run").click()
        link = page.locator(".call").get_by_role("link", name="label.png")
        expect(link).to_be_visible()
        with page.expect_download() as downloading:
            link.click()

        download = downloading.value
        assert (download.suggested_filename, download.path().read_bytes()) == ("label.png", png(30, 20))
