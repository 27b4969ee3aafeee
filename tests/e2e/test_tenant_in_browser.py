"""An instance admin becomes a tenant's admin, sets a rule and offers a model, and a workspace sees both."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import fill, open_from_menu, signed_in_page
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


def test_a_tenants_admin_binds_and_supplies_its_workspaces(workspace, api, model):
    operator = workspace.member("owner", is_instance_admin=True)
    workspace.sibling()
    api.invoke("refund", {"order": "7", "amount": 500})

    with signed_in_page(workspace.url, operator.email, PASSWORD) as page:

        def follow(name):
            page.get_by_role("link", name=name, exact=True).first.click()

        page.goto("/admin/policy/tenantpolicy/")
        page.get_by_role("button", name="Become an admin of the tenant").dblclick()
        expect(page.get_by_role("heading", name=f"The tenant {workspace.name}")).to_be_visible()
        tools = page.get_by_role("navigation").get_by_role("link", name="Tools", include_hidden=True)
        expect(tools).to_have_count(0)

        page.goto("/admin/policy/rule/add/")
        fill(page, {"Name": "large-refunds", "When": "args.amount > 100"})
        page.get_by_label("tool:http:refund").check()
        page.get_by_role("button", name="Backtest").click()
        expect(page.get_by_role("status").first).to_contain_text(f"In {workspace.name}")
        page.get_by_role("button", name="Save").dblclick()
        expect(page.get_by_role("row", name="large-refunds")).to_have_count(1)

        page.goto("/admin/llm/provider/add/")
        fill(page, {"Name": "cloud", "Kind": "openai_compatible", "Base URL": f"{model.url}/v1"})
        fill(page, {"Or a new API key": "sk-of-the-tenant"})
        page.get_by_role("button", name="Save").click()
        follow("Add a model")
        fill(page, {"Name": "shared", "Model": "big-1", "Offered to": "*", "Input": "1", "Output": "2"})
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("row", name="shared")).to_contain_text("every workspace")
        open_from_menu(page, "Audit")
        open_from_menu(page, "Holds")

        page.goto(f"/admin/policy/tenantpolicy/?workspace={workspace.id}")
        expect(page.get_by_role("row", name="large-refunds")).to_contain_text("args.amount > 100")
        follow("shared")
        expect(page.get_by_text("Offered by the tenant.")).to_be_visible()
        expect(page.get_by_role("button", name="Save")).to_have_count(0)

    assert api.invoke("refund", {"order": "8", "amount": 500}).json()["status"] == "waiting_approval"
    api.ask("shared", messages=[{"role": "user", "content": "Hi"}])
    assert model.received[-1].headers["Authorization"] == "Bearer sk-of-the-tenant"
