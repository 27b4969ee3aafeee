"""The overview lists whatever is refusing or stuck now, and no longer once it is put right."""

import pytest
from django.db import connection
from django.utils import timezone

from apps.portal.overview import latest_changes, latest_refusals
from tests.schedules.test_triggers import deliver as deliver
from tests.support.api import fields_in, links_in, text_of
from tests.support.costs import costs_dated, months_ago
from tests.support.graphs import approval, refund, value
from tests.support.openai import calls

NOTHING = "Nothing, for now."
ORDER = {"order": "7"}


def overview(api):
    return text_of(api.pages.get("/admin/"), "[aria-label='What needs you']")


def test_a_change_of_role_that_leaves_a_rule_no_approver_warns(workspace, api):
    admin = workspace.member("admin")
    api.apply(rules=[{"name": "ask", "action": "require_approval", "approvers": {"roles": ["admin"]}}])
    assert overview(api) == NOTHING

    api.pages.post(f"/admin/tenancy/membership/{admin.member_id}/change/", role="dev")

    assert "The rule ask has no approver" in api.pages.get("/admin/tenancy/membership/").text
    api.pages.post("/admin/tenancy/group/add/", name="unrelated")
    assert "no approver" not in api.pages.get("/admin/tenancy/group/").text
    assert "The rule ask has no approver" in overview(api)


def test_a_request_that_only_its_own_caller_could_approve_is_listed(workspace, api):
    api.define({"check": approval(allow_self_approval=False), "pay": refund()}, "check>pay")
    api.flow()

    assert f"by {api.email} waits, and too few members may approve it" in overview(api)
    workspace.member("admin")
    assert overview(api) == "1 call waits for approval."


def test_a_schedule_whose_input_no_longer_fits_is_listed_until_it_does(api):
    api.define({"one": value()})
    api.apply(schedules=[{"name": "nightly", "cron": "@yearly", "workflow": "flow"}])
    api.define({"one": value()}, input_schema={"required": ["order"]})

    assert "The schedule nightly cannot start its runs. Its input does not fit" in overview(api)
    assert all("order" in text_of(api.pages.get(f"/console/schedules/{page}")) for page in ("", "nightly/"))
    api.patch("/schedules/nightly", {"input": ORDER})
    assert overview(api) == NOTHING


def test_removing_whoever_a_schedule_runs_as_warns_beforehand(workspace, api):
    dev = workspace.member("dev")
    dev.post("/schedules", {"name": "nightly", "cron": "@yearly", "agent": "support", "input": "Hi"})

    asked = api.pages.get(f"/admin/tenancy/membership/{dev.member_id}/delete/")

    assert "Afterwards: The schedule nightly cannot start" in text_of(asked)
    assert overview(api) == NOTHING


@pytest.mark.parametrize(
    ("sent", "reason"),
    [({"content": ORDER, "secret": "another"}, "not signed"), ({"content": {"x": 1}}, "did not fit")],
)
def test_a_trigger_is_listed_from_a_refused_delivery_until_one_is_accepted(api, deliver, sent, reason):
    assert deliver(**sent).status_code in (400, 401)

    assert "The trigger hook is refusing deliveries" in overview(api)
    assert reason in text_of(api.pages.get("/console/triggers/hook/"))
    api.ended({"id": deliver(ORDER, "msg_2").json()["run_id"]})
    assert overview(api) == NOTHING


def test_the_page_that_takes_a_required_field_out_of_a_triggers_input_warns(api, deliver):
    page = "/console/triggers/hook/"
    api.patch("/triggers/hook", {"input": {"order": "{{ body.order }}"}})
    fields = fields_in(api.pages.get(page).text)
    changed = {name: [one.replace("order", "other") for one in values] for name, values in fields.items()}

    api.pages.http.post(page, data=changed)

    assert "The trigger hook is refusing deliveries" in text_of(api.pages.get(page))


@pytest.mark.parametrize("period", ["month", "run"])
def test_a_budget_is_listed_with_whose_calls_it_refuses_until_it_is_raised(workspace, api, period):
    dev = workspace.member("dev")
    api.apply(budgets=[{"name": "cap", "amount": "0.001", "period": period}])
    assert dev.invoke("refund", ORDER).status_code == 402

    assert f"The budget cap is refusing calls by {dev.email}," in overview(api)
    api.patch("/budgets/cap", {"amount": "5"})
    assert overview(api) == NOTHING


def test_a_budget_that_refuses_a_model_with_no_price_is_listed_until_it_has_one(api):
    api.post("/models", {"name": "odd", "provider": "local", "model": "unheard-of"})
    api.apply(budgets=[{"name": "cap", "amount": "5"}])
    api.refused(
        "POST", "/models/odd/invoke", {"arguments": {"messages": [{"role": "user", "content": "Hi"}]}}
    )

    assert "No price is known for model:odd" in overview(api)
    api.patch("/models/odd", {"price": {"input": 1, "output": 1}})
    assert overview(api) == NOTHING


def test_a_limit_that_is_reached_is_listed_until_it_is_raised(api):
    api.apply(limits=[{"name": "daily", "per_day": 1}])
    assert [api.invoke("refund", ORDER).status_code for _ in range(2)] == [200, 429]

    assert f"The limit daily is refusing calls by {api.email}," in overview(api)
    api.patch("/limits/daily", {"per_day": 9})
    assert overview(api) == NOTHING


def test_a_provider_whose_host_is_no_longer_allowed_is_listed(api, shop):
    api.apply(egress={"allow_private": [shop.host]})

    assert "The provider local cannot be called" in overview(api)


def panel(member, name):
    return text_of(member.pages.get("/admin/"), f"[aria-labelledby={name}]")


def test_it_says_what_was_stopped_what_it_costs_and_what_changed(workspace, api):
    dev = workspace.member("dev")
    with costs_dated(months_ago(1)):
        api.invoke("refund", ORDER)
    api.post("/rules", {"name": "no-lookups", "tools": ["lookup"], "action": "deny"})
    api.post("/budgets", {"name": "monthly", "amount": "1", "member": dev.email})
    for tool in ("refund", "refund", "lookup", "lookup", "lookup"):
        dev.invoke(tool, ORDER)
    workspace.sibling().owner.post("/groups", {"name": "elsewhere"})

    stopped, costing, changed = (panel(api, name) for name in ("stopped", "costing", "changed"))

    assert "3 calls refused in 7 days" in stopped
    assert "Rules 3" in stopped
    assert f"{dev.email} was refused a call to the tool lookup. Rules gate The rule “no-lookups”" in stopped
    assert f"$0.004 in {timezone.now():%B} so far. {months_ago(1):%B} cost $0.002." in costing
    assert f"{dev.email}$0.004" in costing
    assert "monthly$0.004 of $1.00" in costing
    assert changed.index("added the budget monthly") < changed.index("added the rule no-lookups")
    assert [word for word in ("signed in", "called", "refused", "elsewhere") if word in changed] == []
    links = [one for one in links_in(api.pages.get("/admin/").text) if "?" in one]
    assert [link for link in links if api.pages.get(link).status_code != 200] == []
    assert f"{workspace.name}$0.004" in panel(workspace.tenant_admin(), "costing")


def test_a_sandboxs_refusals_are_neither_counted_nor_listed(api, model):
    api.post("/rules", {"name": "no-lookups", "tools": ["lookup"], "action": "deny"})
    model.will(calls(("lookup", ORDER)))
    api.run(sandbox=True)

    assert len(api.all("/audit-events?action=call.refused")) == 1
    assert panel(api, "stopped").endswith("0 calls refused in 7 days, sandboxes aside.")


def test_a_tenants_overview_answers_the_same_questions_without_content(workspace, api, model, empty):
    admin = workspace.tenant_admin()
    assert overview(admin) == NOTHING
    model.will(calls(("private_words", {})))
    api.run()
    api.invoke("refund", ORDER)
    admin.post(
        f"/tenants/{workspace.name}/apply", {"soit": 1, "budgets": [{"name": "all", "amount": "0.001"}]}
    )
    api.invoke("refund", ORDER)
    api.patch("/workspace", {"archived": True})
    empty.owner.patch("/workspace", {"name": "of-another-tenant"})

    assert "The budget all is 2" in overview(admin)
    assert "of $0.001" in panel(admin, "costing")
    assert f"{api.email} was refused a call to the tool refund. Budget gate" in panel(admin, "stopped")
    assert f"archived the workspace {workspace.name}" in panel(admin, "changed")
    page = admin.pages.get("/admin/").text
    assert ("private_words" in page, "of-another-tenant" in page) == (False, False)
    links = [one for one in links_in(page) if "auditevent" in one or "budget" in one]
    assert [link for link in links if admin.pages.get(link).status_code != 200] == []


def test_its_events_are_read_from_indexes_that_leave_out_everyday_calls(workspace):
    if connection.vendor != "sqlite":
        pytest.skip("PostgreSQL's plan depends on the table's size.")
    with workspace.scope():
        plans = [latest_changes().explain(), latest_refusals(timezone.now()).explain()]

    assert ["audit_about_no_run" in plans[0], "audit_denied" in plans[1]] == [True, True]
    assert "TEMP B-TREE" not in "".join(plans)
