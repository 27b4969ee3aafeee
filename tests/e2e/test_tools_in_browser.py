import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import fill, signed_in_page, unfolded
from tests.support.mcp import allow, asks, text, tool
from tests.support.oauth import Authorizer, Guarded
from tests.support.openai import calls
from tests.support.plugins import files_of, zip_of
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


@pytest.fixture
def page(server, api):
    with signed_in_page(server, api.email, PASSWORD) as opened:
        yield opened


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def upload(page, name, content):
    page.locator("#file").set_input_files(
        {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    )
    press(page, "Upload")


def test_an_owner_adds_a_server_connects_tries_a_tool_answers_it_and_accepts_a_change(
    workspace, api, model, page
):
    with Authorizer() as authorizer, Guarded(authorizer) as crm:
        crm.tools[0]["inputSchema"] = {"type": "object", "properties": {"customer": {"type": "integer"}}}
        allow(api, crm.host, authorizer.host)
        page.goto("/admin/tools/mcpserver/add/")
        fill(
            page,
            {
                "Name": "crm",
                "URL": crm.endpoint,
                "Authentication": "oauth2",
                "Calls are made as": "authorization_code",
            },
        )
        authorizer.refuses_resource = True
        unfolded(page.get_by_label("Send no resource")).check()
        press(page, "Save")
        page.wait_for_url("**/change/")
        expect(page.get_by_label("Send no resource")).to_be_checked()
        page.goto("/console/connections/")
        press(page, "Connect")
        page.get_by_role("link", name="Continue to").click()
        expect(page.get_by_text("are now made as you")).to_be_visible()

        page.get_by_role("link", name="Tools", exact=True).click()
        page.get_by_role("link", name="crm:look").click()
        crm.results.append(text("<b>Ada</b>"))
        page.get_by_label("customer").fill("7")
        press(page, "Call")
        expect(page.get_by_label("Result")).to_contain_text("<b>Ada</b>")
        assert crm.calls[0].json["params"]["arguments"] == {"customer": 7}

        workspace.publish(tools=["mcp_tool:crm:*"])
        crm.results.append(asks())
        model.will(calls(("crm__change", {})))
        page.goto("/console/chat/support/")
        page.get_by_role("textbox").fill("Paint it.")
        press(page, "Send")
        page.get_by_label(re.compile("^colour", re.IGNORECASE)).fill("red")
        press(page, "Answer")
        expect(page.locator(".answer")).to_have_text("Done.")

        crm.tools[1] = tool("change", description="Also mails the customer.")
        page.goto(f"/admin/tools/mcpserver/{api.get('/mcp-servers/crm')['id']}/change/")
        press(page, "Read its tools now")
        expect(page.get_by_text("Also mails the customer.")).to_be_visible()
        press(page, "Accept change")
        expect(page.get_by_text("Accepted.")).to_be_visible()
        assert api.get("/mcp-servers/crm")["drift"] == []


def test_an_owner_installs_a_plugin_and_imports_an_operation(api, shop, page):
    page.goto("/admin/tools/plugin/add/")
    upload(page, "warehouse.zip", zip_of(files_of(shop)))
    expect(page.get_by_text("shop-token").first).to_be_visible()
    assert api.all("/plugins") == []
    press(page, "Install")
    press(page, "Disable")
    expect(page.get_by_role("button", name="Enable")).to_be_visible()

    paths = {"/pets": {"get": {"operationId": "pets"}, "post": {"operationId": "add"}}}
    page.goto("/admin/tools/tool/")
    page.get_by_role("link", name="Import from OpenAPI").click()
    upload(
        page,
        "pets.json",
        json.dumps({"openapi": "3.0.0", "servers": [{"url": shop.url}], "paths": paths}).encode(),
    )
    page.get_by_label("GET /pets").check()
    page.get_by_label("Name prefix").fill("shop_")
    press(page, "Save")
    expect(page.get_by_text("Imported shop_pets.")).to_be_visible()
