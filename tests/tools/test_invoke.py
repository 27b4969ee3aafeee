import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

from apps.core.limits import MAX_REPLY_BYTES
from tests.support.furniture import SHOP_TOKEN
from tests.support.upstream import Answer

ORDER = {"order": "7"}


def test_a_call_is_a_run_with_a_result_and_a_cost(api, shop):
    shop.will(Answer({"refund": "r1"}))

    reply = api.invoke("refund", ORDER).json()

    assert reply == {
        "run_id": reply["run_id"],
        "status": "succeeded",
        "result": {"refund": "r1"},
        "error": None,
        "idempotent_replay": False,
    }
    assert shop.received[0].headers["Authorization"] == f"Bearer {SHOP_TOKEN}"
    run = api.record(reply)["run"]
    assert (run["mode"], run["status"], run["cost"], run["input"]) == ("tool", "succeeded", "0.002", ORDER)


def test_an_api_key_goes_in_its_header(api, shop):
    api.patch(
        "/tools/refund", {"auth": {"type": "api_key", "header": "X-Shop-Key", "secret_id": "shop-token"}}
    )

    api.invoke("refund", ORDER)

    assert (shop.received[0].headers["X-Shop-Key"], shop.received[0].headers["Authorization"]) == (
        SHOP_TOKEN,
        None,
    )


def test_path_arguments_are_encoded_and_the_rest_are_the_query(api, shop):
    api.invoke("lookup", {"order": "a/b?c#d é{x}", "tags": ["x", "y&z"], "full": True, "skip": None})

    assert shop.received[0].path == "/orders/a%2Fb%3Fc%23d%20%C3%A9%7Bx%7D?tags=x&tags=y%26z&full=true"


@pytest.mark.parametrize("order", ["", ".", "..", "../admin", "a\\..\\b", 7, None])
def test_an_argument_that_does_not_fit_is_refused_by_name(api, shop, order):
    error = api.refused("POST", "/tools/refund/invoke", {"arguments": {"order": order}})

    assert (error["status"], error["details"]["field"]) == (400, "arguments.order")
    assert shop.received == []


def test_an_argument_cannot_override_a_fixed_query_parameter(api, shop):
    api.patch("/tools/lookup", {"http": {"method": "GET", "url": f"{shop.url}/orders?account=ours"}})

    assert api.invoke("lookup", {**ORDER, "account": "theirs"}).status_code == 400
    api.invoke("lookup", ORDER)
    assert [sent.path for sent in shop.received] == ["/orders?account=ours&order=7"]


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (Answer("plain text"), "plain text"),
        (Answer(status=204), ""),
        (Answer("café".encode("latin-1"), headers={"Content-Type": "text/plain; charset=latin-1"}), "café"),
        (Answer(b'\xef\xbb\xbf{"a": 1}'), {"a": 1}),
        (Answer(gzip.compress(b"[1]"), headers={"Content-Encoding": "gzip"}), [1]),
        (Answer('{"a": NaN}'), '{"a": NaN}'),
        (Answer("[" * 5000), "[" * 5000),
    ],
)
def test_the_result_is_the_parsed_json_or_the_text(api, shop, answer, result):
    shop.will(answer)

    assert api.invoke("lookup", ORDER).json()["result"] == result


@pytest.mark.parametrize("compressed", [False, True])
def test_a_reply_past_the_limit_fails_the_call_once(api, shop, compressed):
    body = b"x" * (MAX_REPLY_BYTES + 1)
    shop.will(
        Answer(gzip.compress(body), headers={"Content-Encoding": "gzip"}) if compressed else Answer(body)
    )

    assert api.invoke("lookup", ORDER).json()["error"]["code"] == "TOO_LARGE"
    assert len(shop.received) == 1


@pytest.mark.parametrize(
    "answer", [Answer({"refund": "r1"}), Answer({"why": "no"}, 422)], ids=["success", "failure"]
)
def test_a_repeated_key_returns_the_recorded_outcome(api, shop, answer):
    shop.will(answer)

    first, second = (api.invoke("refund", ORDER, key="k1").json() for _ in range(2))

    assert second == {**first, "idempotent_replay": True}
    assert [sent.headers["Idempotency-Key"] for sent in shop.received] == ["k1"]


def test_a_key_with_other_arguments_is_a_mismatch(api, shop):
    api.invoke("refund", {"order": "7", "amount": 1}, key="k")

    assert api.invoke("refund", {"amount": 1, "order": "7"}, key="k").json()["idempotent_replay"] is True
    assert api.invoke("refund", {"order": "8"}, key="k").json()["code"] == "IDEMPOTENCY_MISMATCH"
    assert len(shop.received) == 1


def test_one_key_sent_many_times_at_once_is_one_call(api, shop):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: api.invoke("refund", ORDER, key="k").json(), range(8)))

    assert len(shop.received) == 1
    assert sorted(reply["idempotent_replay"] for reply in replies) == [False] + [True] * 7


def test_a_key_is_its_principals_own(workspace, api, shop):
    api.invoke("refund", ORDER, key="k")

    dev = workspace.member("dev")

    assert [dev.invoke("refund", ORDER, key="k").json()["idempotent_replay"] for _ in range(2)] == [
        False,
        True,
    ]
    first, second = (sent.headers["Idempotency-Key"] for sent in shop.received)
    assert first == "k" != second
    dev.invoke("refund", ORDER, key=second)
    assert shop.received[2].headers["Idempotency-Key"] not in (first, second)


def test_a_refusal_does_not_use_up_the_key(api, shop):
    api.ok("PUT", "/egress", {})
    assert api.invoke("refund", ORDER, key="k").json()["code"] == "EGRESS_DENIED"

    api.ok("PUT", "/egress", {"allow_private": [shop.host]})

    assert api.invoke("refund", ORDER, key="k").json()["status"] == "succeeded"


def test_a_role_that_may_not_call_is_refused_on_the_record(workspace, api, shop):
    assert workspace.member("viewer").invoke("refund", ORDER).json()["code"] == "FORBIDDEN"

    assert shop.received == []
    assert api.all("/audit-events?outcome=denied")[0]["details"]["gate"] == "identity"
