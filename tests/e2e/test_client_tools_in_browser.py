"""An owner sets a client's tool up, and approves an outside agent's call."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.gateway.test_client_calls import LOOKUP, REFUND
from tests.support.browser import signed_in_page
from tests.support.doors import Doors
from tests.support.network import eventually
from tests.support.outside_agents import Chat
from tests.support.providers import Turn
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser


def test_an_owner_sets_a_tool_up_and_approves_a_held_call(workspace, api, model):
    api.apply(rules=[{"name": "writes", "when": "effect == 'write'", "action": "require_approval"}])
    model.will(
        Turn("Hello."),
        Turn("Let me see.", LOOKUP, REFUND),
        Turn("It is refunded.", ("Read", {"file_path": "a"})),
    )
    with (
        Doors(workspace.member("dev").with_key("run")) as doors,
        ThreadPoolExecutor(1) as pool,
        signed_in_page(workspace.url, api.email, PASSWORD) as page,
    ):
        (agent := Chat(doors, streams=True)).say("Hello")
        page.goto("/admin/tools/clienttool/")
        page.get_by_role("link", name="lookup").click()
        expect(page.get_by_role("link", name="Reset")).to_have_count(0)
        page.get_by_label("Effect").select_option("read")
        page.get_by_label("Its results may hold").uncheck()
        page.get_by_role("button", name="Save").dblclick()
        expect(page.get_by_role("row", name="lookup")).to_contain_text("An owner")

        asking = pool.submit(agent.say, "Refund order 7.")
        [approval] = eventually(api.pending)
        page.goto(f"/console/approvals/{approval['id']}/")
        expect(page.locator(".transcript").get_by_text("Refund order 7.", exact=True)).to_be_visible()
        page.get_by_role("button", name="Approve").dblclick()
        expect(page.get_by_role("button", name="Approve")).to_have_count(0)
        assert asking.result().calls == [LOOKUP, REFUND]
        page.goto(f"/console/approvals/{approval['id']}/")
        expect(page.get_by_text("has not said whether it made the call")).to_be_visible()

        agent.give("Paid.", "Refunded.")
        page.reload()
        expect(page.get_by_text("Made, as its client reports.")).to_be_visible()
        page.goto(f"/console/conversations/{api.all('/conversations')[0]['id']}/")
        expect(page.locator(".tool-call").get_by_text("Refunded.", exact=True)).to_be_visible()
        page.goto(f"/console/runs/{approval['run_id']}/")
        expect(page.get_by_text("Its client reports that it succeeded.").first).to_be_visible()
        page.goto("/admin/tools/clienttool/")
        expect(page.get_by_role("row", name="refund")).to_contain_text(approval["principal"])
