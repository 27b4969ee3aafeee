"""Budgets by cost centre, tag, model, end user and group, and those that only alert."""

import html
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from importlib import import_module

import pytest
from django.apps import apps

from apps.ledger import digest_keys
from apps.ledger.models import Spend
from apps.observe.metrics import budget_forecast
from apps.policy import counters, revisions
from apps.policy.budgets import days_of
from apps.policy.models import Counter
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.spending import alerts_of, charged_to, sent_of

CHAT = {"arguments": {"messages": [{"role": "user", "content": "Hi"}]}}


@pytest.fixture(autouse=True)
def dear_refunds(api):
    api.patch("/tools/refund", {"price": {"call": "0.10"}})


def budget(api, amount="0.25", **fields):
    return api.post("/budgets", {"name": "cap", "amount": amount, **fields})


def spent(api):
    return api.get("/budgets/cap")["spent"]


@pytest.mark.parametrize(
    ("fields", "covered", "other"),
    [
        ({"tag": "launch"}, {"tags": ["eu", "launch"]}, {"tags": ["launch-2", "Launch"]}),
        ({"end_user": "Ann 語"}, {"end_user": "Ann 語"}, {"end_user": "ann 語"}),
    ],
)
def test_a_new_budget_for_a_label_counts_its_earlier_calls_and_no_others(api, fields, covered, other):
    assert [sent_of(api, 1, **labels) for labels in (covered, other, {})] == [1, 1, 1]

    assert budget(api, **fields)["spent"] == "0.1"

    assert [sent_of(api, 2, **labels) for labels in (covered, other, {})] == [1, 2, 2]


def test_spend_stays_with_the_cost_centre_that_it_was_charged_to(api):
    sales, legal = charged_to(api, "Sales, EU"), charged_to(api, "legal")
    sent_of(sales, 1)

    budget(api, cost_center="Sales, EU")
    assert [sent_of(one, 2) for one in (sales, legal, api)] == [1, 2, 2]

    api.patch(f"/service-accounts/{sales.account}", {"cost_center": "new"})
    assert spent(api) == "0.2"
    api.ok("PUT", "/budgets/cap", {"amount": "0.3", "per": "cost_center"})
    assert [sent_of(one, 4) for one in (charged_to(api, "Sales, EU"), legal, api, sales)] == [1, 1, 1, 3]
    eventually(lambda: len([one for one in alerts_of(api) if one["per"]]) == 12)
    assert {one["cost_center"] for one in alerts_of(api) if one["per"]} == {
        "Sales, EU",
        "legal",
        "(unallocated)",
        "new",
    }


def test_moving_a_member_to_another_group_moves_none_of_their_spend(workspace, api):
    ann = workspace.member("dev")
    api.apply(
        groups=[{"name": "red", "members": [ann.email]}, {"name": "red-2"}],
        budgets=[{"name": name, "amount": "0.3", "group": name} for name in ("red", "red-2")],
    )
    assert sent_of(ann, 2) == 2

    api.apply(groups=[{"name": "red"}, {"name": "red-2", "members": [ann.email]}])

    assert [api.get(f"/budgets/{name}")["spent"] for name in ("red", "red-2")] == ["0.2", "0"]
    assert sent_of(ann, 4) == 3
    api.post("/budgets", {"name": "ann", "amount": 1, "member": ann.email})
    api.ok("DELETE", f"/members/{ann.member_id}")
    assert [api.get(f"/budgets/{name}")["spent"] for name in ("red", "red-2", "ann")] == ["0.2", "0.3", "0.5"]


def test_a_groups_budget_covers_its_service_accounts_and_their_runs_children(workspace, api, model):
    api.patch("/models/fast", {"price": {"input": 0, "output": 0}})
    workspace.add_boss()
    api.apply(
        service_accounts=[{"name": "robot", "role": "dev"}],
        groups=[{"name": "team", "service_accounts": ["robot"]}],
    )
    budget(api, "0.15", group="team")
    model.will(calls(("support", {"input": "Go"})), *[calls(("refund", {"order": "7"}))] * 2)

    run = api.with_key("run", service_account="robot").run(agent="boss")

    assert (run["error"]["code"], spent(api)) == ("BUDGET_EXCEEDED", "0.1")


def test_the_upgrade_keeps_each_groups_total(workspace, api):
    ann, bob = workspace.member("dev"), workspace.member("dev")
    for times, caller in enumerate((ann, bob, api), 1):
        sent_of(caller, times)
    groups = {"red": [ann.email, bob.email], "blue": [bob.email], "none": []}
    api.apply(groups=[{"name": name, "members": members} for name, members in groups.items()])
    other = workspace.sibling()
    other.owner.apply(groups=[{"name": "blue", "members": [other.owner.email]}])

    import_module("apps.ledger.migrations.0028_stamp_earlier_spend").stamp_groups(apps, None)

    totals = [api.post("/budgets", {"name": name, "amount": 1, "group": name})["spent"] for name in groups]
    assert totals == ["0.3", "0.2", "0"]


def test_a_budget_for_models_leaves_other_models_and_tools_alone(api):
    def status(name):
        return api.send("POST", f"/models/{name}/invoke", CHAT).status_code

    unpriced = {"provider": "local", "model": "fast-1"}
    priced = {**unpriced, "price": {"input": 0, "output": 10}, "max_output_tokens": 10}
    api.apply(models=[{"name": "fast", **priced}, {"name": "slow", **priced}, {"name": "odd", **unpriced}])
    assert [status("fast"), status("slow"), sent_of(api, 1)] == [200, 200, 1]

    assert budget(api, "0.0001", models=["f*"])["spent"] == "0.0001"
    assert [status("fast"), status("slow"), status("odd"), sent_of(api, 1)] == [402, 200, 200, 1]

    assert api.ok("PUT", "/budgets/cap", {"amount": "0.0002", "per": "model"})["spent"] == "0.0003"
    assert [status("slow"), status("fast"), status("fast"), sent_of(api, 1)] == [402, 200, 402, 1]


def test_each_end_user_gets_exactly_the_amount_and_is_never_named(workspace, api, shop):
    budget(api, per="end_user")

    with ThreadPoolExecutor(12) as pool:
        sent = list(
            pool.map(lambda name: sent_of(api, 1, end_user=name), ["customer-a", "customer-b", ""] * 4)
        )

    assert ([sum(sent[place::3]) for place in range(3)], spent(api)) == ([2, 2, 2], "0.6")
    eventually(lambda: [one["percent"] for one in alerts_of(api)] == [50, 80, 100])
    with workspace.scope():
        assert [one.percent for one in budget_forecast.of_budgets()] == [80]
        stored = f"{list(Spend.objects.values())} {list(Counter.objects.values())} {alerts_of(api)}"
    assert "customer" not in stored


def test_a_new_encryption_key_refills_no_end_users_budget(api, settings):
    budget(api, per="end_user")
    assert sent_of(api, 1, end_user="ann") == 1

    settings.SOIT_ENCRYPTION_KEYS = ["a new key", *settings.SOIT_ENCRYPTION_KEYS]
    digest_keys._keys.clear()

    assert sent_of(api, 2, end_user="ann") == 1


def test_an_erasure_leaves_nothing_that_links_spend_to_an_end_user(workspace, api):
    def count_everything():
        with workspace.scope():
            eventually(lambda: counters.advance(counters.wanted_meters(Spend.objects.first().day)))

    api.apply(
        budgets=[
            {"name": "cap", "amount": "0.25", "per": "end_user"},
            {"name": "ann", "amount": 1, "end_user": "ann"},
        ]
    )
    assert [sent_of(api, 2, end_user=name) for name in ("ann", "bob")] == [2, 2]
    count_everything()

    erasure = api.post("/erasures", {"end_user": "ann"})
    eventually(lambda: api.get(f"/erasures/{erasure['id']}")["status"] == "done")
    count_everything()

    with workspace.scope():
        assert digest_keys.of_end_user("ann") not in f"{[*Spend.objects.values(), *Counter.objects.values()]}"
    assert (api.get("/budgets/ann")["spent"], spent(api)) == ("0", "0.4")
    assert [sent_of(api, 3, end_user=name) for name in ("ann", "bob")] == [2, 0]


def test_a_budget_that_only_alerts_refuses_and_shrinks_nothing(workspace, api, model, mailbox):
    api.post("/models/fast/invoke", CHAT)
    budget(api, "0.2", mode="alert")

    assert sent_of(api, 3) == 3
    assert "X-Soit-Budget-Remaining" not in api.send("POST", "/models/fast/invoke", CHAT).headers
    api.patch("/models/fast", {"price": None})
    api.post("/models/fast/invoke", CHAT)

    assert [request.json for request in model.received] == [model.received[0].json] * 3
    eventually(lambda: len(mailbox.subjects_for(api)) == 3)
    assert any("has reached 100%" in subject for subject in mailbox.subjects_for(api))
    api.patch("/budgets/cap", {"mode": "enforce"})
    assert sent_of(api, 1) == 0
    eventually(lambda: any("has no more room" in subject for subject in mailbox.subjects_for(api)))


@pytest.mark.parametrize("day", [date(2029, 12, 31), date(2030, 1, 6)])
def test_a_week_runs_from_monday_to_sunday(day):
    assert days_of("week", day) == (date(2029, 12, 31), date(2030, 1, 6))


def test_the_home_page_links_a_budget_to_the_runs_that_it_covers(api):
    sales = charged_to(api, "sales")
    ids = [
        caller.post("/tools/refund/invoke", {"arguments": {"order": "7"}, "tags": tags})["run_id"]
        for caller, tags in ((sales, ["eu"]), (sales, ["eu"]), (sales, []), (api, ["eu"]))
    ]
    budget(api, "1", tag="eu", per="cost_center", period="week")

    home = api.pages.get("/console/").text

    assert "By the cost centre that has spent most" in home
    runs = api.pages.get(html.unescape(re.search(r'href="([^"]+)">cap<', home)[1])).text
    assert [one in runs for one in ids] == [True, True, False, False]


def test_a_backtest_judges_each_kind(api):
    for name in "aab":
        sent_of(api, 1, end_user=name, tags=[name])
    drafts = [{}, {"per": "end_user"}, {"tag": "a"}, {"end_user": "b"}, {"models": ["*"]}, {"mode": "alert"}]

    reports = [
        api.post("/policy/backtest", {"budgets": [{"name": "b", "amount": "0.1", **one}]}) for one in drafts
    ]

    assert [len(report["calls"]) for report in reports] == [2, 1, 1, 0, 0, 0]


def test_a_revision_from_before_the_new_fields_differs_in_nothing(workspace, api):
    budget(api)
    with workspace.scope():
        now = revisions.document_of(api.actor.workspace)
    new = ("mode", "models", "cost_center", "tag", "end_user", "workspace")
    old = {**now, "budgets": [{name: value for name, value in now["budgets"][0].items() if name not in new}]}

    assert revisions.differences(old, now) == []


def test_what_a_budget_cannot_do_is_refused_by_field(api):
    for field, fields in [
        ("tag", {"tag": "a,b"}),
        ("tag", {"tag": ""}),
        ("cost_center", {"cost_center": "(unallocated)"}),
        ("cost_center", {"cost_center": " "}),
        ("end_user", {"end_user": ""}),
        ("per", {"per": "workspace"}),
        ("workspace", {"workspace": "other"}),
        ("per", {"per": "end_user", "period": "run"}),
        ("models", {"models": ["fast"], "period": "conversation"}),
        ("mode", {"mode": "alert", "period": "run"}),
    ]:
        assert (
            api.refused("POST", "/budgets", {"name": "b", "amount": 1, **fields})["details"]["field"] == field
        )
