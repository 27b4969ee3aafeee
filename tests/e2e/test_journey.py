"""From an empty workspace to exported evidence, by the pages' own links and buttons."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from tests.support.browser import fill, signed_in_page
from tests.support.mcp import Scripted, tool
from tests.support.openai import calls, says
from tests.support.upstream import Answer
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser

HANDBOOK = b"# Refunds\n\nA damaged order is refunded in full within 30 days."


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name).first.click()


def sees(page, text):
    expect(page.get_by_text(text).first).to_be_visible()


def go_on_from_home(page, step):
    follow(page, re.compile("^(Home|first steps)$"))
    expect(page.locator("[aria-current=step]")).to_contain_text(step)
    follow(page, step)


def connect_a_model(page, model):
    sees(page, "0 of 11 done")
    follow(page, "Connect a model")
    fill(page, {"Name": "local", "Kind": "openai_compatible", "Base URL": model.url})
    fill(page, {"Or a new API key": "sk-journey"})
    press(page, "Save")
    follow(page, f"Allow {model.host}")
    press(page, "Save")

    model.will(Answer(status=404), Answer({"data": [{"id": "fast-1"}]}))
    press(page, "Test connection")
    sees(page, "often ends in /v1")
    fill(page, {"Base URL": f"{model.url}/v1"})
    press(page, "Save")
    press(page, "Test connection")
    sees(page, "The connection works")
    follow(page, "Add a model")
    fill(page, {"Name": "fast", "Model": "fast-1", "Input": "1", "Output": "10"})
    press(page, "Save")


def add_a_server_and_allow_its_host(page, crm):
    follow(page, "Add an MCP server")
    fill(page, {"Name": "crm", "URL": crm.endpoint, "Authentication": "bearer"})
    fill(page, {"Or a new token, key or password": "crm-journey"})
    press(page, "Save")
    sees(page, "is not on this workspace's allowlist")
    follow(page, f"Allow {crm.host}")
    assert crm.received == []
    press(page, "Save")
    press(page, "Test connection")
    sees(page, "1 pinned tool")


def upload_documents(page):
    follow(page, "Upload documents")
    fill(page, {"Name": "handbook"})
    press(page, "Save")
    page.get_by_label("Files").set_input_files(
        {"name": "refunds.md", "mimeType": "text/markdown", "buffer": HANDBOOK}
    )
    press(page, "Upload")
    expect(page.get_by_role("row", name="refunds.md")).to_contain_text("ready")


def publish_an_agent(page):
    go_on_from_home(page, "Publish an agent")
    fill(page, {"Name": "support", "Instructions": "Refund what the handbook allows."})
    page.get_by_label("crm:refund").check()
    page.get_by_label("handbook").check()
    press(page, "Publish")
    sees(page, "Published support")


def set_a_rule_and_a_budget(page):
    go_on_from_home(page, "Set a rule")
    fill(page, {"Name": "large-refunds", "When": "args.amount > 100"})
    page.get_by_label("crm:refund").check()
    press(page, "Save")
    follow(page, "Set a budget")
    fill(page, {"Name": "monthly", "Amount": "50"})
    press(page, "Save")


def invite_a_colleague(page, email):
    """Returns the colleague's page, in a browser of their own."""
    follow(page, "Invite a colleague")
    fill(page, {"Email": email})
    press(page, "Save")
    colleague = page.context.browser.new_page()
    colleague.goto(page.get_by_label("Invitation link").input_value())
    fill(colleague, {"Password": PASSWORD})
    press(colleague, "Join")
    return colleague


def approve_a_call(page, colleague, model, crm):
    search, refund = ("search_handbook", {"query": "damaged"}), ("crm__refund", {"amount": 120})
    model.will(calls(search), calls(refund), says("Refunded in full."))
    follow(colleague, "Chat, and see what it costs")
    colleague.get_by_role("textbox", name="Message").fill("Order 7 came damaged.")
    press(colleague, "Send")
    sees(colleague, "Needs 1 of: admins, owners")
    assert crm.calls == []

    go_on_from_home(page, "Approve a call")
    follow(page, "The agent support wants to call refund on crm")
    press(page, "Approve")
    sees(colleague, "Refunded in full.")
    sees(colleague, "cost $0.0006")


def export_the_evidence(page, folder):
    follow(page, re.compile("^Home$"))
    expect(page.get_by_role("link", name=re.compile("^Cost [$]"))).to_contain_text("$0.0006")
    follow(page, "Export the evidence")
    page.get_by_role("row", name="support").get_by_role("link").first.click()
    with page.expect_download() as bundle:
        follow(page, "Download evidence")
    bundle.value.save_as(folder / "run.zip")


def test_a_new_owner_goes_from_nothing_to_evidence(server, empty, model, tmp_path):
    with Scripted() as crm, signed_in_page(server, empty.owner.email, PASSWORD) as page:
        crm.tools = [tool("refund")]

        connect_a_model(page, model)
        add_a_server_and_allow_its_host(page, crm)
        upload_documents(page)
        publish_an_agent(page)
        set_a_rule_and_a_budget(page)
        colleague = invite_a_colleague(page, f"ada@{empty.name}.example.com")
        approve_a_call(page, colleague, model, crm)
        export_the_evidence(page, tmp_path)

        follow(page, re.compile("^Home$"))
        sees(page, "Failure rate")
        expect(page.get_by_text("First steps")).to_have_count(0)

    [call] = crm.calls
    assert (call.json["params"]["arguments"], call.headers["Authorization"]) == (
        {"amount": 120},
        "Bearer crm-journey",
    )
    assert model.received[-1].headers["Authorization"] == "Bearer sk-journey"
    assert "within 30 days" in model.received[-1].body.decode()
    with zipfile.ZipFile(tmp_path / "run.zip") as bundle:
        assert any(b"large-refunds" in bundle.read(name) for name in bundle.namelist())
