import json
import secrets

import pytest
from playwright.sync_api import expect

from tests.support.browser import signed_in_page
from tests.support.instances import Instance
from tests.support.knowledge import Base
from tests.support.workspaces import PASSWORD


def test_the_command_sets_readers_and_metadata_and_filters(server, workspace, api, tmp_path):
    Base.create(api)
    dev, folder = workspace.member("dev"), tmp_path / "docs"
    api.post("/groups", {"name": "hr"})
    folder.mkdir()
    (folder / "a.txt").write_text("Leave is short.")
    soit = Instance(tmp_path, SOIT_URL=server, SOIT_API_KEY=api.with_key("write").token).command

    soit("knowledge", "add", folder, "--reader", "group:hr", "--metadata", "team=hr")
    assert Base(dev).sources("leave") == []

    (folder / "b.txt").write_text("Leave is long.")
    assert "set     a.txt (readers)" in soit("knowledge", "sync", folder, "--reader", dev.email).stdout
    assert [one["readers"]["members"] for one in dev.all(f"{Base(dev).path}/documents")] == [[dev.email]] * 2

    assert "Readers: everyone." in soit("knowledge", "set", "a.txt", "--reader", "everyone").stdout
    found = json.loads(soit("knowledge", "search", "leave", "--filter", "team=hr", "--json").stdout)
    assert [one["document"] for one in found["results"]] == ["a.txt"]


@pytest.mark.browser
def test_an_owner_adds_a_document_for_one_group_filters_by_its_metadata_and_opens_it(server, workspace, api):
    base, dev = Base.create(api), workspace.member("dev")
    group = api.post("/groups", {"name": f"hr-{secrets.token_hex(2)}"})["name"]
    base.add("open.txt", "The bonus is paid in May.")
    file = {"name": "salaries.txt", "mimeType": "text/plain", "buffer": b"The bonus is ten percent."}
    with signed_in_page(server, api.email, PASSWORD) as page:
        page.get_by_role("link", name="Knowledge").click()
        page.get_by_role("link", name="handbook").click()
        page.get_by_role("link", name="add it with readers or metadata").click()
        expect(page.get_by_role("heading", name="Add documents to handbook")).to_be_visible()
        page.get_by_label("Files").set_input_files(file)
        page.get_by_label(group).check()
        page.get_by_label("Name", exact=True).first.fill("team")
        page.get_by_label("Value", exact=True).first.fill("people")
        page.get_by_role("button", name="Add", exact=True).click()
        row = page.get_by_role("row", name="salaries.txt")
        expect(row).to_contain_text(f"restricted to the group {group}")
        expect(row).to_contain_text("ready", timeout=60_000)
        assert Base(dev).sources("bonus") == ["open.txt"]

        page.get_by_label("Question").fill("bonus")
        page.get_by_text("Filter by metadata").click()
        page.get_by_label("Name", exact=True).first.fill("team")
        page.get_by_label("Value", exact=True).first.fill("people")
        page.get_by_label("Question").press("Enter")
        results = page.get_by_role("region", name="Results")
        expect(results.get_by_role("article")).to_contain_text(["ten percent"])
        expect(results.get_by_role("article")).to_have_count(1)

        results.get_by_role("link", name="salaries.txt").click()
        page.get_by_role("link", name="Readers and metadata").click()
        page.get_by_label("Everyone who can reach the knowledge base").check()
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text("Saved salaries.txt")).to_be_visible()
        assert Base(dev).sources("bonus") == ["open.txt", "salaries.txt"]
