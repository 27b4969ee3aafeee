"""One fault at a time, on each boundary of a write, with the queue flushed."""

import secrets
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import redis

from apps.ledger.commit.wakeups import MOST_WAITING
from tests.chaos.fleet import Fleet
from tests.chaos.reckoning import recoveries
from tests.support.api import Api, Pages
from tests.support.furniture import furnish
from tests.support.instances import EMAIL, PASSWORD
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.upstream import Answer, Upstream

pytestmark = [pytest.mark.chaos, pytest.mark.postgres, pytest.mark.redis]

ORDER = {"order": "7"}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), lease=4, workers=2, clocks=1) as started:
        yield started


def new_workspace(fleet, shop, model):
    admin = fleet.instance.admin()
    workspace = admin.post("/workspaces", {"name": f"w{secrets.token_hex(4)}"})["id"]
    owner = Api(admin.url, admin.token, workspace)
    furnish(owner, shop, model)
    return owner


@pytest.fixture
def api(fleet, shop, model):
    """An owner of a fresh workspace, once every process is back at work."""
    eventually(lambda: not any(member.is_stalled for member in fleet.members))
    eventually(lambda: fleet.of("serve")[0].is_sound, seconds=60)
    owner = new_workspace(fleet, shop, model)
    eventually(lambda: owner.run() and all(member.is_sound for member in fleet.members), seconds=60)
    model.received.clear()

    def refund(received):
        (
            tripping := threading.Thread(
                target=fleet.trip_in_flight, args=[received.headers["Idempotency-Key"]]
            )
        ).start()
        tripping.join(0.5)
        return Answer({"refund": "r-1"})

    shop.default = refund
    return owner


@pytest.mark.parametrize(
    ("fault", "boundary", "status", "sent", "late"),
    [
        ("kill", "before admit", "succeeded", 1, None),
        ("kill", "after admit", "paused", 0, None),
        ("kill", "in flight", "paused", 1, None),
        ("kill", "before settle", "paused", 1, None),
        ("kill", "after settle", "succeeded", 1, None),
        pytest.param("stall", "before admit", "succeeded", 1, None, marks=pytest.mark.lengthy),
        pytest.param("stall", "after admit", "paused", 0, "withdrawn", marks=pytest.mark.lengthy),
        ("stall", "in flight", "paused", 1, "succeeded"),
        pytest.param("stall", "before settle", "paused", 1, "succeeded", marks=pytest.mark.lengthy),
        pytest.param("stall", "after settle", "succeeded", 1, None, marks=pytest.mark.lengthy),
        ("cut", "before admit", "succeeded", 1, None),
        ("cut", "after admit", "succeeded", 1, None),
        ("cut", "before settle", "succeeded", 1, None),
        ("cut", "after settle", "succeeded", 1, None),
    ],
)
def test_a_fault_leaves_at_most_one_effect(fleet, api, model, shop, fault, boundary, status, sent, late):
    model.will(calls(("refund", ORDER)))
    faults, recovered = fleet.faults.total(), len(recoveries(fleet))
    fleet.arm(boundary, fault)

    run = api.start()
    eventually(lambda: fleet.faults.total() > faults)
    fleet.flush_redis()

    assert api.settled(run)["status"] == status
    events = fleet.query(f"SELECT count(*) FROM ledger_runevent WHERE run_id = '{run['id']}'")
    assert len(recoveries(fleet)) == recovered + (fault != "cut")
    assert max(recoveries(fleet), default=0) <= 2 * fleet.lease
    if fault == "stall":
        eventually(lambda: f"{run['id']} is left for another worker" in fleet.instance.log)
    assert len(shop.received) == sent
    assert len(model.received) == (2 if status == "succeeded" else 1)
    assert fleet.query(f"SELECT count(*) FROM ledger_runevent WHERE run_id = '{run['id']}'") == events
    assert [reply["outcome"] for call in api.in_doubt() for reply in call["late_replies"]] == [late] * bool(
        late
    )


def test_a_stalled_workers_commits_do_not_hold_its_run_in_turn(fleet, api, model):
    model.will(calls(*(("refund", {"order": str(number)}) for number in range(4))))
    recovered = len(recoveries(fleet))
    # The delay lets the other branches queue up for the run's row.
    fleet.arm("before settle", "stall", delay=0.5)

    assert api.run()["status"] == "paused"
    assert len(recoveries(fleet)) == recovered + 1
    assert max(recoveries(fleet)) <= 2 * fleet.lease


def test_a_direct_write_whose_web_process_is_killed_is_in_doubt(fleet, api, shop):
    fleet.arm("in flight", "kill")
    with pytest.raises(httpx.TransportError):
        api.invoke("refund", ORDER, key="k")
    eventually(lambda: fleet.of("serve")[0].is_sound, seconds=60)

    assert api.invoke("refund", ORDER, key="k").json()["code"] == "TOOL_CALL_IN_DOUBT"
    api.resolve("happened", result="r-1")
    assert api.invoke("refund", ORDER, key="k").json()["result"] == "r-1"
    assert len(shop.received) == 1


def test_terminated_processes_finish_their_writes_and_hand_back_the_rest(fleet, api, model, shop):
    model.will(calls(("refund", ORDER)))
    shop.will(shop.hang, shop.hang)
    shop.default, recovered = Answer({"ok": True}), len(recoveries(fleet))
    with ThreadPoolExecutor(1) as pool:
        run, direct = api.start(), pool.submit(api.invoke, "refund", ORDER)
        eventually(lambda: len(shop.received) == 2)
        processes = [member.process for member in fleet.members]

        for process in processes:
            process.terminate()
        # Long enough for a lease that was not renewed to lapse.
        threading.Timer(1.5 * fleet.lease, shop.release.set).start()

        assert direct.result().json()["status"] == "succeeded"
    assert [process.wait(60) for process in processes] == [0] * 4
    eventually(lambda: fleet.of("serve")[0].is_sound, seconds=60)
    assert api.settled(run)["status"] == "succeeded"
    assert (len(shop.received), len(recoveries(fleet))) == (2, recovered)


def test_in_a_database_outage_answers_are_503_and_writes_in_flight_are_kept(fleet, api, model, shop):
    pages = Pages.signed_in(api.url, EMAIL, PASSWORD)
    processes, log = [member.process for member in fleet.members], len(fleet.instance.log)
    model.will(calls(("refund", ORDER)))
    shop.will(shop.hang, shop.hang)
    shop.default = Answer({"ok": True})
    with ThreadPoolExecutor(2) as pool:
        run, direct = api.start(), pool.submit(api.invoke, "refund", ORDER, "k")
        # The stream must be open before the outage.
        next(stream := api.events(run))
        events = pool.submit(list, stream)
        eventually(lambda: len(shop.received) == 2)

        fleet.postgres.stop()
        shop.release.set()

        assert "was sent" in direct.result().json()["message"]
        assert api.send("GET", "/runs", timeout=5).json()["code"] == "SERVICE_UNAVAILABLE"
        assert pages.http.get("/console/runs/", timeout=5).status_code == 503
        assert api.send("GET", f"{api.url}/health/ready", timeout=5).status_code == 503
        assert api.send("GET", f"{api.url}/health/live").status_code == 200
        time.sleep(fleet.lease)

        fleet.postgres.start()

        assert events.result()[-1]["type"] == "run.succeeded"
    assert api.invoke("refund", ORDER, "k").json()["status"] == "succeeded"
    assert len(shop.received) == 2
    assert [member.process for member in fleet.members] == processes
    assert "Traceback" not in fleet.instance.log[log:]


@pytest.mark.lengthy
def test_a_database_that_freezes_is_an_outage_too(fleet, api):
    is_open = fleet.of("serve")[0].tripwire.is_open
    is_open.clear()
    try:
        statuses = [
            api.send("GET", path, timeout=8).status_code for path in ("/runs", f"{api.url}/health/ready")
        ]
    finally:
        is_open.set()

    assert statuses == [503, 503]
    eventually(lambda: api.send("GET", f"{api.url}/health/ready").is_success)
    assert api.run()["status"] == "succeeded"


def test_300_runs_on_a_slow_model_delay_no_other_workspace_and_leave_few_wake_ups(fleet, api, model, shop):
    model.default = lambda request: model.release.wait(120) and says("Done.")
    workers = [member.process for member in fleet.of("worker")]
    for worker in workers:
        worker.send_signal(signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(api.start, ["Hello"] * 300))
        with redis.Redis.from_url(fleet.redis_url) as broker:
            assert 0 < broker.llen("celery") <= MOST_WAITING * len(fleet.members)
    finally:
        for worker in workers:
            worker.send_signal(signal.SIGCONT)
    # Each worker keeps 4 of its 32 slots for others.
    eventually(lambda: len(model.received) == 2 * 28)

    with Upstream() as quick:
        quick.default = says("Done.")
        quiet = new_workspace(fleet, shop, quick)
        assert [quiet.run()["status"] for _ in range(3)] == ["succeeded"] * 3

    assert len(model.received) == 2 * 28
    api.ok("DELETE", "/agents/support")
