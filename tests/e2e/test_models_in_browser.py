"""An owner adds a cloud, ticks its models, makes a pool of them and watches its health."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import fill, signed_in_page
from tests.support.providers import Provider, Turn, issuers
from tests.support.upstream import Answer
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser

LISTED = {"google": ["gemini-3.8-flash", "text-embedding-005"], "anthropic": ["claude-sonnet-5-5@default"]}


def list_or_answer(request):
    if request.method == "POST":
        return Turn("Done.")
    return Answer(
        {"publisherModels": [{"name": f"models/{one}"} for one in LISTED[request.path.split("/")[3]]]}
    )


def test_an_owner_adds_a_cloud_and_pools_it(workspace, api, model, issuer):
    with Provider("vertex") as cloud, signed_in_page(workspace.url, api.email, PASSWORD) as page:
        cloud.issuer, cloud.default = issuer, list_or_answer
        api.apply(egress={"allow_private": [model.host, cloud.host, issuer.host]})
        page.goto("/admin/llm/provider/add/")
        fill(page, {"Name": "google", "Kind": "vertex", "Region": issuers.REGION, "Project": issuers.PROJECT})
        fill(
            page,
            {
                "Base URL": cloud.url,
                "Token URL": f"{issuer.url}/google",
                "Or a new API key": issuers.key_file(),
            },
        )
        expect(page.get_by_label("Role to assume")).to_be_hidden()
        page.get_by_role("button", name="Save").dblclick()
        page.get_by_role("button", name="Test connection").click()
        for name in (name for names in LISTED.values() for name in names):
            page.get_by_label(name).check()
        page.get_by_role("button", name="Add the ticked models").dblclick()
        expect(page.get_by_role("region", name="Models")).to_contain_text("claude-sonnet-5-5-default")
        assert {(one["name"], one["kind"], *one["aliases"]) for one in api.all("/models")} == {
            ("fast", "chat"),
            ("gemini-3.8-flash", "chat"),
            ("text-embedding-005", "embedding"),
            ("claude-sonnet-5-5-default", "chat", "claude-sonnet-5-5@default"),
        }

        page.goto(f"/admin/llm/model/{api.get('/models/fast')['id']}/change/")
        fill(page, {"Served by": "pool"})
        rows = page.locator("[data-rows=deployments] tbody tr")
        for at, (provider, name, weight) in enumerate(
            [("local", "fast-1", "1"), ("google", "gemini-3.8-flash", "0")]
        ):
            fill(rows.nth(at), {"Provider": provider, "Model": name, "Weight": weight})
        page.get_by_role("button", name="Save").dblclick()
        expect(page.get_by_role("row", name="fast")).to_contain_text("local, google")

        model.default = Answer("", 500)
        assert [api.run()["output"] for _ in range(4)] == ["Done."] * 4
        page.goto("/admin/")
        page.get_by_role("link", name="The model fast", exact=True).click()
        expect(page.get_by_role("region", name="Deployments").locator("tbody tr")).to_have_text(
            [
                re.compile("local.*Resting.*answered 500.*0%.*3 of 3", re.S),
                re.compile("Healthy.*100%.* ms", re.S),
            ]
        )
        before = api.get("/models/fast")
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("row", name="fast")).to_be_visible()
        assert api.get("/models/fast") == before
