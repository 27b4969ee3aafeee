"""Commits that share a transaction end as each would have by itself."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial

import pytest
from django.db import connection, transaction

from apps.core import loop
from apps.core.data.documents import is_small
from apps.core.db.leases import LeaseLost
from apps.core.scope import ScopeError, in_workspace
from apps.core.telemetry import metrics
from apps.ledger.charges import Charge
from apps.ledger.commit import batches, spend
from apps.ledger.commit.commits import Commit
from apps.ledger.models import Run, RunEvent, Spend
from apps.ledger.statuses import HALTS, Halted
from apps.outbox import consumers
from tests.support.network import eventually
from tests.support.workspaces import Workspace

on_postgres = pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has one lock for all.")


@pytest.fixture
def runs(workspace, api, model):
    """Four, each held by a worker that waits for its model."""
    model.will(*[model.hang] * 4)
    ids = [api.start()["id"] for _ in range(4)]
    eventually(lambda: len(model.received) == 4)
    with workspace.scope():
        yield [Run.objects.get(id=one) for one in ids]


def noting(run, note):
    commit = Commit(run, HALTS)
    commit.set(run, end_user=note)
    commit.event(run, note=note)
    return commit


def at_once(commits):
    async def all_of_them():
        return await asyncio.gather(*map(batches.apply, commits), return_exceptions=True)

    return [type(result) if result else None for result in loop.run(all_of_them())]


def notes_of(run):
    # In one query, since a commit may land between two.
    events = list(RunEvent.objects.filter(run=run).select_related("run").order_by("number"))
    assert [event.number for event in events] == list(range(1, events[0].run.event_count + 1))
    return [event.data["note"] for event in events if "note" in event.data]


@on_postgres
def test_commits_that_are_ready_together_are_one_transaction(runs):
    assert at_once([noting(run, "a") for run in runs]) == [None] * 4

    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT DISTINCT xmin::text FROM ledger_run WHERE id = ANY(%s)", [[run.id for run in runs]]
        )
        assert len(cursor.fetchall()) == 1


def test_a_stale_or_halted_commit_fails_alone_and_the_others_are_made_once(runs):
    runs[1].lease_epoch -= 1
    Run.objects.filter(id=runs[2].id).update(halt="paused")

    assert at_once([noting(run, "a") for run in runs]) == [None, LeaseLost, Halted, None]

    assert [notes_of(run) for run in runs] == [["a"], [], [], ["a"]]
    assert [run.end_user for run in runs] == ["a", "", "", "a"]
    assert [Run.objects.get(id=run.id).end_user for run in runs] == ["a", "", "", "a"]


def test_a_lost_lease_is_an_expected_fallback(runs):
    expected = metrics.FALLBACKS.labels("commit_batch", "expected")
    before = expected._value.get()
    runs[0].lease_epoch -= 1

    assert at_once([noting(runs[0], "a")]) == [LeaseLost]

    assert expected._value.get() == before + 1


def test_the_commits_of_one_run_keep_their_order(runs):
    assert at_once([noting(run, note) for note in "abc" for run in runs[:2]]) == [None] * 6

    assert [notes_of(run) for run in runs[:2]] == [["a", "b", "c"]] * 2


def test_a_batch_adds_each_of_its_reservations_and_settlements_to_the_spend(runs):
    def spending(run, amounts):
        commit = Commit(run)
        commit.event(run)
        commit.spend = amounts
        return commit

    def totals():
        return list(Spend.objects.filter(target="tool:http:x").values_list("calls", "amount", "reserved"))

    worst, real = (Charge("tool", "call", Decimal(amount), {}, None) for amount in ("0.5", "0.125"))
    reserve = partial(spend.reserving, target="tool:http:x", worst_case=worst, calls=1)
    assert at_once([spending(run, reserve(run)) for run in runs[:3]]) == [None] * 3
    assert totals() == [(3, 0, Decimal("1.5"))]

    reservation = spend.Reservation(worst, reserve(runs[0]).key)
    settlements = [spending(run, spend.settling(reservation, real)) for run in runs[:2]]
    assert at_once([*settlements, spending(runs[3], reserve(runs[3]))]) == [None] * 3
    assert totals() == [(4, Decimal("0.25"), 1)]


def test_a_commit_is_refused_outside_its_workspace(server, runs):
    with in_workspace(Workspace(server).id):
        assert at_once([noting(run, "a") for run in runs]) == [ScopeError] * 4

    assert [notes_of(run) for run in runs] == [[]] * 4


@on_postgres
def test_a_run_that_is_locked_holds_up_no_other(workspace, runs):
    is_locked, may_end = threading.Event(), threading.Event()

    def hold():
        with workspace.scope(), transaction.atomic():
            Run.objects.select_for_update().get(id=runs[1].id)
            is_locked.set()
            assert may_end.wait(30)
        connection.close()

    with ThreadPoolExecutor(1) as thread:
        holding = thread.submit(hold)
        assert is_locked.wait(30)

        async def all_of_them():
            return await asyncio.gather(*(batches.apply(noting(run, "a")) for run in runs))

        applying = loop.submit(all_of_them())
        eventually(lambda: [notes_of(run) for run in runs] == [["a"], [], ["a"], ["a"]], 8)
        assert at_once([noting(runs[0], "b")]) == [None]
        may_end.set()
        holding.result()

    applying.result()
    assert notes_of(runs[1]) == ["a"]


@pytest.mark.parametrize("value", ["a" * 8191, "\x01" * 1400, "😀" * 2100, [0] * 5000, {"a": [["b" * 9000]]}])
def test_what_would_become_an_artifact_is_never_taken_for_small(value):
    assert len(json.dumps(value, ensure_ascii=False).encode()) > 8192
    assert not is_small(value)
    assert is_small({"a": ["b" * 8000]})


def test_a_consumers_own_code_never_runs_on_the_event_loop(api, monkeypatch):
    threads = []

    def addressees(event_type, data):
        threads.append(threading.current_thread().name)
        return []

    consumer = consumers.Consumer(print, ["run.succeeded"], addressees=addressees)
    monkeypatch.setitem(consumers._registered, "curious", consumer)

    assert all(api.invoke("refund", {"order": "7"}).is_success for _ in range(3))
    assert {name.partition("_")[0] for name in threads} == {"database"}
