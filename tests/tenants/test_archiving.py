"""In an archived workspace nothing runs, and nothing is lost."""

from apps.schedules import scheduler
from apps.schedules.models import Schedule
from tests.schedules.test_firing import schedule as schedule
from tests.schedules.test_triggers import deliver as deliver
from tests.support.api import text_of
from tests.support.apps import App
from tests.support.costs import refund
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.seal import days_pass

HELLO = {"model": "fast", "messages": [{"role": "user", "content": "Hi"}]}
ARCHIVE, BRING_BACK = {"archived": True}, {"archived": False}


def test_nothing_runs_or_is_built_until_it_is_brought_back(workspace, api, model, shop):
    run, key, viewer = api.run(), api.with_key("admin"), workspace.member("viewer")
    api.post("/grants", {"agent": "support", "member": viewer.email, "permission": "edit"})
    sent = len(model.received)

    api.patch("/workspace", ARCHIVE)

    attempts = [
        api.send("POST", "/agents/support/runs", {"input": "Hello"}),
        viewer.send("POST", "/agents/support/runs", {"input": "Hello"}),
        viewer.send("PATCH", "/agents/support", {"instructions": "Other."}),
        api.invoke("refund", {"order": "7"}),
        api.send("POST", "/tool-calls/authorize", {"tool": "search"}),
        api.send("POST", f"/runs/{run['id']}/replay", {"mode": "recorded"}),
        api.send("POST", "/apply", {"soit": 1}),
        api.send("POST", f"{api.url}/v1/chat/completions", HELLO),
        key.send("POST", f"{api.url}/v1/chat/completions", HELLO),
        key.send("POST", f"{api.url}/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
        key.send("GET", "/runs"),
    ]
    assert [(one.status_code, "is archived" in one.text) for one in attempts] == [(403, True)] * len(attempts)
    assert (len(model.received), shop.received) == (sent, [])
    # The ledger has the direct calls, as it has any refusal.
    assert {one["status"] for one in api.all("/runs") if one["id"] != run["id"]} == {"failed"}

    api.patch("/workspace", BRING_BACK)
    assert key.run()["status"] == "succeeded"
    actions = [one["action"] for one in api.all("/audit-events?action=workspace.*")]
    assert actions == ["workspace.unarchived", "workspace.archived"]


def test_history_and_costs_stay_readable_and_retention_goes_on(workspace, api, admin):
    run, auditor = api.run(), workspace.member("auditor")
    refund(api)
    costs = api.get("/observe/costs")["total"]
    api.apply(retention={"records_days": 30})
    admin.patch(f"{admin.route}/workspaces/{workspace.name}", ARCHIVE)

    assert auditor.get(f"/runs/{run['id']}")["output"] == run["output"]
    assert auditor.get("/observe/costs")["total"] == admin.get(f"{admin.route}/costs")["total"] == costs
    for path in ("/console/", "/console/agents/support/", f"/console/runs/{run['id']}/", "/admin/"):
        page = auditor.pages.get(path)
        assert (page.status_code, "is archived" in text_of(page)) == (200, True)
    days_pass(workspace, 31)
    assert api.all("/runs") == []


def test_archiving_cancels_open_runs_and_closes_a_keys_stream(api, model, shop):
    api.post("/rules", {"name": "ask", "tools": ["tool:http:refund"], "action": "require_approval"})
    model.will(calls(("refund", {"order": "7"})))
    key = api.with_key("write")
    run = key.run()
    assert run["status"] == "waiting_approval"

    with key.http.stream("GET", f"/runs/{run['id']}/stream") as stream:
        api.patch("/workspace", ARCHIVE)
        stream.read()

    assert (api.ended(run)["status"], api.all("/approvals?status=pending"), shop.received) == (
        "canceled",
        [],
        [],
    )


def test_a_schedule_skips_the_archived_times_and_then_goes_on(workspace, api, schedule):
    make_due = schedule(catch_up=True)
    api.patch("/workspace", ARCHIVE)
    make_due(days=3)
    scheduler.fire_due()
    with workspace.scope():
        # As a clock would that had found it due just before the archiving.
        scheduler._fire(Schedule.objects.get().id)
    assert "cannot start" not in text_of(api.pages.get("/admin/"))

    api.patch("/workspace", BRING_BACK)

    [skipped] = api.all("/schedules/daily/firings")
    assert ("archived" in skipped["message"], api.all("/runs")) == (True, [])
    make_due()
    eventually(lambda: api.all("/runs"))


def test_a_trigger_refuses_deliveries_meanwhile(api, deliver):
    api.patch("/workspace", ARCHIVE)
    assert (deliver({"order": "7"}).status_code, api.all("/runs")) == (403, [])

    api.patch("/workspace", BRING_BACK)
    assert deliver({"order": "7"}).is_success


def test_a_member_can_still_erase_the_notes_about_them(workspace, api, model):
    workspace.publish(memory=True)
    model.will(calls(("remember", {"text": "Likes tea."})))
    api.run()
    api.patch("/workspace", ARCHIVE)
    assert len(api.all("/me/notes")) == 1

    api.post("/me/notes/erase", {})

    assert api.all("/me/notes") == []


def test_only_an_owner_or_the_tenant_archives(empty):
    for caller in (empty.member("admin"), empty.owner.with_key("admin")):
        assert "Only its owner" in caller.refused("PATCH", "/workspace", ARCHIVE)["message"]
    assert empty.owner.get("/workspace")["archived"] is False


def test_a_browser_starts_in_a_workspace_that_is_in_use_and_a_program_is_not_moved(empty):
    api = empty.owner
    api.post("/workspaces", {"name": "second", "display_name": "The second"})
    api.patch("/workspace", ARCHIVE)

    assert "The second" in text_of(api.pages.get("/console/"), ".switcher summary")
    assert api.get("/me")["workspace"]["id"] == empty.id
    assert "Archived" in text_of(api.pages.get(f"/console/?workspace={empty.id}"), ".switcher summary")


def test_an_owner_cannot_undo_the_tenants_archiving(workspace, api, admin):
    route, page = f"{admin.route}/workspaces/{workspace.name}", f"/admin/tenancy/workspace/{workspace.id}"
    admin.patch(route, ARCHIVE)

    assert "Its tenant archived it" in api.refused("PATCH", "/workspace", BRING_BACK)["message"]
    assert api.pages.post(f"{page}/unarchive/").status_code == 403
    assert "Only an admin of its tenant can bring it back" in text_of(api.pages.get(f"{page}/change/"))

    admin.patch(route, BRING_BACK)
    assert [api.patch("/workspace", one)["archived"] for one in (ARCHIVE, BRING_BACK)] == [True, False]


def test_an_app_is_not_offered_an_archived_workspace(empty):
    api, address = empty.owner, App(empty.url).address()
    api.post("/workspaces", {"name": "second", "display_name": "The second"})
    api.patch("/workspace", ARCHIVE)

    assert "Workspace: The second" in text_of(api.pages.get(address))
    assert api.pages.post(address, answer="allow", workspace=empty.id).status_code == 400


def test_a_blocked_release_cannot_be_overridden_meanwhile(api):
    case = {"name": "one", "input": "Hi", "expect": ["output.contains('Never')"]}
    api.apply(suites=[{"name": "checks", "agent": "support", "gate": True, "cases": [case]}])
    api.patch("/agents/support", {"instructions": "Other."})
    release = api.post("/agents/support/publish?wait=50")["release_id"]
    api.patch("/workspace", ARCHIVE)

    assert "is archived" in api.refused("POST", f"/releases/{release}/override", {"reason": "Now"})["message"]


def test_archiving_ends_the_suites_and_releases_that_are_under_way(api, model):
    cases = [{"name": name, "input": "Hi"} for name in ("one", "two")]
    api.apply(suites=[{"name": "checks", "agent": "support", "gate": True, "cases": cases}])
    api.patch("/agents/support", {"instructions": "Other."})
    model.will(*[model.hang] * 6)
    api.post("/suites/checks/runs")
    release = api.post("/agents/support/publish")["release_id"]

    api.patch("/workspace", ARCHIVE)

    assert [one["status"] for one in api.all("/reports")] == ["canceled"] * 2
    assert api.get(f"/releases/{release}")["status"] == "withdrawn"


def test_an_apps_sign_in_is_refused_meanwhile_and_not_revoked(empty):
    api = empty.owner
    app = App(empty.url).sign_in(api.pages)
    api.patch("/workspace", ARCHIVE)
    assert (app.rpc().status_code, app.refresh().status_code) == (403, 400)

    api.patch("/workspace", BRING_BACK)
    assert (app.refresh().status_code, app.rpc().status_code) == (200, 200)
