"""A page says what an action will affect, and asks first."""

from datetime import timedelta

import pytest
from django.utils import timezone

from apps.ledger.models import Run, Subject
from apps.policy.revisions import differences
from tests.support.api import counts_in, fields_in, text_of
from tests.support.graphs import refund
from tests.support.knowledge import Base
from tests.support.openai import calls
from tests.support.plugins import files_of, zip_of

ASK = {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}
RETENTION, SIGN_IN = "/admin/observe/retention/", "/admin/tenancy/signinpolicy/"


def waiting_write(api, model, kind="agent", caller=None):
    api.apply(rules=[ASK])
    if kind == "workflow":
        api.define({"pay": refund()})
        return (caller or api).flow()
    model.will(calls(("refund", {"order": "7"})))
    return (caller or api).run()


def edited(pages, path, **changes):
    return pages.http.post(path, data={**fields_in(pages.get(path).text), **changes})


def answer_yes(pages, asked):
    return pages.http.post(asked.url, data=fields_in(asked.text))


@pytest.mark.parametrize("door", ["page", "api", "prune"])
@pytest.mark.parametrize(("kind", "name"), [("agent", "support"), ("workflow", "flow")])
def test_deleting_names_and_cancels_open_runs_so_that_no_approval_sends_their_write(
    workspace, api, model, shop, kind, name, door
):
    run, dev = waiting_write(api, model, kind), workspace.member("dev")
    [approval] = api.pending()

    if door == "page":
        asked = dev.pages.get(f"/console/{kind}s/{name}/delete/")
        assert counts_in(asked)["Open runs, which are canceled"] == "1"
        assert api.settled(run)["status"] == "waiting_approval"
        named = asked.text
        answer_yes(dev.pages, asked)
    elif door == "api":
        named = dev.send("DELETE", f"/{kind}s/{name}").headers["X-Soit-Canceled-Runs"]
    else:
        manifest = {"soit": 1, f"{kind}s": []}
        assert run["id"] in dev.post("/apply?prune=true&dry_run=true", manifest)["warnings"][0]
        assert api.settled(run)["status"] == "waiting_approval"
        [named] = dev.post("/apply?prune=true", manifest)["warnings"]

    assert run["id"] in named
    assert api.refused("POST", f"/approvals/{approval['id']}/approve")["status"] == 409
    assert (api.ended(run)["status"], shop.received, api.pending()) == ("canceled", [], [])
    assert [one["actor"] for one in api.all("/audit-events?action=run.canceled")] == [dev.email]


def test_a_run_that_escaped_the_deletion_of_its_agent_cannot_be_approved(workspace, api, model, shop):
    waiting_write(api, model)
    with workspace.scope():
        Subject.objects.filter(name="support").update(deleted_at=timezone.now())

    refusal = api.refused("POST", f"/approvals/{api.pending()[0]['id']}/approve")

    assert ("has been deleted" in refusal["message"], shop.received) == (True, [])


def test_a_restore_asks_again_if_the_policy_has_changed_since_it_asked(api):
    page = f"/admin/policy/revision/{api.all('/policy/revisions')[0]['number']}/change/"
    api.apply(budgets=[{"name": "monthly", "amount": 100}])
    asked = api.pages.post(page)
    api.apply(limits=[{"name": "daily", "per_day": 5}])

    again = answer_yes(api.pages, asked)

    assert "has changed since you were asked" in again.text
    assert counts_in(again)["Rules, limits and budgets that are deleted"] == "2"
    assert len(api.all("/budgets")) == 1
    answer_yes(api.pages, again)
    assert api.all("/budgets") + api.all("/limits") == []


def test_revisions_tell_one_from_true():
    [found] = differences({"safety": {"on": 1}}, {"safety": {"on": True}})

    assert found.new == {"on": True}


def test_only_a_shorter_retention_asks_and_it_counts_what_goes(workspace, api):
    api.run()
    with workspace.scope():
        Run.objects.update(ended_at=timezone.now() - timedelta(days=10))
    api.run()

    asked = edited(api.pages, RETENTION, content_days="5")

    assert counts_in(asked) == {"Runs that lose their inputs and outputs now": "1"}
    assert api.get("/retention")["content_days"] is None
    assert answer_yes(api.pages, asked).status_code == 302
    assert edited(api.pages, RETENTION, content_days="9").status_code == 302
    assert api.get("/retention")["content_days"] == 9
    assert (
        counts_in(edited(api.pages, RETENTION, records_days="30"))["Audit events that are removed now"] == "0"
    )


def test_a_confirmed_form_does_not_undo_a_change_that_was_made_while_it_asked(api):
    asked = edited(api.pages, RETENTION, content_days="5")
    api.ok("PUT", "/retention", {"records_days": 90})

    assert "someone has changed this" in answer_yes(api.pages, asked).text
    assert (api.get("/retention")["content_days"], api.get("/retention")["records_days"]) == (None, 90)


def test_a_form_with_a_mistake_shows_it_and_does_not_ask(api):
    response = edited(api.pages, RETENTION, content_days="60", records_days="30")

    assert ("at most as many days" in response.text, counts_in(response)) == (True, {})


def test_requiring_a_second_factor_counts_who_is_shut_out(workspace, api):
    workspace.member("dev").with_key("run")

    asked = edited(api.pages, SIGN_IN, require_mfa="on")

    assert counts_in(asked) == {
        "Members without a second factor": "2",
        "Their live API keys, which are refused": "1",
        "Their open runs": "0",
    }
    assert "You have none yourself." in asked.text
    assert api.get("/sign-in-policy")["require_mfa"] is False
    answer_yes(api.pages, asked)
    assert api.refused("GET", "/agents")["code"] == "MFA_REQUIRED"


def test_removing_a_member_counts_what_they_hold(workspace, api, model):
    dev = workspace.member("dev")
    run = waiting_write(api, model, caller=dev.with_key("run"))
    api.apply(groups=[{"name": "team", "members": [dev.email]}])

    asked = api.pages.get(f"/admin/tenancy/membership/{dev.member_id}/delete/")

    assert {label for label, count in counts_in(asked).items() if count == "1"} == {
        "Open runs, which stop at their next call",
        "Live API keys, which stop working",
        "Places in groups",
    }
    assert run["id"] in asked.text
    assert api.get("/groups/team")["members"] == [dev.email]


def test_asking_about_a_document_leaves_its_file_and_its_chunks(api):
    document = (base := Base.create(api)).add()
    fields = {"action": "delete", "document": document["id"]}

    asked = api.pages.post("/console/knowledge/handbook/", **fields)

    assert int(counts_in(asked)["Chunks that searches no longer find"]) > 0
    assert api.send("GET", f"/knowledge-bases/handbook/documents/{document['id']}/file").status_code == 200
    assert base.found("trains")
    answer_yes(api.pages, asked)
    assert api.all("/knowledge-bases/handbook/documents") == []


def test_what_cannot_be_done_says_why_and_offers_no_button(api):
    response = api.pages.get("/console/workspaces/leave/")

    assert "A workspace needs an owner" in text_of(response, "[role=alert]")
    assert 'name="confirmed"' not in response.text


def test_a_member_whom_the_workspace_shuts_out_is_still_asked_before_ending_sessions(empty):
    pages = empty.owner.pages
    empty.owner.ok("PUT", "/sign-in-policy", {"require_mfa": True})

    pages.confirm("/accounts/security/", action="end_others")

    assert empty.owner.refused("GET", "/me/sessions")["status"] == 401


def test_a_link_to_a_file_of_the_api_fails_inside_the_console_and_a_program_still_gets_json(api, model):
    path = f"/api/v1/runs/{waiting_write(api, model)['id']}/evidence"

    page = api.pages.http.get(
        path, headers={"Accept": "text/html,*/*", "Referer": f"{api.url}/console/runs/"}
    )

    assert (page.status_code, "Go back" in text_of(page)) == (409, True)
    assert "once it has ended" in text_of(page, "main [role=alert]")
    assert api.pages.http.get(path).json()["code"] == "CONFLICT"


@pytest.mark.parametrize("referrer", ["https://elsewhere.example.com/", "{url}//elsewhere.example.com/"])
def test_an_error_never_leads_back_to_another_site(empty, referrer):
    page = empty.owner.pages.http.get(
        "/console/agents/gone/", headers={"Referer": referrer.format(url=empty.url)}
    )

    assert (page.status_code, "elsewhere" in page.text) == (404, False)


def test_a_rollback_says_which_write_it_unguards(api):
    api.define({"pay": refund()})
    api.define({"ask": {"type": "approval", "message": "Pay?"}, "pay": refund()}, "ask>pay")

    asked = api.pages.post("/console/workflows/flow/rollback/", version=1)

    assert "pay" in counts_in(asked)["Gains unguarded writes"]
    assert api.flow()["status"] == "waiting_approval"
    answer_yes(api.pages, asked)
    assert api.flow()["status"] == "succeeded"


def test_an_erasure_counts_what_it_takes_first(api):
    for end_user in ("ada", "ada", "bob"):
        run = api.run(end_user=end_user)
    api.post("/suites", {"name": "checks", "agent": "support"})
    api.post("/suites/checks/cases", {"run_id": run["id"]})

    asked = [api.pages.post("/admin/observe/erasure/add/", end_user=one) for one in ("ada", "bob")]

    assert [(counts_in(one)["Runs"], counts_in(one)["Test cases"]) for one in asked] == [
        ("2", "0"),
        ("1", "1"),
    ]
    assert api.all("/erasures") == []
    answer_yes(api.pages, asked[0])
    assert len(api.all("/erasures")) == 1


def test_a_switch_of_a_plugins_version_names_what_changes(api, shop):
    for files in (files_of(shop), files_of(shop, "2.0.0", "v2")):
        api.post("/plugins", zip_of(files))
    page = f"/admin/tools/plugin/{api.get('/plugins/warehouse')['id']}/change/"

    asked = api.pages.post(page, version="1.0.0")

    assert counts_in(asked) == {"Updated": "tool:stock", "Unchanged": "skill:refunds"}
    api.invoke("stock")
    answer_yes(api.pages, asked)
    api.invoke("stock")
    assert [one.path for one in shop.received] == ["/v2", "/stock"]
