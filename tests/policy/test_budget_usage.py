"""What the API and the admin say has been spent and reserved, and what they forecast."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.db.backends.utils import CursorWrapper
from django.utils import timezone

from apps.observe.metrics.budget_forecast import usage_now
from apps.policy.budgets import Usage
from apps.policy.models import Budget
from apps.portal import ledger_admin
from apps.portal.ledger_admin import LedgerAdmin
from tests.support.api import text_of
from tests.support.network import eventually
from tests.support.spending import sent_of
from tests.support.upstream import Answer


def page_of(api, name):
    return api.pages.get(f"/admin/policy/budget/{api.get(f'/budgets/{name}')['id']}/change/")


def shares_of(api, name):
    return [(one["name"], one["spent"]) for one in api.get(f"/budgets/{name}/usage")["shares"]]


@pytest.mark.parametrize(
    ("day", "spent", "forecast", "runs_out_on"),
    [(11, 50, 150, 21), (11, 20, 60, None), (11, 100, 300, None), (11, 0, 0, None), (1, 50, None, None)],
)
def test_a_forecast_continues_the_pace_so_far(monkeypatch, day, spent, forecast, runs_out_on):
    monkeypatch.setattr(timezone, "now", lambda: datetime(2026, 6, day, tzinfo=UTC))

    usage = usage_now(Budget(amount="100", period="month"), Usage(Decimal(spent), Decimal(5)))

    assert (usage.projected, usage.left) == (forecast, max(95 - spent, 0))
    assert usage.runs_out_at == (runs_out_on and datetime(2026, 6, runs_out_on, tzinfo=UTC))


def test_each_member_has_their_spend_and_their_reservation(workspace, api, shop):
    dev, arrived, go_on = workspace.member("dev"), threading.Event(), threading.Event()
    api.apply(budgets=[{"name": "each", "amount": "0.01", "per": "member", "period": "total"}])
    sent_of(dev, 2)

    def slowly(request):
        arrived.set()
        go_on.wait(30)
        return Answer({})

    shop.will(slowly)
    with ThreadPoolExecutor() as pool:
        pool.submit(sent_of, api, 1)
        assert arrived.wait(30)
        usage, page, listed = (
            api.get("/budgets/each/usage"),
            page_of(api, "each"),
            api.pages.get("/admin/policy/budget/"),
        )
        go_on.set()

    assert (usage["spent"], usage["reserved"], usage["forecast"]) == ("0.004", "0.002", None)
    assert [(one["name"], one["spent"], one["reserved"]) for one in usage["shares"]] == [
        (dev.email, "0.004", "0"),
        (api.email, "0", "0.002"),
    ]
    assert text_of(page, ".shares tbody") == (
        f"{dev.email} $0.004 (40%) $0.00 $0.006 {api.email} $0.00 (0%) $0.002 $0.008"
    )
    assert f"Most: {dev.email}, $0.004 (40%)" in text_of(listed, ".field-spent")
    assert text_of(listed, ".field-reserved") == "$0.002"


def test_shares_are_named_and_an_erased_end_user_is_not(workspace, api):
    budgets = [{"name": per, "amount": 1, "per": per} for per in ("end_user", "cost_center")]
    api.apply(budgets=[*budgets, {"name": "per-run", "amount": 1, "period": "run"}])
    sent_of(api, 3, end_user="<b>ann</b>")
    sent_of(api, 2, end_user="bob")
    sent_of(api, 1)

    assert shares_of(api, "end_user") == [("<b>ann</b>", "0.006"), ("bob", "0.004"), ("no end user", "0.002")]
    assert "<b>ann</b>" in text_of(page_of(api, "end_user"), ".shares")
    assert shares_of(api, "cost_center") == [("(unallocated)", "0.012")]
    assert api.send("GET", "/budgets/per-run/usage").status_code == 409
    assert "has no total" in text_of(page_of(api, "per-run"))

    erasure = api.post("/erasures", {"end_user": "bob"})
    eventually(lambda: api.get(f"/erasures/{erasure['id']}")["status"] == "done")

    [_, (name, spent), _] = shares_of(api, "end_user")
    assert (name.startswith("end user "), "bob" in name, spent) == (True, False, "0.004")


def test_the_lists_of_runs_and_costs_have_totals_and_never_count_every_row(api, monkeypatch):
    sent_of(api, 5)
    api.invoke("lookup", {"order": "7"})

    def total(path):
        return text_of(api.pages.get(f"/admin/ledger/{path}"), "[data-total]")

    assert total("run/") == "6 runs cost $0.01. This month the workspace has spent $0.01 in all."
    assert total("run/?mode=tool&status__exact=succeeded").startswith("6 runs cost")
    assert total("costentry/?q=refund").startswith("5 cost entries cost $0.01.")
    monkeypatch.setattr(ledger_admin, "MOST_ADDED_UP", 3)
    monkeypatch.setattr(LedgerAdmin, "list_per_page", 2)
    assert total("run/?mode=tool").startswith("The newest 3 runs of this list cost $0.004.")
    assert total("run/?p=2").startswith("6 calls so far cost $0.01.")
    since = "created_at__gte=2020-01-01+00:00:00%2B05:45"
    assert total(f"costentry/?{since}&source_kind=builtin").startswith("6 calls in this period cost $0.01.")
    pagers = [text_of(api.pages.get(f"/admin/ledger/run/?p={page}"), ".pager") for page in (1, 2, 3)]
    assert pagers == ["Next page", "Previous page Next page", "Previous page"]
    sent, execute = [], CursorWrapper._execute
    monkeypatch.setattr(
        CursorWrapper, "_execute", lambda self, sql, *rest: sent.append(sql) or execute(self, sql, *rest)
    )
    for path in ("run", "costentry", "toolcall"):
        sent.clear()
        api.pages.get(f"/admin/ledger/{path}/")
        counts = [sql for sql in sent if sql.startswith("SELECT COUNT(*)") and f'"ledger_{path}"' in sql]
        assert counts
        assert all("LIMIT" in sql for sql in counts)
        # The worker also looks for runs that are due.
        of_the_page = [sql for sql in sent if '"due_at" <' not in sql and '"lease_expires_at" <' not in sql]
        assert not [sql for sql in of_the_page if sql.startswith(f'SELECT DISTINCT "ledger_{path}"')]


def test_a_tenants_admin_sees_each_workspaces_share_but_no_end_users_name(workspace, api):
    admin = workspace.tenant_admin()
    for per in ("workspace", "end_user"):
        admin.post("/budgets", {"name": per, "amount": 1, "per": per})
    sent_of(api, 2, end_user="ann-the-customer")

    assert shares_of(admin, "workspace") == [(workspace.name, "0.004")]
    [(name, spent)] = shares_of(admin, "end_user")
    assert (name.startswith("end user "), spent) == (True, "0.004")
    assert "ann-the-customer" not in page_of(admin, "end_user").text
