"""Counters make totals quick, and never change them."""

import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date, timedelta
from decimal import Decimal
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from apps.core.db import statements
from apps.core.scope import in_workspace
from apps.ledger.commit import spend, sql
from apps.ledger.models import Run, Spend, TreeSpend
from apps.ledger.spend_dimensions import dimensions_of
from apps.ops import clock
from apps.policy import counters, meters
from apps.policy.meters import CounterGone, Meter, Reading, Sums, share_of
from apps.policy.models import Counter
from apps.tenancy.models import Workspace
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.spending import history

ORDER = {"order": "7"}
MONDAY = date(2030, 1, 28)
DAYS = [MONDAY + timedelta(days=days) for days in (-1, 0, 3, 4, 7)]
COLUMNS = {
    "principal_id": ["ann", "bob", "ann b"],
    "key_line": ["", "b", "b b"],
    "lineage": ["", "boss", "boss clerk", "Boss"],
    "cost_center": ["", "sales"],
    "groups": [[], ["red"], ["blue", "red-2"]],
    "tags": [[]],
    "end_user": [""],
}
#: Each with a plain statement of what it covers.
METERS = {
    Meter(date.min, date.max): lambda call: True,
    Meter(MONDAY, MONDAY): lambda call: call.day == MONDAY,
    Meter(date(2030, 2, 1), date(2030, 2, 28), per=("principal_id",)): lambda call: call.day.month == 2,
    Meter(MONDAY, MONDAY + timedelta(days=6), per=("key_line",)): lambda call: (
        call.day.isocalendar().week == 5
    ),
    Meter(date.min, date.max, per=("principal_id", "key_line")): lambda call: True,
    Meter(date.min, date.max, per=("lineage",), model_patterns=("f*",)): lambda call: (
        call.target == "model:fast"
    ),
    Meter(date.min, date.max, per=("target",), model_patterns=("*",)): lambda call: "model" in call.target,
    Meter(date.min, date.max, containing=(("groups", ",red,"),), per=("cost_center",)): lambda call: (
        "red" in call.groups
    ),
    Meter(date.min, date.max, tools=("refund",)): lambda call: call.target == "tool:http:refund",
    Meter(date.min, date.max, containing=(("lineage", "boss"),)): lambda call: "boss" in call.lineage,
    Meter(date.min, date.max, among=(("principal_id", ("ann", "bob")), ("key_line", ("b",)))): lambda call: (
        call.principal_id != "ann b" and call.key_line == "b"
    ),
    Meter(date.min, date.max, among=(("principal_id", ()),)): lambda call: False,
}


@pytest.fixture
def no_clock(monkeypatch):
    """Leaves the counters to the test."""
    monkeypatch.setattr(
        clock, "BOOKKEEPING", [job for job in clock.BOOKKEEPING if job != counters.advance_due]
    )


@pytest.fixture
def dear_refunds(api):
    api.patch("/tools/refund", {"price": {"call": "0.10"}})
    api.patch("/models/fast", {"price": {"input": 0, "output": 0}})


def catch_up(wanted=None):
    while not counters.advance(counters.wanted_meters(timezone.now().date()) if wanted is None else wanted):
        pass


class Traffic:
    """Makes random calls with the ledger's own statements, and remembers each to add them up plainly."""

    def __init__(self, seed, workspace_id, monkeypatch):
        self.random, self.workspace_id, self.monkeypatch = random.Random(seed), workspace_id, monkeypatch
        self.calls, self.in_flight, self.depth = [], [], 0

    def step(self):
        actions = [self.admit] * 5 + [self.settle] * 4 + [self.tick] * 3 + [self.delete_a_meter]
        self.random.choice(actions)()

    def admit(self):
        call, worst_case = self._caller(), self._charge()
        call.day, call.target = map(
            self.random.choice, (DAYS, ["model:fast", "model:slow", "tool:http:refund"])
        )
        self.monkeypatch.setattr(spend, "_PROCESS", f"{self.random.randrange(2)} {call.day}")
        row = spend.reserving(call, call.target, worst_case, calls=1)
        row.day, call.reservation = call.day, spend.Reservation(worst_case, row.key)
        call.sums = Sums(calls=1, reserved_tokens=worst_case.tokens, reserved=worst_case.amount)
        self.calls.append(call)
        self.in_flight.append(call)
        statements.run([sql.add_to_spend(connection, row)])

    def settle(self):
        if self.in_flight:
            call, charge = self.in_flight.pop(self.random.randrange(len(self.in_flight))), self._charge()
            call.sums = Sums(calls=1, tokens=charge.tokens, amount=charge.amount)
            statements.run([sql.add_to_spend(connection, spend.settling(call.reservation, charge))])

    def tick(self):
        """A clock's turn. Its policy may lack any meter, as if that budget had been changed."""
        counters.advance([meter for meter in METERS if self.random.random() < 0.85])

    def delete_a_meter(self):
        self.random.choice([*METERS]).counters().delete()

    def interfere(self, *_):
        """What calls and other clocks do between two of a clock's transactions."""
        self.depth += 1
        for _ in range(self.random.randrange(3) if self.depth < 2 else 0):
            self.step()
        self.depth -= 1

    def check(self, meter):
        """Returns whether the total came from a counter."""
        expected = defaultdict(Sums)
        for call in filter(METERS[meter], self.calls):
            share = share_of(getattr(call, column) for column in meter.per)
            expected[share] = expected[share].plus(call.sums)
        assert meter.by_share() == expected
        amounts = sorted((one.amount for one in expected.values()), reverse=True)
        for count in (1, 3):
            assert [one.amount for one in meter.largest_shares(count).values()] == amounts[:count]
        caller = dimensions_of(self._caller(), "model:fast")
        try:
            total = (reading := Reading(meter, caller)).total(reading.query.all(*reading.parameters))
        except CounterGone:
            total = (reading := Reading(meter, caller)).total(reading.query.all(*reading.parameters))
        assert total == expected[reading.parameters[0]]
        return reading._uses_counter

    def _caller(self):
        columns = {name: self.random.choice(values) for name, values in COLUMNS.items()}
        return SimpleNamespace(workspace_id=self.workspace_id, **columns)

    def _charge(self):
        return SimpleNamespace(
            amount=Decimal(self.random.randrange(10**11)) / 10**12, tokens=self.random.randrange(99)
        )


@pytest.mark.parametrize("seed", range(3))
def test_counters_equal_the_plain_sums_whatever_calls_and_clocks_do(empty, no_clock, monkeypatch, seed):
    traffic, at_one_moment = Traffic(seed, empty.id, monkeypatch), counters.repeatable_read

    @contextmanager
    def snapshot_and_interfere():
        with at_one_moment():
            yield
        traffic.interfere()

    monkeypatch.setattr(counters, "repeatable_read", snapshot_and_interfere)
    monkeypatch.setattr(counters, "time", SimpleNamespace(sleep=traffic.interfere, monotonic=lambda: 0))
    monkeypatch.setattr(counters, "FEW_ROWS", 1)
    monkeypatch.setattr(counters, "BATCH_ROWS", 3)
    from_counters = []

    with empty.scope():
        for _ in range(70):
            traffic.step()
            from_counters += map(traffic.check, traffic.random.sample([*METERS], 3))
        monkeypatch.undo()
        catch_up(METERS)
        for meter in METERS:
            traffic.check(meter)
            assert traffic.check(meter)
        assert not Spend.objects.filter(is_pending=True).exists()
        catch_up([])
        assert not Counter.objects.exists()
    assert 0.1 < sum(from_counters) / len(from_counters) < 0.9


def test_exactly_what_fits_is_sent_while_counters_come_and_go(workspace, api, shop, dear_refunds):
    api.post("/budgets", {"name": "cap", "amount": "2"})
    api.post("/limits", {"name": "daily", "per_day": 1000})
    stop = threading.Event()

    def churn():
        with workspace.scope():
            while not stop.wait(0.01):
                catch_up()
                stop.wait(0.05)
                catch_up([])
        connection.close()

    with ThreadPoolExecutor(16) as pool:
        churning = pool.submit(churn)
        statuses = list(pool.map(lambda _: api.invoke("refund", ORDER).status_code, range(40)))
        stop.set()
        churning.result()

    assert (sorted(statuses), len(shop.received)) == ([200] * 20 + [402] * 20, 20)
    assert api.get("/budgets/cap")["spent"] == "2"


def test_a_call_whose_counter_has_gone_is_judged_without_it(workspace, api, no_clock, dear_refunds):
    api.post("/budgets", {"name": "cap", "amount": "0.3"})
    api.invoke("refund", ORDER)
    with workspace.scope():
        catch_up()
        api.invoke("refund", ORDER)
        assert Counter.objects.all().delete()[0] == 2

    assert [api.invoke("refund", ORDER).status_code for _ in range(2)] == [200, 402]


def work_to_read(meter, run):
    """SQLite's instructions, or PostgreSQL's pages."""
    reading = Reading(meter, dimensions_of(run))
    text, values, _ = reading.query.statement(reading.parameters, list)
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("VACUUM ANALYZE ledger_spend")
            cursor.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {text}", values)
            return cursor.fetchone()[0][0]["Plan"]["Shared Hit Blocks"]
        instructions = []
        connection.connection.set_progress_handler(lambda: instructions.append(1), 10)
        cursor.execute(text, values).fetchall()
        connection.connection.set_progress_handler(None, 0)
        return len(instructions)


def test_a_long_history_costs_a_call_nothing_once_the_clock_has_counted_it(empty):
    today, run = timezone.now().date(), Run(workspace_id=empty.id, principal_id="usr_7")
    with connection.cursor() as cursor:
        cursor.execute(history(empty.id, today, rows=5000, callers=50))
    empty.owner.apply(
        budgets=[{"name": "all", "amount": 1}, {"name": "each", "amount": 1, "per": "member"}],
        limits=[{"name": "daily", "per_day": 10_000, "models": ["fast"]}],
    )

    with empty.scope():
        wanted = counters.wanted_meters(today)
        eventually(lambda: Spend.objects.filter(is_pending=True).count() <= counters.FEW_ROWS)
        eventually(lambda: Counter.objects.filter(is_complete=True).count() == len(wanted) == 3)
        meters._complete.pop(empty.id, None)
        plain = [work_to_read(meter, run) for meter in wanted]
        meters.note_complete_counters()
        counted = [work_to_read(meter, run) for meter in wanted]

    assert max(counted) < 40 < min(plain)
    assert [empty.owner.get(f"/budgets/{name}")["spent"] for name in ("all", "each")] == ["0.005"] * 2


def test_a_tenants_budget_reads_one_counter_and_no_idle_workspaces_rows(empty):
    today, run, admin = timezone.now().date(), Run(workspace_id=empty.id), empty.tenant_admin()
    ids = [Workspace.objects.create(tenant=empty.tenant, name=f"w{number}").id for number in range(40)]
    with connection.cursor() as cursor:
        for one in ids:
            cursor.execute(history(one, today, rows=4000 if one == ids[0] else 20))
    admin.post("/budgets", {"name": "all", "amount": 1})

    with empty.scope():
        [meter] = counters.wanted_meters(today)
        with meter.scope():
            eventually(lambda: not meter.rows().filter(is_pending=True)[counters.FEW_ROWS :].exists())
            eventually(meter.counters().filter(is_complete=True).exists)
        meters._complete.pop(meter.home, None)
        plain = work_to_read(meter, run)
        with in_workspace(meter.home):
            meters.note_complete_counters()
        counted = work_to_read(meter, run)

    # Once the table is large, PostgreSQL looks for pending rows in each workspace, two pages at a time.
    assert counted < max(plain / 10, 4 * len(ids)) < plain
    assert admin.get("/budgets/all")["spent"] == "0.00478"


def test_an_upgrade_gives_an_open_run_what_it_has_spent_and_reserved(
    workspace, api, model, shop, dear_refunds
):
    api.apply(agents=[{"name": "boss", "model": "fast", "tools": ["refund"], "agents": ["support"]}])
    refund = calls(("refund", ORDER))
    model.will(refund, calls(("support", {"input": "More"})), refund, refund)
    shop.will(shop.default, shop.default, shop.hang)
    run = api.post("/agents/boss/runs", {"input": "Hello"})
    eventually(lambda: len(shop.received) == 3)
    trees = TreeSpend.objects.order_by("lineage").values_list("key", "root_id", "amount", "reserved")

    with workspace.scope():
        kept = list(trees.all())
        connection.cursor().execute("DELETE FROM ledger_treespend")
        import_module("apps.ledger.migrations.0014_count_earlier_spend").add_up_open_trees(apps, None)
        assert list(trees.all()) == kept

    dime = Decimal("0.1")
    assert [one[1:] for one in kept] == [(run["id"], dime, 0), (run["id"], dime, dime)]
    shop.release.set()
