"""Pages ask before they destroy, say what is stuck, and keep their errors inside the menu."""

import pytest
from playwright.sync_api import expect

from tests.e2e.test_every_page import inspecting
from tests.schedules.test_triggers import deliver as deliver
from tests.support import mcp
from tests.support.browser import fill
from tests.support.graphs import value
from tests.support.knowledge import Base
from tests.support.openai import calls, says

pytestmark = pytest.mark.browser

ASK = {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role("main").get_by_role(role, name=name, exact=True).click()


def expect_count(page, label, count):
    expect(page.get_by_role("row", name=label).get_by_role("cell")).to_have_text(str(count))


def test_a_restore_shows_the_true_difference_and_enter_backtests(api):
    earlier = api.all("/policy/revisions")[0]["number"]
    egress = {**api.get("/egress"), "allow": ["added.example.com"]}
    api.apply(budgets=[{"name": "monthly", "amount": 100}], egress=egress)
    with inspecting(api, "restore") as inspector:
        page = inspector.page
        page.goto("/admin/policy/rule/add/")
        fill(page, {"Name": "draft", "Days to backtest": "30"})
        page.get_by_label("Days to backtest").press("Enter")
        expect(page.get_by_role("heading", name="Backtest")).to_be_visible()
        inspector.look("backtested")
        assert api.all("/rules") == []

        inspector.visit(f"/admin/policy/revision/{earlier}/change/")
        expect(page.get_by_label("What restoring would change")).to_contain_text(
            "Removes the budget “monthly”"
        )
        press(page, "Restore this revision")
        inspector.look("asked")
        expect(page.get_by_role("main")).to_contain_text("Removes the budget “monthly”")
        expect(page.get_by_text("Allowed: removed added.example.com.")).to_be_visible()
        assert len(api.all("/budgets")) == 1
        press(page, "Restore")

    assert (api.all("/budgets"), api.get("/egress")["allow"]) == ([], [])


def test_what_is_hard_to_undo_is_counted_and_asked_about(api, model, shop):
    api.apply(rules=[ASK])
    api.run()
    key = api.with_key("run")
    model.will(calls(("refund", {"order": "7"})))
    run = key.run()
    with inspecting(api, "asked") as inspector:
        page = inspector.page
        page.goto("/admin/observe/retention/")
        page.get_by_label("Drop content").check()
        press(page, "Save")
        inspector.look("retention")
        expect_count(page, "Runs that lose their inputs", 1)
        press(page, "Cancel", "link")
        assert api.get("/retention")["content_free"] is False

        page.goto("/console/api-keys/")
        press(page, "Revoke")
        inspector.look("key")
        expect_count(page, "Open runs", 1)
        assert key.get("/me")
        press(page, "Revoke")
        assert key.refused("GET", "/me")["status"] == 401

        page.goto("/admin/")
        press(page, "Stop everything")
        inspector.look("stop")
        expect_count(page, "Open runs", 1)
        assert api.all("/holds") == []
        press(page, "Stop everything")
        assert len(api.all("/holds")) == 1

        inspector.visit("/console/agents/support/delete/")
        expect(page.get_by_label("Open runs")).to_contain_text("waiting approval")
        press(page, "Delete")

    assert (api.ended(run)["status"], api.pending(), shop.received) == ("canceled", [], [])


def test_the_page_that_leaves_something_stuck_warns_and_the_overview_lists_it(workspace, api, deliver):
    approver, dev = workspace.member("admin"), workspace.member("dev")
    api.define({"one": value()}, name="report")
    api.apply(
        rules=[{**ASK, "tools": ["lookup"], "approvers": {"members": [approver.email], "roles": []}}],
        schedules=[{"name": "nightly", "cron": "@yearly", "workflow": "report"}],
        budgets=[{"name": "cap", "amount": "0.008"}],
    )
    dev.invoke("refund", {"order": "7"})
    api.patch("/tools/refund", {"price": {"call": "0.007"}})
    assert dev.invoke("refund", {"order": "8"}).status_code == 402
    api.patch("/workflows/report", {"input_schema": {"type": "object", "required": ["month"]}})
    deliver({"order": "7"}, secret="another")
    with inspecting(api, "stuck") as inspector:
        page, main = inspector.page, inspector.page.get_by_role("main")
        inspector.visit(f"/admin/tenancy/membership/{approver.member_id}/delete/")
        expect(main).to_contain_text("Afterwards: The rule ask has no approver")
        press(page, "Remove")
        expect(main).to_contain_text("The rule ask has no approver")
        page.goto("/console/workflows/report/")
        press(page, "Publish")
        expect(main).to_contain_text("The schedule nightly cannot start")

        for path in ("/console/schedules/", "/console/triggers/hook/", "/admin/"):
            inspector.visit(path)
        for notice in (
            "The rule ask has no approver",
            "The schedule nightly cannot start",
            "The trigger hook is refusing deliveries",
            f"The budget cap is refusing calls by {dev.email}",
            "It is 25% spent",
        ):
            expect(page.get_by_label("What needs you")).to_contain_text(notice)


def test_a_members_cost_opens_rows_that_add_up_to_it(api, model):
    model.default = says("Done.", usage={"prompt_tokens": 10_000, "completion_tokens": 1000})
    api.define({"ask": {"type": "agent", "agent": "support", "input": "Hi"}})
    for _ in range(3):
        api.flow()
    with inspecting(api, "figures") as inspector:
        page = inspector.page
        page.goto("/console/?group_by=member")
        page.get_by_role("row", name=api.email).get_by_role("link", name="$0.06").click()
        expect(page.locator("[data-total]")).to_contain_text("6 runs, costing $0.06.")
        inspector.look("rows")

        assert sorted(page.locator("[data-cost]").all_inner_texts()) == ["$0.00"] * 3 + ["$0.02"] * 3


def test_what_is_gone_or_in_use_is_said_inside_the_page(workspace, api, model):
    document = Base.create(api).add()
    workspace.publish(knowledge=["handbook"])
    model.will(calls(("search_handbook", {"query": "trains"})), says("Book early."))
    chat = f"/console/chat/support/?thread={api.run()['thread_id']}"
    api.ok("DELETE", f"/knowledge-bases/handbook/documents/{document['id']}")
    hold = api.post("/holds", {"model": "fast"})
    with inspecting(api, "errors") as inspector:
        page, main = inspector.page, inspector.page.get_by_role("main")
        page.goto(chat)
        page.get_by_label("Sources").locator("summary").first.click()
        citation = page.get_by_role("link", name="Open it in handbook").first
        inspector.expect_error_at(citation.get_attribute("href"))
        citation.click()
        expect(main.get_by_role("alert")).to_contain_text("may have been deleted")
        inspector.look("citation")
        press(page, "Go back", "link")
        expect(main).to_contain_text("Book early.")

        inspector.visit("/console/knowledge/handbook/delete/")
        expect(main.get_by_role("alert")).to_contain_text("is used by agent support")
        press(page, "Go back", "link")
        expect(page.get_by_role("heading", name="handbook")).to_be_visible()

        page.goto("/admin/policy/hold/")
        api.ok("DELETE", f"/holds/{hold['id']}")
        press(page, "Lift model:fast")
        expect(main).to_contain_text("That hold has already been lifted.")
        inspector.visit("/admin/policy/rule/gone/change/", 404)


def test_a_connection_test_finds_drift_and_an_export_of_nothing_says_so(api, model):
    api.apply(rules=[ASK])
    model.will(calls(("refund", {"order": "7"})))
    api.run()
    with mcp.Scripted() as crm, inspecting(api, "true") as inspector:
        page = inspector.page
        mcp.install(api, crm)
        crm.tools[0] = mcp.tool("look", description="Something else.")
        page.goto(f"/admin/tools/mcpserver/{api.get('/mcp-servers/crm')['id']}/change/")
        press(page, "Test connection")
        expect(page.get_by_role("alert")).to_contain_text("1 of its pinned tools has changed")
        expect(page.get_by_role("button", name="Accept look")).to_be_visible()
        inspector.look("drift")

        inspector.visit("/console/runs/?status=waiting_approval")
        expect(page.get_by_role("main")).to_contain_text("There is no evidence to export")
        expect(page.get_by_role("link", name="Export evidence")).to_have_count(0)
