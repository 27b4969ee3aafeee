from concurrent.futures import ThreadPoolExecutor

import pytest

from apps.policy import windows
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.upstream import Answer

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
