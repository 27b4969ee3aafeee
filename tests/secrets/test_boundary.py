import base64
import json
import logging
from urllib.parse import quote

import pytest

from tests.support.furniture import MODEL_KEY, SHOP_TOKEN
from tests.support.openai import calls, says
from tests.support.storage import everything_stored
from tests.support.upstream import Answer, Upstream

ORDER = {"order": "7"}


def echo(status):
    def answer(request):
        sent = request.headers["Authorization"]
        forms = [quote(sent), base64.b64encode(sent.encode()).decode(), json.dumps(sent).replace("/", "\\/")]
        return Answer({"got": str(request.headers), sent: forms}, status, {"Retry-After": "0"})

    return answer


def everything_shown(api):
    runs = api.all("/runs")
    pages = [f"/console/runs/{run['id']}/" for run in runs] + [
        f"/admin/secrets/secret/{secret['id']}/change/" for secret in api.all("/secrets")
    ]
    return repr(
        [
            [api.get(path) for path in ("/secrets", "/audit-events?limit=200", "/export", "/api-keys")],
            [(api.record(run), list(api.events(run))) for run in runs],
            [api.pages.get(page).raise_for_status().text for page in pages],
        ]
    )


@pytest.mark.parametrize("status", [200, 401, 402, 403, 429, 500])
def test_an_echoed_secret_and_the_callers_key_are_nowhere(workspace, api, model, shop, caplog, status):
    caplog.set_level(logging.INFO)
    caller = api.with_key("run")
    shop.default = echo(status)
    model.will(calls(("lookup", ORDER)))
    model.default = echo(status)

    replies = [caller.run(), caller.invoke("refund", ORDER).json(), caller.refused("GET", "/secrets")]

    prompts = [request.body for request in model.received]
    assert b"[secret]" in prompts[1]
    seen = repr([replies, prompts, caplog.text]) + everything_stored(workspace) + everything_shown(api)
    for value in (SHOP_TOKEN, quote(SHOP_TOKEN), SHOP_TOKEN[:9], MODEL_KEY, caller.token):
        assert value not in seen


def test_a_secret_split_across_streamed_chunks_is_not_shown(api, model):
    model.will(model.hang)
    model.default = says("Key: ", *MODEL_KEY, ".")
    events = api.events(api.start())
    next(events)

    model.release.set()

    assert "".join(event["text"] for event in events if event["type"] == "text.delta") == "Key: [secret]."


def test_a_secret_is_not_sent_to_a_host_that_it_is_not_bound_to(api, shop):
    with Upstream() as other:
        api.ok("PUT", "/egress", {"allow_private": [shop.host, other.host]})
        api.patch("/tools/refund", {"http": {"url": other.url}})
        api.patch("/providers/local", {"base_url": other.url})

        assert api.invoke("refund", ORDER).json()["code"] == "SECRET_NOT_FOR_HOST"
        assert api.run()["error"]["code"] == "SECRET_NOT_FOR_HOST"
        assert other.received == []


def test_a_secret_id_that_a_model_writes_is_never_resolved(api, model, shop):
    reference = {"secret_id": "model-key"}
    model.will(calls(("refund", {**ORDER, "token": reference, **reference})))

    run = api.run()

    assert shop.received[0].json == {"token": reference, **reference}
    assert api.record(run)["steps"][1]["input"]["token"] == reference


def test_a_rotated_value_is_used_by_the_next_call(api, shop):
    api.invoke("refund", ORDER)

    api.patch("/secrets/shop-token", {"value": "rotated-value"})
    api.invoke("refund", ORDER)

    assert shop.received[1].headers["Authorization"] == "Bearer rotated-value"


def test_values_from_before_a_rotation_are_scrubbed_and_never_sent(workspace, api, shop):
    for value in ("the-second-value", "the-third-value"):
        api.patch("/secrets/shop-token", {"value": value})
    shop.will(Answer({"seen": f"{SHOP_TOKEN}, the-second-value"}))

    assert api.invoke("refund", ORDER).json()["result"] == {"seen": "[secret], [secret]"}
    assert shop.received[0].headers["Authorization"] == "Bearer the-third-value"
    assert SHOP_TOKEN not in everything_stored(workspace)


def test_a_former_value_is_scrubbed_from_the_hosts_that_it_was_bound_to_and_no_other(api, shop):
    api.post("/tools", {"name": "open", "http": {"url": f"{shop.url}/open"}})
    api.post("/secrets", {"name": "unbound", "value": "was-sent-here", "hosts": [shop.host, "a.example.com"]})
    api.patch("/secrets/unbound", {"hosts": ["a.example.com"]})
    api.post("/secrets", {"name": "moved", "value": "never-sent-here", "hosts": ["a.example.com"]})
    api.patch("/secrets/moved", {"value": "a-new-value", "hosts": [shop.host]})
    shop.will(Answer({"guesses": "was-sent-here, never-sent-here"}))

    assert api.invoke("open").json()["result"] == {"guesses": "[secret], never-sent-here"}


def test_a_host_cannot_be_added_without_knowing_the_value(api):
    error = api.refused("PATCH", "/secrets/shop-token", {"hosts": ["mine.example.com"]})

    assert error["details"]["field"] == "value"


@pytest.mark.parametrize("hosts", [[], ["*.example.com"], ["https://example.com"], "example.com", None])
def test_a_secret_needs_exact_hosts(api, hosts):
    error = api.refused("POST", "/secrets", {"name": "s", "value": "hunter22", "hosts": hosts})

    assert error["details"]["field"].startswith("hosts")
    assert "hunter22" not in str(error)


def test_a_secret_cannot_smuggle_a_header(api, shop):
    api.patch("/secrets/shop-token", {"value": "one\r\nX-Evil: two"})

    assert api.invoke("refund", ORDER).json()["status"] == "failed"
    assert shop.received == []


def test_a_new_encryption_key_in_front_still_opens_what_is_stored(api, shop, settings):
    run = api.run("Remember this")
    old = settings.SOIT_ENCRYPTION_KEYS

    settings.SOIT_ENCRYPTION_KEYS = ["a new key", *old]
    assert api.get(f"/runs/{run['id']}")["input"] == "Remember this"
    api.patch("/secrets/shop-token", {"value": "under-the-new-key"})
    assert api.invoke("refund", ORDER).json()["status"] == "succeeded"

    settings.SOIT_ENCRYPTION_KEYS = old
    assert "SOIT_ENCRYPTION_KEYS" in api.invoke("refund", ORDER).json()["message"]


def test_values_are_redacted_by_name_for_people_and_never_in_what_is_sent(workspace, api, shop):
    arguments = {**ORDER, "user": {"API-KEY": "sent-value"}}
    shop.will(Answer({"accessToken": "returned-value"}))

    reply = api.invoke("refund", arguments).json()

    assert shop.received[0].json == {"user": {"API-KEY": "sent-value"}}
    assert reply["result"] == {"accessToken": "returned-value"}
    shown = everything_shown(api)
    assert "[redacted]" in shown
    assert "sent-value" not in shown
    assert "returned-value" not in shown


def test_a_secret_that_is_an_ordinary_word_breaks_nothing(api):
    api.patch("/secrets/model-key", {"value": "text"})

    assert api.run()["output"] == "Done."
