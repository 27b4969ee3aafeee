from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.db.models import F
from django.utils import timezone

from apps.ledger.commit import spend
from apps.ledger.models import Spend
from apps.policy import alerts, budgets
from apps.policy.models import Budget
from tests.support.api import Api
from tests.support.dialects import use
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.spending import sent_of
from tests.support.upstream import Answer

ORDER = {"order": "7"}
CHAT = {"arguments": {"messages": [{"role": "user", "content": "Hi"}]}}


@pytest.fixture(autouse=True)
def dear_refunds(api):
    api.patch("/tools/refund", {"price": {"call": "0.10"}})
    api.patch("/models/fast", {"price": {"input": 0, "output": 0}})


def budget(api, amount="0.25", **fields):
    return api.post("/budgets", {"name": "cap", "amount": amount, **fields})


def test_exactly_what_fits_is_sent_however_many_ask_at_once(api, shop):
    budget(api, "1.00")

    with ThreadPoolExecutor(25) as pool:
        answers = list(pool.map(lambda _: api.invoke("refund", ORDER), range(50)))

    assert len(shop.received) == 10
    assert sorted(answer.status_code for answer in answers) == [200] * 10 + [402] * 40
    assert {name: api.get("/budgets/cap")[name] for name in ("spent", "reserved")} == {
        "spent": "1",
        "reserved": "0",
    }


def test_a_new_budget_counts_what_is_spent_and_what_is_in_flight(api, shop, monkeypatch):
    monkeypatch.setattr(budgets, "WAIT_SECONDS", 0.1)
    sent_of(api, 1)
    shop.will(shop.hang)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(api.invoke, "refund", ORDER)
        eventually(lambda: len(shop.received) == 2)

        added = budget(api)
        assert (added["spent"], added["reserved"]) == ("0.1", "0.1")
        assert api.invoke("refund", ORDER, key="k").json()["details"]["budget"] == "cap"
        shop.release.set()
    api.patch("/budgets/cap", {"amount": "0.3"})
    assert api.invoke("refund", ORDER, key="k").is_success


@pytest.mark.parametrize(
    ("period", "days", "room"), [("day", 1, 2), ("week", 7, 2), ("month", 31, 2), ("total", 400, 0)]
)
def test_a_period_starts_afresh(workspace, api, period, days, room):
    budget(api, period=period)
    assert sent_of(api, 3) == 2

    with workspace.scope():
        Spend.objects.update(day=F("day") - timedelta(days=days), key=F("id"))

    assert sent_of(api, 3) == room


def test_budgets_for_a_member_a_group_and_each_member(workspace, api):
    ann, bob = workspace.member("dev"), workspace.member("dev")
    api.post("/groups", {"name": "team", "members": [ann.email, bob.email]})

    budget(api, member=ann.email)
    assert [sent_of(one, 3) for one in (ann, bob)] == [2, 3]
    api.ok("PUT", "/budgets/cap", {"amount": "0.6", "group": "team"})
    assert [sent_of(one, 2) for one in (ann, bob, api)] == [1, 0, 2]
    api.ok("PUT", "/budgets/cap", {"amount": "0.4", "per": "member"})
    assert [sent_of(one, 3) for one in (ann, bob, api)] == [1, 1, 2]


def test_rotating_a_key_keeps_its_spend(api):
    old = api.with_key("run")
    budget(api, api_key=old.key_id)
    sent_of(old, 1)

    new = Api(api.url, api.post(f"/api-keys/{old.key_id}/rotate")["key"])

    assert (sent_of(new, 3), sent_of(api, 3), sent_of(api.with_key("run"), 3)) == (1, 3, 3)
    assert old.refused("GET", "/runs")["status"] == 401
    assert api.refused("POST", f"/api-keys/{old.key_id}/rotate")["status"] == 409


@pytest.mark.parametrize("fields", [{"agent": "boss"}, {"period": "run"}])
def test_a_run_that_meets_a_spent_budget_fails_and_its_children_count(workspace, api, model, shop, fields):
    api.apply(agents=[{"name": "boss", "model": "fast", "tools": ["refund"], "agents": ["support"]}])
    budget(api, **fields)
    refund = calls(("refund", ORDER))
    model.will(refund, calls(("support", {"input": "More"})), refund, refund)

    run = api.run(agent="boss")

    assert (run["status"], run["error"]["code"], run["cost"]) == ("failed", "BUDGET_EXCEEDED", "0.2")
    assert len(model.received) == 4
    assert sent_of(api, 1) == 1
    api.patch("/budgets/cap", {"amount": 1})
    assert (api.steer(run, "retry")["status"], len(shop.received)) == ("succeeded", 4)


@pytest.mark.parametrize("kind", ["openai_compatible", "openai", "anthropic", "gemini"])
def test_under_a_budget_the_output_is_bounded_and_the_worst_case_is_reserved(api, model, kind):
    use(api, model, kind, price={"input": 1, "output": 10})
    budget(api, "0.04")
    assert api.refused("POST", "/models/fast/invoke", CHAT)["code"] == "BUDGET_EXCEEDED"
    api.patch("/budgets/cap", {"amount": "0.042"})

    assert api.post("/models/fast/invoke", CHAT)["status"] == "succeeded"
    assert b"4096" in model.received[0].body
    assert api.get("/budgets/cap")["spent"] == "0.0002"


def test_the_input_is_reserved_at_a_token_a_byte_and_an_overrun_is_recorded_in_full(api, model):
    api.patch("/models/fast", {"price": {"input": 1000, "output": 0}})
    budget(api, "1")
    long = {"arguments": {"messages": [{"role": "user", "content": "語" * 400}]}}
    assert api.refused("POST", "/models/fast/invoke", long)["status"] == 402
    model.will(says("Hi", usage={"prompt_tokens": 5000, "completion_tokens": 1}))

    api.post("/models/fast/invoke", CHAT)

    assert api.get("/budgets/cap")["spent"] == "5"
    assert api.invoke("lookup", ORDER).status_code == 402


def test_an_unknown_price_is_refused_under_a_budget_and_zero_is_a_price(api, model):
    budget(api)
    assert api.post("/models/fast/invoke", CHAT)["status"] == "succeeded"

    api.patch("/models/fast", {"price": None})

    assert (
        api.refused("POST", "/models/fast/invoke", CHAT)["code"]
        == api.run()["error"]["code"]
        == "PRICE_REQUIRED"
    )
    assert len(model.received) == 1


def test_whatever_ends_a_call_leaves_no_reservation(workspace, api, model, shop):
    api.patch("/models/fast", {"price": {"input": 1, "output": 10}})
    budget(api, "5")
    shop.will(Answer(status=500))
    api.invoke("refund", ORDER)
    model.will(model.hang, model.hang)
    canceled, lost = api.start(), api.start(sandbox=True)
    eventually(lambda: len(model.received) == 2)

    api.steer(canceled, "cancel")
    workspace.lapse(lost)
    api.settled(lost)

    total = sum(Decimal(run["cost"]) for run in api.all("/runs"))
    assert (Decimal(api.get("/budgets/cap")["spent"]), api.get("/budgets/cap")["reserved"]) == (total, "0")
    estimates = [cost for run in (canceled, lost) for cost in api.record(run)["costs"] if cost["estimated"]]
    # Each reserved 50,000 tokens of output, and is charged only those that its time allowed.
    assert [0 < cost["quantities"]["output_tokens"] < 20_000 for cost in estimates] == [True, True]
    assert all(Decimal(cost["amount"]) < Decimal("0.21") for cost in estimates)


def test_each_alert_is_given_once(api):
    def percents():
        return sorted(event["details"]["percent"] for event in api.all("/audit-events?action=budget.alert"))

    budget(api, "0.45")
    sent_of(api, 3)
    assert eventually(percents) == [50]
    sent_of(api, 4)

    eventually(lambda: percents() == [50, 80, 100])


def test_a_budget_can_be_deleted_while_its_alert_is_being_given(workspace, api):
    if connection.vendor != "postgresql":
        pytest.skip("It needs TEST_DATABASE=postgres.")
    name = budget(api, "0.45")["name"]
    held_up = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"

    with ThreadPoolExecutor(1) as pool, workspace.scope():
        with transaction.atomic(), connection.cursor() as cursor:
            alerts._announce(budgets.Coverage.of(Budget.objects.get()), "", 50, Decimal("0.30"))
            deletion = pool.submit(api.send, "DELETE", f"/budgets/{name}")
            eventually(lambda: cursor.execute(held_up).fetchall())
        assert deletion.result().status_code == 204


@pytest.mark.parametrize(
    "fields", [{"amount": "$5"}, {"period": "year"}, {"agent": "nobody"}, {"group": "none"}, {"per": "key"}]
)
def test_a_bad_budget_is_refused_by_field(api, fields):
    assert api.refused("POST", "/budgets", {"name": "b", "amount": 1, **fields})["details"]["field"] in fields


def test_a_call_that_is_admitted_across_midnight_is_checked_on_the_day_that_counts_it(api, shop, monkeypatch):
    budget(api, "0.15", period="day")
    monkeypatch.setattr(spend, "timezone", SimpleNamespace(now=lambda: timezone.now() - timedelta(days=1)))

    assert sent_of(api, 3) == len(shop.received) == 1
