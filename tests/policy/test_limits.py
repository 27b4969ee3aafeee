import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from apps.ledger.models import Spend
from apps.policy import limits, windows
from tests.support.doors import BODIES
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.upstream import DROP, Answer

ORDER = {"order": "7"}


def limit(api, **fields):
    return api.post("/limits", {"name": "pace", "tools": ["tool:http:refund"], **fields})


def sent_of(api, times):
    return sum(api.invoke("refund", ORDER).is_success for _ in range(times))


@pytest.mark.parametrize(("size", "longest"), [("per_minute", 60), ("per_day", 86400)])
def test_only_so_many_go_however_many_ask_at_once(api, shop, size, longest):
    limit(api, **{size: 5})

    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(lambda _: api.invoke("refund", ORDER), range(20)))

    refused = [answer for answer in answers if answer.is_error]
    assert len(shop.received) == 5
    assert {(answer.status_code, answer.json()["code"]) for answer in refused} == {(429, "RATE_LIMITED")}
    assert all(0 < int(answer.headers["Retry-After"]) <= longest for answer in refused)
    assert api.invoke("lookup", ORDER).is_success


@pytest.mark.parametrize("size", ["per_minute", "per_day"])
@pytest.mark.parametrize(
    ("per", "sent"), [("workspace", [2, 0, 0]), ("principal", [2, 0, 2]), ("key", [2, 2, 2])]
)
def test_whose_calls_count_together(workspace, api, size, per, sent):
    limit(api, per=per, **{size: 2})

    assert [
        sent_of(one, 3) for one in (api.with_key("run"), api.with_key("run"), workspace.member("dev"))
    ] == sent


def test_a_run_waits_for_room_and_a_direct_call_keeps_its_key(api, model, shop, monkeypatch):
    monkeypatch.setattr(windows, "SECONDS", 3)
    limit(api, per_minute=1)
    model.will(calls(("refund", ORDER), ("refund", {"order": "8"})))
    run = api.start()

    assert eventually(lambda: api.get(f"/runs/{run['id']}")["waiting_on"])["reason"] == "limit"
    assert api.settled(run)["status"] == "succeeded"
    assert [status for *_, status in api.steps(run)] == ["succeeded"] * 4
    assert api.invoke("refund", ORDER, key="k").status_code == 429
    eventually(lambda: api.invoke("refund", ORDER, key="k").is_success)


def test_a_call_that_a_budget_refuses_takes_no_place(api):
    limit(api, per_minute=1)
    api.post("/budgets", {"name": "cap", "amount": 0})
    assert api.invoke("refund", ORDER).status_code == 402

    api.ok("DELETE", "/budgets/cap")

    assert sent_of(api, 2) == 1


def test_tokens_a_day(api, model):
    limit(api, tools=[], models=["fast"], tokens_per_day=200)
    body = {"arguments": {"messages": [{"role": "user", "content": "Hi"}]}}

    assert [api.send("POST", "/models/fast/invoke", body).status_code for _ in range(3)] == [200, 200, 429]


def test_a_workspace_can_tighten_its_tenants_limit_and_not_loosen_it(workspace, api):
    operator = workspace.member("viewer", is_instance_admin=True)
    inherited = {"name": "pace", "tools": ["*"], "per_day": 3}
    operator.ok("PUT", f"/tenants/{workspace.name}/limits", {"limits": [inherited]})

    limit(api, per_day=1)
    assert sent_of(api, 2) == 1
    api.patch("/limits/pace", {"per_day": 100})
    assert sent_of(api, 4) == 2
    assert "tenant's limit" in api.invoke("refund", ORDER).json()["message"]


def test_a_limit_needs_a_size(api):
    assert api.refused("POST", "/limits", {"name": "pace"})["details"]["field"] == "per_minute"


def test_a_limit_that_is_met_between_attempts_leaves_the_key_free(api, shop):
    api.patch("/tools/refund", {"max_attempts": 2})
    limit(api, per_minute=1)
    shop.will(Answer(status=503))
    assert api.invoke("refund", ORDER, key="k").status_code == 429

    api.ok("DELETE", "/limits/pace")

    assert api.invoke("refund", ORDER, key="k").json()["status"] == "succeeded"


def statuses_of(doors, times, **fields):
    return [doors.post("chat/completions", **fields).status_code for _ in range(times)]


def test_tokens_a_minute_count_what_was_used_and_not_the_worst_case(api, doors):
    limit(api, models=["fast"], tokens_per_minute=300)

    assert statuses_of(doors, 4, max_tokens=5000) == [200, 200, 200, 429]

    refused = doors.post("chat/completions")
    assert "300 tokens a minute" in refused.text
    assert 0 < int(refused.headers["Retry-After"]) <= 60


@pytest.mark.parametrize("size", [{"at_once": 2}, {"tokens_per_minute": 9000}])
def test_calls_in_flight_keep_others_out_until_they_end(api, doors, model, monkeypatch, size):
    monkeypatch.setattr(limits, "PLACE_SECONDS", 0.9)
    monkeypatch.setattr(windows, "SECONDS", 0.9)
    limit(api, models=["fast"], **size)
    model.will(model.hang, model.hang)

    with ThreadPoolExecutor(2) as pool:
        slow = [
            pool.submit(statuses_of, doors, 1, max_tokens=5000, stream=streams) for streams in (False, True)
        ]
        eventually(lambda: len(model.received) == 2)
        time.sleep(1)
        assert statuses_of(doors, 1) == [429]
        model.release.set()
        assert [one.result() for one in slow] == [[200], [200]]

    assert statuses_of(doors, 3) == [200] * 3


def test_a_place_is_freed_however_its_call_ends(api, doors, model):
    limit(api, models=["fast"], tools=["tool:client:*"], at_once=1)
    model.will(DROP, Answer("", 400), calls(("lookup", ORDER), ("refund", ORDER)), model.hang)
    assert statuses_of(doors, 1) == [400]
    assert doors.post("chat/completions", stream=True).text.count('"name"') == 2
    with pytest.raises(httpx.ReadTimeout):
        doors.http.post(
            "/v1/chat/completions", json={**BODIES["chat/completions"], "stream": True}, timeout=1
        )

    eventually(lambda: statuses_of(doors, 1) == [200], seconds=10)


@pytest.mark.parametrize(
    "size", [{"per_minute": 2}, {"tokens_per_minute": 200}, {"per_day": 2}, {"tokens_per_day": 200}]
)
def test_each_end_user_has_a_limit_of_their_own(workspace, api, doors, size):
    limit(api, models=["fast"], per="end_user", **size)

    found = [statuses_of(doors, 3, **who) for who in ({"user": "customer-ann"}, {"user": "customer-bob"}, {})]

    assert found == [[200, 200, 429]] * 3
    with workspace.scope():
        assert "customer-ann" not in f"{list(Spend.objects.values())} {list(windows._local)}"


@pytest.mark.parametrize("size", ["per_minute", "per_day"])
def test_a_limit_may_cover_one_key(api, size):
    batch, other = api.with_key("run", name="batch"), api.with_key("run")
    limit(api, api_key="batch", **{size: 2})

    assert [sent_of(one, 3) for one in (other, batch, api)] == [3, 2, 3]


@pytest.mark.parametrize(
    ("fields", "delayed"),
    [
        ({"tokens_per_minute": 200}, 2),
        ({"per_minute": 1, "per": "end_user"}, 2),
        ({"per_minute": 1, "api_key": "none"}, 0),
        ({"at_once": 1}, 0),
    ],
)
def test_a_backtest_counts_the_same_things(api, doors, fields, delayed):
    for user in "abab":
        doors.post("chat/completions", user=user)

    report = api.post("/policy/backtest", {"limits": [{"name": "pace", **fields}]})

    assert (report["checked"], len(report["calls"])) == (4, delayed)
