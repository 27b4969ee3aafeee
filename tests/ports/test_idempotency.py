from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.upstream import Answer

ORDER = {"order": "7"}


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_the_key_is_forwarded_with_each_method_that_changes_things(api, shop, method):
    api.patch("/tools/refund", {"http": {"method": method}})

    api.invoke("refund", ORDER, key="k")

    assert (shop.received[0].method, shop.received[0].headers["Idempotency-Key"]) == (method, "k")


def test_one_key_at_one_moment_starts_one_run(api, model):
    def start(_):
        return api.post("/agents/support/runs?wait=50", {"input": "Hi"}, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(start, range(8)))

    assert sorted(run["idempotent_replay"] for run in runs) == [False, *[True] * 7]
    assert len({run["id"] for run in runs}) == len(model.received) == 1


def test_six_gets_for_six_attempts_and_one_post_that_commits_and_times_out(api, shop):
    api.patch("/tools/lookup", {"max_attempts": 6})
    api.patch("/tools/refund", {"max_attempts": 6, "timeout_seconds": 0.5})
    shop.will(*[Answer(status=503, headers={"Retry-After": "0"})] * 6, shop.hang)

    assert api.invoke("lookup", ORDER).json()["status"] == "failed"
    assert api.invoke("refund", ORDER).json()["code"] == "TOOL_CALL_IN_DOUBT"
    assert [request.method for request in shop.received] == [*["GET"] * 6, "POST"]
