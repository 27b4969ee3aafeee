"""The commands that check evidence, and the pages that show the fleet."""

import json
import sqlite3
from contextlib import closing

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from playwright.sync_api import expect

from apps.observe.seal import notes
from tests.support.browser import signed_in_page
from tests.support.furniture import furnish
from tests.support.instances import Instance
from tests.support.openai import calls
from tests.support.seal import bundle, checkpoint, faults_of, files_in, zipped
from tests.support.workspaces import PASSWORD


def test_an_auditor_verifies_a_bundle_and_an_operator_the_ledger(tmp_path, model, shop):
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "signing.pem").write_bytes(pem)
    (tmp_path / "key.pem").write_text(notes.as_pem([key.public_key()]), "utf-16", newline="\r\n")
    with Instance(tmp_path, SOIT_SIGNING_KEY="signing.pem") as soit:
        soit.serve()
        furnish(api := soit.admin(), shop, model)
        (tmp_path / "bundle.zip").write_bytes(zipped(bundle(api, run := api.run())))
        (tmp_path / "nothing.zip").write_bytes(api.send("GET", "/exports/evidence?status=failed").content)
        (tmp_path / "kept.txt").write_text(kept := checkpoint(api), "utf-8-sig", newline="\r\n")
        (tmp_path / "hook.json").write_text(json.dumps({"data": {"checkpoint": kept}}))
        both = ("--checkpoint", "kept.txt", "--checkpoint", "hook.json")
        assert "It extends what was kept" in soit.command("verify", "--ledger", *both).stdout

    nowhere = {"SOIT_DATA_DIR": str(tmp_path / "none"), "SOIT_DATABASE_URL": "not a URL"}
    assert run["id"] in soit.command("verify", "bundle.zip", "--key", "key.pem", **nowhere).stdout
    assert not (tmp_path / "none").exists()
    nothing = soit.command("verify", "nothing.zip", "--key", "key.pem").stdout
    assert ("no ended run matched" in nothing, "Verified" in nothing) == (True, False)
    assert "--key" in soit.command("verify", "bundle.zip", expect=1).stderr
    assert "not a zip" in soit.command("verify", "kept.txt", "--key", "key.pem", expect=1).stdout

    with closing(sqlite3.connect(tmp_path / "data" / "soit.sqlite3")) as database:
        database.executescript("UPDATE ledger_costentry SET amount = 0; DROP TRIGGER soit_audit_update")
    report = json.loads(soit.command("verify", "--ledger", "--json", expect=1).stdout)
    assert [one["id"] for one in report["problems"]] == [run["id"], "soit_audit_update"]


@pytest.mark.browser
def test_the_home_page_follows_the_fleet_and_leads_to_a_run_and_its_evidence(server, workspace, api, model):
    workspace.add_boss()
    with signed_in_page(server, api.email, PASSWORD) as page:
        expect(page.get_by_text("Nothing by agent in this period")).to_be_visible()
        model.will(calls(("support", {"input": "Go"})), calls(("lookup", {"order": "7"}), ("unknown", {})))
        api.run(agent="boss")

        page.get_by_role("cell", name="support").get_by_role("link").click()
        expect(page.get_by_role("cell", name="fast")).to_be_visible()
        page.get_by_role("link", name="allowlist").click()
        expect(page.get_by_role("link", name="Refused by: allowlist")).to_be_visible()
        page.get_by_role("link", name="Show all").click()
        page.get_by_label("Agent").select_option("boss")
        page.get_by_role("button", name="Search", exact=True).click()
        page.wait_for_url("**/console/runs/?agent=boss")
        page.get_by_role("link", name="boss").click()
        (step := page.locator(".nested", has_text="tool:http:lookup")).click()
        expect(step.get_by_text("shop-token, bound to")).to_be_visible()
        page.get_by_label("Comment").fill("Quick.")
        page.get_by_role("button", name="Good").click()
        expect(page.get_by_text("Quick.")).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download evidence").click()
        assert faults_of(files_in(download.value.path().read_bytes())) == []

        page.get_by_role("link", name="Erase").click()
        page.get_by_role("button", name="Erase").click()
        expect(page.get_by_text("go for good")).to_be_visible()
        page.get_by_role("button", name="Erase").click()
        expect(page.get_by_text("The erasure has begun")).to_be_visible()
