from playwright.sync_api import expect

from tests.support.browser import signed_in_page
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.slack import Slack, buttons_of, lines_of, link_in
from tests.support.workspaces import PASSWORD

PHONE = {"width": 375, "height": 667}


def test_an_approver_decides_on_a_phone_and_then_from_slack(workspace, api, model, shop):
    dev = workspace.member("dev")
    rule = {"name": "ask", "tools": ["refund"], "action": "require_approval", "notify_arguments": ["amount"]}
    with Slack(api.url) as slack, signed_in_page(api.url, api.email, PASSWORD, viewport=PHONE) as page:
        slack.install(api, model.host, shop.host)
        api.apply(rules=[rule])
        model.will(calls(("lookup", {"order": "7"})), calls(("refund", {"order": "7", "amount": 150})))
        run = dev.run("The lamp arrived broken.")
        first = slack.message_about(run["waiting_on"]["id"])

        page.goto("/console/approvals/")
        expect(page.get_by_role("main")).to_contain_text("Amount: 150")
        page.get_by_role("link", name="The agent support wants to call refund").click()
        expect(page.locator(".request .values dt")).to_have_text(["Order", "Amount"])
        expect(page.locator(".request .values dd")).to_have_text(['"7"', "150"])
        expect(page.locator(".transcript")).to_contain_text("The lamp arrived broken.")
        expect(page.locator(".transcript")).not_to_be_in_viewport(ratio=1)
        expect(approve := page.get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)
        approve.click()
        expect(page.get_by_text("It is approved.")).to_be_visible()
        eventually(lambda: not buttons_of(slack.messages[first["ts"]]))

        second = slack.message_about(dev.invoke("refund", {"order": "8", "amount": 9}).json()["approval_id"])
        page.goto(link_in(slack.click(second, "Reject", "UOWNER")))
        expect(page.get_by_role("main")).to_contain_text("@uowner")
        page.get_by_role("button", name="Link this account").click()
        expect(page.get_by_role("button", name="Unlink")).to_be_visible()
        assert lines_of(slack.click(second, "Reject", "UOWNER")) == ["It is rejected."]
