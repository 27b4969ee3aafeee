"""Workers take runs fairly among workspaces. `tests/chaos/test_boundaries.py` has separate workers too."""

import asyncio
import threading
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from apps.core.ids import new_id
from apps.knowledge.ingestion import parser_process
from apps.ledger.models import Run
from apps.ledger.worker import backlog, lease
from apps.ledger.worker.backlog import Waiting
from apps.ledger.worker.shares import Shares
from tests.support.furniture import furnish
from tests.support.graphs import foreach, graph
from tests.support.knowledge import Base
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.upstream import Upstream
from tests.support.workspaces import Workspace

#: Of the embedded worker's 64 slots.
UNRESERVED = 56


def of(workspace, tenant=None):
    return Waiting(f"tenant {tenant or workspace}", workspace, is_abandoned=False)


def fill(stack, shares, *waiting):
    """Gives out slots as a worker does to workspaces with endless queues. Returns how many each got."""
    given = []
    while one := next(filter(shares.has_room_for, shares.in_turn(waiting)), None):
        stack.enter_context(shares.slot(one))
        given.append(one)
    return [given.count(one) for one in waiting]


@pytest.mark.parametrize(
    ("slots", "each"),
    [
        (1, [1, 0]),
        (2, [1, 1, 0]),
        (32, [28, 2, 1, 1, 0]),
        (64, [56, 4, 2, 1, 1, 0]),
        (500, [492, 4, 2, 1, 1]),
    ],
)
def test_alone_a_workspace_has_nearly_every_slot_and_later_ones_still_find_room(slots, each):
    shares = Shares(slots)
    with ExitStack() as stack:
        assert [fill(stack, shares, of(str(number)))[0] for number in range(len(each))] == each
    assert shares.free == slots


def test_a_tenant_gains_no_slots_by_having_many_workspaces():
    shares, many = Shares(32), [of(str(number), tenant="big") for number in range(40)]
    with ExitStack() as stack:
        *theirs, ours = fill(stack, shares, *many, of("small"))
        assert (sum(theirs), ours) == (17, 14)
    with ExitStack() as stack:
        assert sum(fill(stack, shares, *many)) == 31
        assert shares.has_room_for(of("small"))


def test_workspaces_take_turns_at_a_single_slot():
    shares, served = Shares(1), ""
    for _ in range(6):
        with shares.slot(one := shares.in_turn(map(of, "abc"))[0]):
            served += one.workspace_id

    assert served == "abcabc"


def test_a_backlog_on_a_slow_model_delays_no_other_workspace_and_its_own_parents_finish(
    server, workspace, api, model, shop
):
    model.default = lambda request: model.release.wait(60) and says("Done.")
    child = {"type": "agent", "agent": "support", "input": "Hello"}
    api.apply(
        workflows=[{"name": "flow", **graph({"all": foreach([0] * 80, {"one": child}, concurrency=80)})}]
    )
    parent = api.flow(wait=0)
    eventually(lambda: len(model.received) == UNRESERVED)

    with Upstream() as quick:
        quick.default = says("Done.")
        furnish((quiet := Workspace(server)).owner, shop, quick)
        quiet.add_boss()
        quick.will(calls(("support", {"input": "Help"})))
        assert quiet.owner.run(agent="boss")["status"] == "succeeded"
        assert Base.create(quiet.owner).add()["status"] == "ready"

    assert len(model.received) == UNRESERVED
    model.release.set()
    assert api.settled(parent)["status"] == "succeeded"
    assert len(model.received) == 80


@contextmanager
def counting_work():
    """Counts the steps of SQLite's virtual machine, or the rows and index entries that PostgreSQL reads."""
    work = []
    if connection.vendor == "sqlite":
        connection.connection.set_progress_handler(lambda: work.append(1), 1)
        yield work
        connection.connection.set_progress_handler(None, 1)
        return
    read = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ '^(ledger_)?run'"
    with connection.cursor() as cursor:
        [before] = cursor.execute(read).fetchone()
        yield work
        work.append(cursor.execute(read).fetchone()[0] - before)


def test_choosing_the_next_run_costs_the_same_however_long_the_queue(workspace, api):
    fields = Run.objects.filter(id=api.run()["id"])
    costs, long_ago = [], timezone.now() - timedelta(hours=1)
    # No worker sees these runs, since they are never committed.
    with workspace.scope(), transaction.atomic():
        like = {**fields.values().get(), "status": "queued", "ended_at": None}
        if connection.vendor == "postgresql":
            # Statistics from before the queue grew, whatever autovacuum has made of earlier tests.
            connection.cursor().execute("ANALYZE ledger_run")
        for count in (50, 5000):
            due = [long_ago + timedelta(milliseconds=len(costs) * 50 + place) for place in range(count)]
            runs = Run.objects.bulk_create(Run(**like | {"id": new_id("run"), "due_at": at}) for at in due)
            if connection.vendor == "postgresql":
                # A plan that was made for a small table is kept for a while.
                connection.cursor().execute("DISCARD PLANS")
            with counting_work() as work:
                assert workspace.id in [one.workspace_id for one in backlog.waiting()]
                taken = backlog.take_next(is_abandoned=False)[0].run
            costs.append(sum(work))
            assert (taken.id == runs[0].id) == (count == 50)
        transaction.set_rollback(True)

    assert 0 < costs[1] < 2 * costs[0], costs


def test_a_lapsed_lease_is_taken_over_only_once_the_clock_says_so(workspace, api):
    """After an outage, the clock first gives live workers time to renew their leases."""
    run, now = api.run(), timezone.now()
    with workspace.scope(), transaction.atomic():
        lapsed = {"status": "running", "ended_at": None, "lease_expires_at": now - timedelta(seconds=5)}
        Run.objects.update(**lapsed, woken_at=now - timedelta(seconds=60))
        assert backlog.take_next(is_abandoned=True) == []
        Run.objects.update(woken_at=now)
        assert backlog.take_next(is_abandoned=True)[0].run.id == run["id"]
        transaction.set_rollback(True)


def test_runs_are_taken_together_in_order_and_a_damaged_one_is_passed_over(workspace, api, monkeypatch):
    fields, begin = Run.objects.filter(id=api.run()["id"]), lease.begin

    def begin_or_break(run, asked):
        if run.id == ids[4]:
            raise ValueError("This run is damaged.")
        return begin(run, asked)

    with workspace.scope(), transaction.atomic():
        like = {**fields.values().get(), "status": "queued", "ended_at": None, "lease_epoch": 0}
        due = [timezone.now() - timedelta(minutes=10 - place) for place in range(6)]
        runs = Run.objects.bulk_create(Run(**like | {"id": new_id("run"), "due_at": at}) for at in due)
        ids = [run.id for run in runs]
        monkeypatch.setattr(lease, "begin", begin_or_break)

        turns = [backlog.take_next(is_abandoned=False, most=3) for _ in range(4)]

        assert [[one.run.id for one in turn] for turn in turns] == [ids[:3], [ids[3]], [], [ids[5]]]
        states = Run.objects.filter(id__in=ids).order_by("id").values_list("status", "lease_epoch")
        assert list(states) == [("running", 1)] * 4 + [("queued", 0), ("running", 1)]
        transaction.set_rollback(True)


def test_a_run_that_cannot_be_taken_does_not_block_those_behind_it(api, monkeypatch):
    begin = lease.begin

    def begin_or_break(run, asked):
        if run.end_user == "broken":
            raise ValueError("This run is damaged.")
        return begin(run, asked)

    monkeypatch.setattr(lease, "begin", begin_or_break)
    broken = api.start(end_user="broken")

    assert api.run()["status"] == "succeeded"
    assert api.get(f"/runs/{broken['id']}")["status"] == "queued"
    monkeypatch.undo()
    assert api.steer(broken, "cancel")["status"] == "canceled"


def test_documents_that_are_slow_to_parse_delay_no_other_workspace(server, api, monkeypatch):
    parse, parsing, may_end = parser_process._parse, [], threading.Event()

    async def parse_slowly(check, about, *arguments):
        if about["name"].startswith("slow"):
            parsing.append(about)
            await asyncio.to_thread(may_end.wait, 60)
        await parse(check, about, *arguments)

    monkeypatch.setattr(parser_process, "_parse", parse_slowly)
    base = Base.create(api)
    slow = [base.upload(f"slow-{number}.md", f"Page {number}") for number in range(3)]
    eventually(lambda: len(parsing) == 2)

    assert Base.create(Workspace(server).owner).add()["status"] == "ready"

    assert len(parsing) == 2
    may_end.set()
    assert [base.settled(document)["status"] for document in slow] == ["ready"] * 3
