"""A closed month's statement never changes."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from apps.observe.costs import statements
from apps.observe.models import Statement
from apps.tenancy.models import Workspace
from tests.observe.test_retention import erased
from tests.support.api import text_of
from tests.support.costs import costs_dated, months_ago, refund
from tests.support.furniture import furnish
from tests.support.seal import days_pass

HEADER = (
    '"statement","month","workspace","cost_center","member","source","entries","unpriced_entries","amount"'
)


def month(ago):
    return f"{months_ago(ago):%Y-%m}"


def csv_of(api, ago, path="/observe"):
    return api.send("GET", f"{path}/statements/{month(ago)}?format=csv").raise_for_status().content


def lines_of(api, ago, path="/observe"):
    found = api.get(f"{path}/statements/{month(ago)}")["lines"]
    return [(line["month"], line["cost_center"], line["amount"]) for line in found]


def test_a_closed_month_is_the_same_after_moves_erasure_retention_and_a_late_cost(
    workspace, api, monkeypatch
):
    dev = workspace.member("dev")
    api.patch(f"/members/{dev.email}", {"cost_center": "R&D; =1"})
    with costs_dated(months_ago(2) - timedelta(microseconds=1)):
        for caller in (dev, dev, api):
            refund(caller, end_user="Ada Lovelace", metadata={"note": "private"})
    with ThreadPoolExecutor(4) as threads:
        [closed] = set(threads.map(lambda _: csv_of(api, 3), range(4)))
    start = f'"{month(3)}","{month(3)}","{workspace.name}"'
    assert closed.decode().split("\r\n") == [
        f'{HEADER},"currency"',
        f'{start},"R&D; =1","{dev.email}","tool:http:refund","2","0","0.004","USD"'.replace("; =", ";' ="),
        f'{start},"(unallocated)","{api.email}","tool:http:refund","1","0","0.002","USD"',
        "",
    ]
    assert api.get(f"/observe/statements/{month(3)}")["csv_sha256"] == hashlib.sha256(closed).hexdigest()
    empty_month = csv_of(api, 2)

    for ago in (3, 2, 5):
        with costs_dated(months_ago(ago)):
            refund(dev)
    api.ok("DELETE", f"/members/{dev.email}")
    erased(api, end_user="Ada Lovelace")
    api.apply(retention={"records_days": 30})
    days_pass(workspace, 31)

    assert (api.all("/runs"), csv_of(api, 3), csv_of(api, 2), lines_of(api, 5)) == (
        [],
        closed,
        empty_month,
        [],
    )
    late = [(month(ago), "R&D; =1", "0.002") for ago in (5, 3, 2)]
    # In a month's first hour, the month before is still open.
    listed = api.all("/observe/statements")
    ago = sum(not one["is_closed"] for one in listed) - 1
    assert lines_of(api, ago) == late
    assert "recorded after their own month" in text_of(
        api.pages.get(f"/admin/observe/statement/{month(ago)}/change/")
    )

    monkeypatch.setattr(statements, "_last_closed_month", lambda: month(0))
    with workspace.scope():
        statements.close(Workspace.objects.get(id=workspace.id))
        following = statements._draft(Workspace.objects.get(id=workspace.id), "2999-01")
    assert (lines_of(api, ago), following.lines) == (late, [])


def test_a_tenants_statement_has_each_workspaces_lines_and_closes_with_them(
    workspace, api, shop, model, empty
):
    sibling, admin, path = workspace.sibling(), workspace.tenant_admin(), f"/tenants/{workspace.tenant.name}"
    for one in (sibling, empty):
        furnish(one.owner, shop, model)
    with costs_dated(months_ago(2)):
        for one in (workspace, sibling, sibling, empty):
            refund(one.owner)
    refund(api)

    closed = csv_of(admin, 2, path)
    with costs_dated(months_ago(2)):
        refund(sibling.owner)
    workspace.sibling()

    of_each = [csv_of(one.owner, 2).splitlines()[1] for one in (workspace, sibling)]
    assert closed.splitlines()[1:] == sorted(of_each)
    assert csv_of(admin, 2) == closed
    listed = admin.all(f"{path}/statements")
    assert [one["month"] for one in listed] == [month(ago) for ago in range(3)]
    assert (listed[0]["is_closed"], listed[2]) == (
        False,
        {"month": month(2), "is_closed": True, "total": "0.006"},
    )
    assert admin.get(f"{path}/statements/{month(2)}")["cost_centers"] == [
        {"cost_center": None, "amount": "0.006", "entries": 3, "unpriced_entries": 0}
    ]
    assert "$0.006" in text_of(admin.pages.get("/admin/observe/statement/"))
    assert [api.refused("GET", f"/observe/statements/{one}")["status"] for one in ("2026-13", "2999-01")] == [
        400,
        404,
    ]


def test_the_clock_closes_every_month_since_a_workspace_was_made(empty):
    Workspace.objects.filter(id=empty.id).update(created_at=months_ago(3))

    statements.close_due()

    with empty.scope():
        assert {month(3), month(2)} <= set(Statement.objects.values_list("month", flat=True)) - {month(0)}
        assert not Statement.objects.filter(month=month(0)).exists()
