"""A tenant's budgets bind all of its workspaces, and add them up exactly."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.utils import timezone

from apps.core.scope import in_workspace
from apps.policy import counters
from apps.policy.models import Counter
from tests.support.furniture import furnish
from tests.support.network import eventually
from tests.support.spending import alerts_of, charged_to, sent_of
from tests.support.workspaces import Workspace


@pytest.fixture
def admin(workspace):
    return workspace.tenant_admin()


@pytest.fixture
def furnished(shop, model):
    def add_dear_refunds(one):
        furnish(one.owner, shop, model)
        one.owner.patch("/tools/refund", {"price": {"call": "0.10"}})
        return one

    return add_dear_refunds


@pytest.fixture
def pair(workspace, furnished):
    workspace.owner.patch("/tools/refund", {"price": {"call": "0.10"}})
    return workspace, furnished(workspace.sibling())


def budget(api, amount="0.25", **fields):
    return api.post("/budgets", {"name": "cap", "amount": amount, **fields})


def take_a_turn(workspace_id, wanted=None):
    with in_workspace(workspace_id):
        wanted = counters.wanted_meters(timezone.now().date()) if wanted is None else wanted
        eventually(lambda: counters.advance(wanted))


def test_it_admits_exactly_its_amount_from_several_workspaces_at_once(admin, pair, furnished, shop):
    """Each budget has room for one call, so that every round is a race. Counters come and go meanwhile."""
    budget(admin, "0")
    workspaces, stop = [*pair, furnished(pair[0].sibling()), furnished(pair[0].sibling())], threading.Event()

    def churn():
        while not stop.wait(0.02):
            for one in workspaces:
                take_a_turn(one.id)
            stop.wait(0.1)
            take_a_turn(workspaces[0].id, [])
        connection.close()

    with ThreadPoolExecutor(13) as pool:
        churning, sent = pool.submit(churn), []
        try:
            for dimes in (1, 2, 3, 4, 9):
                admin.patch("/budgets/cap", {"amount": f"0.{dimes}"})
                sent.append(sum(pool.map(lambda one: sent_of(one.owner, 1), workspaces * 3)))
        finally:
            stop.set()
        churning.result()

    assert (sent, len(shop.received)) == ([1, 1, 1, 1, 5], 9)
    assert [admin.get("/budgets/cap")[name] for name in ("spent", "reserved")] == ["0.9", "0"]


def test_it_counts_earlier_spend_from_its_counters_and_no_other_tenants(admin, pair, furnished, server):
    stranger = furnished(Workspace(server))
    for one in (*pair, stranger):
        sent_of(one.owner, 1)
        take_a_turn(one.id)

    assert budget(admin, "0.4")["spent"] == "0.2"
    sent_of(pair[1].owner, 1)
    take_a_turn(pair[1].id)

    with in_workspace(pair[0].tenant.management_id):
        heads_and_sums = Counter.objects.order_by("share").values_list("is_complete", "amount")
        assert [(is_complete, float(amount)) for is_complete, amount in heads_and_sums] == [
            (True, 0),
            (False, 0.3),
        ]
    assert [sent_of(one.owner, 2) for one in (stranger, *pair)] == [2, 1, 0]
    admin.ok("DELETE", "/budgets/cap")
    assert sent_of(pair[0].owner, 1) == 1


def test_a_refusal_names_the_tenant_and_only_its_admins_are_alerted(admin, pair, mailbox):
    api = pair[0].owner
    budget(admin, "0.1", per="workspace")
    own = budget(api, "5")

    assert [sent_of(one.owner, 2) for one in pair] == [1, 1]

    error = api.refused("POST", "/tools/refund/invoke", {"arguments": {"order": "7"}})
    assert error["message"].startswith("The tenant's budget 'cap' is $0.1 for each workspace.")
    assert error["message"].endswith("Only an admin of the tenant can raise it.")
    assert (error["details"]["budget"], error["details"]["inherited"]) == ("cap", True)
    assert own["id"] not in api.pages.get(f"/console/runs/{error['details']['run_id']}/").text
    overview = api.pages.get("/admin/").text
    assert ("The tenant&#x27;s budget cap" in overview, "The budget cap" in overview) == (True, False)
    eventually(lambda: len(mailbox.subjects_for(admin)) == 6)
    assert any(
        f"of the workspace {pair[1].name} has no more room" in one for one in mailbox.subjects_for(admin)
    )
    assert (alerts_of(api), mailbox.subjects_for(api)) == ([], [])


def test_a_workspace_cannot_change_or_read_it(admin, api):
    theirs = budget(admin, "0")

    api.post("/apply?prune=true", {"soit": 1, "budgets": []})

    assert [api.refused(method, f"/budgets/{theirs['id']}")["status"] for method in ("GET", "DELETE")] == [
        404
    ] * 2
    assert sent_of(api, 1) == 0


def test_its_filters_mean_the_same_in_every_workspace(admin, pair):
    first, second = (one.owner for one in pair)
    for api in (first, second):
        robot = charged_to(api, "sales")
        api.post("/groups", {"name": "team", "service_accounts": [robot.account]})
        sent_of(robot, 1, tags=["eu"], end_user="ann")
    sent_of(first, 1)
    filters = [{"group": "team"}, {"cost_center": "sales"}, {"tag": "eu"}, {"member": first.email}]

    totals = [
        admin.post("/budgets", {"name": f"b{n}", "amount": 9, **one})["spent"]
        for n, one in enumerate(filters)
    ]

    assert totals == ["0.2", "0.2", "0.2", "0.1"]
    added = budget(admin, "0.2", workspace=pair[1].id)
    assert (added["workspace"], added["spent"]) == (pair[1].name, "0.1")
    assert [sent_of(api, 2) for api in (first, second)] == [2, 1]
    admin.ok("PUT", "/budgets/cap", {"amount": "0.2", "per": "end_user"})
    assert [sent_of(api, 2, end_user="ann") for api in (first, second)] == [1, 1]


def test_it_cannot_name_what_belongs_to_one_workspace_or_to_another_tenant(admin, empty):
    for field in ("agent", "workflow", "service_account", "api_key", "end_user"):
        error = admin.refused("POST", "/budgets", {"name": "b", "amount": 1, field: "support"})
        assert (error["details"]["field"], "Add the budget there" in error["message"]) == (field, True)
    for name in (empty.id, empty.name, admin.get("/me")["workspace"]["id"]):
        error = admin.refused("POST", "/budgets", {"name": "b", "amount": 1, "workspace": name})
        assert "The tenant has no workspace" in error["message"]


def test_a_dry_run_backtests_it_on_all_workspaces_together_and_warns_of_each(admin, pair):
    for one in (*pair, *pair):
        sent_of(one.owner, 1)
    pair[1].owner.patch("/models/fast", {"price": None})
    budgets = [{"name": "cap", "amount": "0.3"}, {"name": "typo", "amount": 1, "models": ["fsat"]}]

    report = admin.post(f"/tenants/{pair[0].tenant}/apply?dry_run=true", {"soit": 1, "budgets": budgets})

    assert [call["reason"] for call in report["backtest"]["calls"]] == [
        "The tenant's budget 'cap' had no room for its worst case."
    ]
    unpriced, unmatched = map(str, report["warnings"])
    assert f"In {pair[1].name}: It refuses calls to a model with no known price: fast." in unpriced
    assert "No model matches 'fsat'" in unmatched
    assert admin.all("/budgets") == []


def test_a_manifest_can_add_a_workspace_with_its_budget(workspace, admin):
    manifest = {
        "soit": 1,
        "workspaces": [{"name": "research", "owners": [workspace.owner.email]}],
        "budgets": [{"name": "cap", "amount": 5, "workspace": "research"}],
    }

    for query in ("?dry_run=true", ""):
        admin.post(f"/tenants/{workspace.tenant}/apply{query}", manifest)

    assert admin.get("/budgets/cap")["workspace"] == "research"


def test_the_tenants_form_saves_it_and_a_workspaces_list_names_it(workspace, admin, api):
    fields = {
        "amount": "5",
        "period": "week",
        "mode": "enforce",
        "workspace": workspace.name,
        "group": "team",
    }

    assert admin.pages.post("/admin/policy/budget/add/", name="cap", **fields).status_code == 302

    assert {name: admin.get("/budgets/cap")[name] for name in fields} == fields
    assert f"workspace {workspace.name}, group team" in admin.pages.get("/admin/policy/budget/").text
    assert "apply as well: cap" in api.pages.get("/admin/policy/budget/").text
    assert "apply as well" not in workspace.sibling().owner.pages.get("/admin/policy/budget/").text
