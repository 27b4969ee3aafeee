import re
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from html import unescape
from urllib.parse import urlencode

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from apps.accounts.models import SignIn
from apps.core.drf.serializers import validated
from apps.core.ids import new_id
from apps.ledger.models import CostEntry, Run, Step
from apps.observe.metrics import periods, rollups, run_counts, summaries
from apps.observe.metrics.dimensions import DIMENSIONS
from apps.observe.models import Tally
from apps.tenancy.cost_centers import UNALLOCATED
from tests.support import graphs
from tests.support.api import text_of
from tests.support.furniture import SHOP_TOKEN
from tests.support.openai import calls, whole
from tests.support.seal import seal_all
from tests.support.upstream import Answer


@pytest.fixture
def fleet(workspace, api, model):
    """Six real runs, of which one fails and one waits; and one in the sandbox. Returns the dev."""
    workspace.add_boss()
    dev = workspace.member("dev")
    api.apply(
        groups=[{"name": "team", "members": [dev.email]}],
        rules=[{"name": "ask", "tools": ["refund"], "action": "require_approval"}],
    )
    api.define({"call": {"type": "agent", "agent": "support", "input": "Hi"}})
    model.will(calls(("lookup", {"order": "7"}), ("unknown", {})))
    api.flow()
    model.will(Answer(status=400), calls(("refund", {"order": "7"})), whole("Hello."))
    api.run()
    dev.run()
    key = dev.with_key("run")
    key.post(
        f"{key.url}/v1/chat/completions", {"model": "fast", "messages": [{"role": "user", "content": "Hi"}]}
    )
    dev.invoke("lookup", {"order": "7"})
    api.run(sandbox=True)
    return dev


def test_the_figures_are_the_same_before_and_after_sealing_and_equal_the_raw_sums(workspace, api, fleet):
    early = api.get("/observe/figures")
    seal_all(workspace)

    for period in periods.NAMES:
        found = api.get(f"/observe/figures?period={period}")
        assert (found["total"], found["results"]) == (early["total"], early["results"])
        assert sum(Decimal(point["cost"]) for point in found["series"]) == Decimal(found["total"]["cost"])
    total = early["total"]
    assert (
        total["cost"]
        == api.get("/observe/costs?sandbox=false")["total"]
        != api.get("/observe/costs")["total"]
    )
    assert [total[name] for name in ("runs", "failed", "waiting", "failure_rate")] == [6, 1, 1, 1 / 5]
    assert total["refusals"] == {"allowlist": 1}
    assert api.get("/observe/figures?sandbox=true")["total"]["runs"] == 1


def test_each_split_agrees_with_the_costs_and_with_the_runs_that_it_links_to(workspace, api, fleet):
    seal_all(workspace)
    labels = {}

    for split in DIMENSIONS:
        rows = api.get(f"/observe/figures?group_by={split}")["results"]
        raw = api.get(
            f"/observe/costs?sandbox=false&group_by={'run_source' if split == 'source' else split}"
        )["results"]
        labels[split] = {row["label"] for row in rows}
        assert {row[split]: row["cost"] for row in rows if row["cost"] != "0"} == {
            next(iter(row.values())) or UNALLOCATED: row["amount"] for row in raw if row["amount"] != "0"
        }
        page = api.pages.get(f"/console/?group_by={split}").text
        linked = re.findall(r'class="named">.*\s+<td class="number"><a href="/console/runs/\?([^"]+)', page)
        assert [len(api.all(f"/runs?{unescape(query)}")) for query in linked] == [row["runs"] for row in rows]
        for row in rows:
            narrowed = api.get(f"/observe/figures?{split}={row[split]}")["total"]
            assert narrowed == {name: row[name] for name in narrowed}

    assert labels == {
        "agent": {"support"},
        "workflow": {"flow"},
        "model": {"fast"},
        "tool": {"tool:http:lookup", "tool:http:refund"},
        "source": {"api", "gateway"},
        "key_id": {"test"},
        "group": {"team"},
        "cost_center": {UNALLOCATED},
        "member": {api.email, fleet.email},
    }
    assert (
        len(api.all("/runs?gate=allowlist"))
        == len(api.all("/runs?waiting=true"))
        == len(api.all("/runs?failed=true"))
        == 1
    )
    assert len(api.all("/runs?workflow=flow&with_children=true")) == 2
    assert api.all("/runs?min_duration_ms=600000") == api.all("/runs?agent=none") == []


def test_a_restricted_agent_is_in_nobody_elses_figures_or_waterfall(workspace, api, model):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Go"})), calls(("lookup", {"order": "7"})))
    run, viewer = api.run(agent="boss"), workspace.member("viewer")
    assert "tool:http:lookup" in viewer.pages.get(f"/console/runs/{run['id']}/").text
    seal_all(workspace)

    api.patch("/agents/support", {"restricted": True})

    assert [row["agent"] for row in viewer.get("/observe/figures")["results"]] == ["boss"]
    assert viewer.get("/observe/figures?group_by=tool")["results"] == []
    assert "tool:http:lookup" not in viewer.pages.get(f"/console/runs/{run['id']}/").text


def test_many_cost_rows_add_no_work_to_the_figures_and_sum_exactly(workspace, api):
    def measured():
        seal_all(workspace)
        with workspace.scope(), CaptureQueriesContext(connection) as queries:
            total = summaries.metrics_for(api.actor, validated(summaries.FiguresQuery, {"period": "7d"}))[
                "total"
            ]
            return total["cost"], len(queries), Tally.objects.count()

    api.invoke("refund", {"order": "7"})
    measured()
    _, *work = measured()
    with workspace.scope():
        rows = {model: [] for model in (Run, Step, CostEntry)}
        originals = {model: model.objects.values().get() for model in rows}
        for number in range(1200):
            run = Run(**{**originals[Run], "id": (run_id := new_id("run"))})
            run.sealed_salt, run.erased_at = b"", timezone.now()
            step = Step(**{**originals[Step], "id": new_id("step"), "run_id": run_id})
            own = {
                "id": new_id("cost"),
                "run_id": run_id,
                "step_id": step.id,
                "amount": Decimal(number + 1).scaleb(-12),
            }
            for row in (run, step, CostEntry(**{**originals[CostEntry], **own})):
                rows[type(row)].append(row)
        with transaction.atomic():
            for model, of_model in rows.items():
                model.objects.bulk_create(of_model)

    assert measured() == (str(Decimal("0.002") + Decimal(1200 * 1201 // 2).scaleb(-12)).rstrip("0"), *work)
    with workspace.scope():
        Tally.objects.filter(grain=run_counts.FINEST).update(start=timezone.now() - timedelta(days=1))
        rollups.prune()
        assert {row.grain for row in Tally.objects.all()} == {rollups.QUARTER, periods.HOUR, periods.DAY}


@given(st.lists(st.integers(20, 10**8), min_size=1, max_size=40))
def test_a_percentile_is_within_a_tenth(durations):
    start = timezone.now()
    counts = Counter(
        run_counts.duration_bucket(start, start + timedelta(milliseconds=one)) for one in durations
    )

    median = sorted(durations)[(len(durations) - 1) // 2]

    assert run_counts.percentile(counts, 0.5) == pytest.approx(median, rel=0.1, abs=3)


def test_the_home_page_shows_budgets_and_its_refreshing_keeps_no_sign_in_alive(api):
    api.apply(budgets=[{"name": "monthly", "amount": "0.0024"}], sign_in_policy={"idle_minutes": 30})
    api.invoke("refund", {"order": "7"})
    pages, sign_ins = api.pages, SignIn.objects.filter(user=api.user)
    assert "83% spent" in pages.get("/console/").text
    assert "is 83% spent" in pages.get("/admin/").text
    sign_ins.update(last_active_at=(earlier := timezone.now() - timedelta(minutes=20)))

    assert pages.http.get("/console/", headers={"X-Soit-Refresh": "1"}).status_code == 200

    assert set(sign_ins.values_list("last_active_at", flat=True)) == {earlier}


def test_feedback_is_kept_and_searched_and_the_newest_counts(workspace, api):
    dev, viewer = workspace.member("dev"), workspace.member("viewer")
    run = dev.run()
    path = f"/runs/{run['id']}/feedback"

    assert dev.post(path, {"rating": 1})["id"] == run["id"]
    dev.post(path, {"rating": -1, "comment": f"It leaked {SHOP_TOKEN}"})

    [own], [others] = (reader.record(run)["feedback"] for reader in (dev, viewer))
    assert (own["rating"], own["by"], others["comment"]) == (-1, dev.email, None)
    assert own["comment"].startswith("It leaked")
    assert SHOP_TOKEN not in own["comment"]
    assert (len(api.all("/runs?rating=-1")), api.all("/runs?rating=1")) == (1, [])
    assert dev.refused("POST", path, {"rating": 5})["details"]["field"] == "rating"
    assert dev.with_key("read").refused("POST", path, {"rating": 1})["status"] == 403


def test_a_childs_wait_counts_once_and_a_late_cost_links_to_its_old_run(workspace, api, model):
    workspace.add_boss()
    api.apply(rules=[{"name": "ask", "tools": ["refund"], "action": "require_approval"}])
    model.will(calls(("support", {"input": "Go"})), calls(("refund", {"order": "7"})))
    run = api.run(agent="boss")
    with workspace.scope():
        Run.objects.update(created_at=timezone.now() - timedelta(days=2))

    page = api.pages.get("/console/?utm_source=mail").text

    [paying] = re.findall(r'class="card" href="/console/runs/\?([^"]+)" title', page)
    assert run["id"] in [one["id"] for one in api.all(f"/runs?{unescape(paying)}")]
    assert re.findall(r"For approval</a><b[^>]*>(\d+)", page) == ["1"]
    assert [api.get(f"/observe/figures{query}")["total"]["waiting"] for query in ("", "?agent=boss")] == [
        1,
        1,
    ]


def test_filters_take_other_spellings_and_only_its_holder_sees_a_keys_name(workspace, api):
    key, viewer = api.with_key("run"), workspace.member("viewer")
    key.invoke("lookup", {"order": "7"})
    newer = api.post(f"/api-keys/{key.key_id}/rotate", {})["id"]

    for query in (f"key_id={newer}", f"member={api.email.upper()}", f"member={api.user.id}", "tool=lookup"):
        assert api.get(f"/observe/figures?{query}")["total"]["runs"] == len(api.all(f"/runs?{query}")) == 1
    assert viewer.get("/observe/figures?group_by=key_id")["results"][0]["label"] == key.key_id


def test_a_run_too_large_to_count_while_it_goes_on_is_said_to_be_missing(workspace, api):
    api.define({"ask": graphs.question()})
    run, _ = api.flow(), api.flow()
    with workspace.scope():
        Run.objects.filter(id=run["id"]).update(event_count=rollups.MOST_EVENTS)

    found = api.get("/observe/figures")

    assert (found["total"]["runs"], found["uncounted_runs"]) == (1, 1)


def amount_in(text):
    return Decimal(found[1]) if (found := re.search(r"\$(\d+(?:\.\d+)?)", text)) else Decimal(0)


@pytest.mark.parametrize("dimension", DIMENSIONS)
def test_each_figure_on_the_home_page_is_the_sum_of_the_rows_that_it_opens(api, fleet, dimension):
    api.apply(
        budgets=[
            {"name": "all", "amount": 5},
            {"name": "each", "amount": 5, "per": "member"},
            {"name": "of-flow", "amount": 5, "workflow": "flow"},
        ]
    )
    api.invoke("lookup", {})
    home = LexborHTMLParser(api.pages.get(f"/console/?group_by={dimension}").text)

    def rows_behind(link, cell):
        return LexborHTMLParser(api.pages.get(link.attributes["href"]).text).css(f"tbody {cell}")

    def cost_behind(link):
        return sum(amount_in(cell.attributes["title"]) for cell in rows_behind(link, "[data-cost]"))

    assert home.css("[data-split] tbody tr")
    for row in home.css("[data-split] tbody tr"):
        _, runs, _, _, _, refusals, _, _, cost, _ = (cell.css_first("a") for cell in row.css("td"))
        assert len(rows_behind(runs, "tr")) == int(runs.text())
        assert cost_behind(cost) == amount_in(cost.attributes["title"])
        if refusals:
            assert sum(int(cell.text()) for cell in rows_behind(refusals, "[data-refusals]")) == int(
                refusals.text()
            )
    for budget in home.css("li:has(.meter[role=img])"):
        assert (
            Decimal(f"{cost_behind(budget.css_first('a')):.3g}")
            == amount_in(budget.css_first("span").text())
            > 0
        )


def test_a_run_that_began_before_the_period_counts_only_what_it_spent_in_it(workspace, api, model):
    model.will(calls(("refund", {"order": "7"})))
    run = api.run()
    with workspace.scope():
        last = CostEntry.objects.filter(run_id=run["id"]).latest("created_at")

    page = api.pages.get(f"/console/runs/?{urlencode({'active_from': last.created_at.isoformat()})}")

    assert amount_in(text_of(page, "[data-total]")) == amount_in(text_of(page, "[data-cost]")) == last.amount
