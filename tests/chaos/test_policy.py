"""Policy across real processes, on PostgreSQL and Redis."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.chaos.fleet import Fleet
from tests.support import programs
from tests.support.api import Api
from tests.support.furniture import furnish
from tests.support.instances import Instance
from tests.support.network import eventually, free_port
from tests.support.openai import calls
from tests.support.upstream import Answer

pytestmark = [pytest.mark.chaos, pytest.mark.postgres, pytest.mark.redis]

ORDER = {"order": "7", "amount": 150}
ASK = {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), lease=4, webs=2, workers=1, clocks=1) as started:
        yield started


@pytest.fixture
def doors(fleet, shop, model):
    """One owner of a fresh workspace, at each web process."""
    admin = fleet.instance.admin()
    workspace = admin.post("/workspaces", {"name": f"w{secrets.token_hex(4)}"})["id"]
    owners = [Api(web.url, admin.token, workspace) for web in fleet.of("serve")]
    furnish(owners[0], shop, model)
    return owners


def at_once(doors, times, act):
    with ThreadPoolExecutor(times) as pool:
        return sorted(pool.map(lambda number: act(doors[number % 2]).status_code, range(times)))


@pytest.mark.parametrize(
    ("policy", "refusal"),
    [
        ({"budgets": [{"name": "cap", "amount": "1.00"}]}, 402),
        ({"limits": [{"name": "pace", "per_minute": 10}]}, 429),
        ({"limits": [{"name": "pace", "per_day": 10}]}, 429),
    ],
)
def test_of_fifty_calls_at_once_over_two_processes_exactly_ten_are_sent(doors, shop, policy, refusal):
    doors[0].patch("/tools/refund", {"price": {"call": "0.10"}})
    doors[0].apply(**policy)

    assert at_once(doors, 50, lambda api: api.invoke("refund", ORDER)) == [200] * 10 + [refusal] * 40
    assert len(shop.received) == 10


def test_an_error_a_cancel_and_a_killed_worker_leave_spend_equal_to_the_ledger(fleet, doors, model, shop):
    (api := doors[0]).apply(budgets=[{"name": "cap", "amount": 5}])
    shop.will(Answer(status=500))
    api.invoke("refund", ORDER)
    model.will(model.hang, model.hang)
    canceled, killed = api.start(), api.start()
    eventually(lambda: len(model.received) == 2, seconds=60)
    assert Decimal(api.get("/budgets/cap")["reserved"]) > Decimal("0.08")

    api.steer(canceled, "cancel")
    fleet.inflict(fleet.of("worker")[0], "kill")

    assert [cost["estimated"] for cost in api.record(api.settled(killed))["costs"]] == [True, False]
    budget, total = doors[1].get("/budgets/cap"), sum(Decimal(run["cost"]) for run in api.all("/runs"))
    assert (Decimal(budget["spent"]), budget["reserved"]) == (total, "0")


def test_an_unknown_price_is_refused_in_every_process_and_zero_is_a_price(doors):
    doors[0].apply(budgets=[{"name": "cap", "amount": 5}])
    doors[0].patch("/models/fast", {"price": None})
    assert doors[1].run()["error"]["code"] == "PRICE_REQUIRED"

    doors[1].patch("/models/fast", {"price": {"input": 0, "output": 0}})

    assert doors[0].run()["status"] == "succeeded"


@pytest.mark.lengthy
def test_an_approval_outlasts_every_process_and_counts_once(fleet, doors, model, shop):
    (api := doors[0]).apply(rules=[ASK])
    model.will(calls(("lookup", ORDER)), calls(("refund", ORDER)))
    run = api.run()

    for member in fleet.members:
        fleet.inflict(member, "kill")
    eventually(lambda: all(web.is_sound for web in fleet.of("serve")), seconds=90)

    assert at_once(
        doors, 2, lambda door: door.send("POST", f"/approvals/{run['waiting_on']['id']}/approve")
    ) == [200, 409]
    assert list(doors[1].events(run))[-1]["type"] == "run.succeeded"
    assert ([request.method for request in shop.received], len(model.received)) == (["GET", "POST"], 3)


def test_an_approval_covers_one_call_and_only_as_it_was_shown(doors, shop):
    first, second = doors
    first.apply(rules=[ASK])
    first.post(f"/approvals/{first.invoke('refund', ORDER, 'k').json()['approval_id']}/approve")

    second.patch("/tools/refund", {"http": {"method": "PUT"}})
    asked_again = first.invoke("refund", ORDER, "k").json()["approval_id"]
    second.post(f"/approvals/{asked_again}/approve")

    assert second.invoke("refund", {**ORDER, "amount": 151}).status_code == 202
    assert at_once(doors, 8, lambda api: api.invoke("refund", ORDER, "k")) == [200] * 8
    assert first.invoke("refund", ORDER).status_code == 202
    assert [(request.method, request.json) for request in shop.received] == [("PUT", {"amount": 150})]


@pytest.mark.lengthy
def test_without_redis_only_calls_under_a_limit_are_refused(tmp_path, shop, model):
    port = free_port()
    with Instance(tmp_path, SOIT_REDIS_URL=f"redis://127.0.0.1:{port}/0") as instance:
        instance.serve()
        furnish(api := instance.admin(), shop, model)
        api.apply(limits=[{"name": "pace", "tools": ["refund"], "per_minute": 5}])

        assert [api.invoke(tool, ORDER, tool).status_code for tool in ("refund", "lookup")] == [503, 200]
        for _ in range(2):
            with programs.redis(port):
                assert api.invoke("refund", ORDER).status_code == 200
