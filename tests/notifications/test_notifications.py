import pytest

from apps.notifications.endpoints import signed_headers
from tests.support.network import eventually
from tests.support.storage import everything_stored
from tests.support.upstream import DROP, Answer, Upstream

ORDER = {"order": "private-7"}
SIGNING_SECRET = "whsec_" + "c2lnbmluZy1zZWNyZXQtZm9yLXRlc3Rz"


@pytest.fixture
def receiver(api, model, shop):
    with Upstream() as upstream:
        api.ok("PUT", "/egress", {"allow_private": [model.host, shop.host, upstream.host]})
        api.post("/secrets", {"name": "signing", "value": SIGNING_SECRET, "hosts": [upstream.host]})
        api.post("/webhooks", {"name": "ops", "url": f"{upstream.url}/ops", "signing_secret_id": "signing"})
        yield upstream


def cause_one_of_each(api, dev, model, shop):
    model.will(Answer(status=400))
    dev.run()
    shop.will(DROP)
    dev.invoke("refund", ORDER)
    api.apply(
        rules=[{"name": "ask", "action": "require_approval"}], budgets=[{"name": "cap", "amount": "0.004"}]
    )
    dev.invoke("lookup", ORDER)


def all_delivered(api):
    eventually(
        lambda: api.all("/audit-events?action=budget.alert") and not api.all("/deliveries?status=pending")
    )


def test_the_signature_is_that_of_the_standard_webhooks_example():
    secret, event_id = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "msg_p5jXN8AQM9LWM0D4loKWxJek"

    headers = signed_headers(secret, event_id, 1614265330, b'{"test": 2432232314}')

    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_a_webhook_is_told_of_each_kind_signed_and_without_content(workspace, api, model, shop, receiver):
    cause_one_of_each(api, workspace.member("dev"), model, shop)
    all_delivered(api)

    types = sorted(request.json["type"] for request in receiver.received)
    assert types == ["approval.requested", "budget.alert", "run.failed", "tool_call.in_doubt"]
    for request in receiver.received:
        stamp = int(request.headers["webhook-timestamp"])
        expected = signed_headers(SIGNING_SECRET, request.headers["webhook-id"], stamp, request.body)
        assert request.headers["webhook-signature"] == expected["webhook-signature"]
        assert b"private-7" not in request.body
        assert api.pages.get(request.json["data"]["url"]).status_code == 200


def test_a_slack_message_keeps_its_address_secret(workspace, api, receiver):
    api.post("/secrets", {"name": "slack", "value": "T01/B02/very-secret", "hosts": [receiver.host]})
    api.ok(
        "PUT",
        "/webhooks/ops",
        {"url": f"{receiver.url}/services", "path_secret_id": "slack", "format": "slack"},
    )
    receiver.will(Answer("no_service T01/B02/very-secret", 404))

    api.post("/webhooks/ops/test")

    eventually(lambda: api.all("/deliveries?status=delivered"))
    first, second = receiver.received
    assert (first.path, list(first.json), first.body) == (
        "/services/T01/B02/very-secret",
        ["text"],
        second.body,
    )
    assert "very-secret" not in everything_stored(workspace)


def test_a_webhook_obeys_egress_and_delays_no_other(api, model, shop, receiver):
    api.post("/webhooks", {"name": "elsewhere", "url": "https://hooks.example.com/", "format": "slack"})
    api.post("/webhooks", {"name": "deaf", "url": receiver.url, "format": "slack", "topics": ["budgets"]})
    model.will(Answer(status=400))

    api.run()

    assert "not on this workspace's allowlist" in eventually(
        lambda: "".join(one["last_error"] for one in api.all("/deliveries"))
    )
    eventually(lambda: api.all("/deliveries?status=delivered"))
    assert [request.path for request in receiver.received] == ["/ops"]
    api.ok("DELETE", "/webhooks/elsewhere")
    eventually(lambda: not api.all("/deliveries?status=pending"))


def test_a_json_webhook_must_be_signed(api):
    error = api.refused("POST", "/webhooks", {"name": "w", "url": "https://hooks.example.com/"})

    assert error["details"]["field"] == "signing_secret_id"


def test_mail_goes_to_those_whom_it_concerns(workspace, api, model, shop, mailbox):
    dev, viewer, admin = (workspace.member(role) for role in ("dev", "viewer", "admin"))
    admin.pages.post("/console/notifications/", topics=["in_doubt"])

    cause_one_of_each(api, dev, model, shop)
    api.post(f"/approvals/{api.all('/approvals')[0]['id']}/reject")
    all_delivered(api)

    assert [len(mailbox.subjects_for(one)) for one in (api, dev, viewer, admin)] == [4, 2, 0, 1]
    assert f"[{workspace.name}] {dev.email} needs approval to call tool:http:lookup" in mailbox.subjects_for(
        api
    )
    assert admin.get("/me/notifications")["muted"] == [
        "approvals",
        "budgets",
        "failed_runs",
        "hosts",
        "input",
        "schedules",
        "releases",
    ]
    assert not any("private-7" in message.as_string() for message in mailbox.messages)


def test_a_link_opens_in_its_own_workspace(api):
    other = api.post("/workspaces", {"name": "other"})
    api.pages.get(f"/console/?workspace={other['id']}")
    page = f"/console/runs/{api.run()['id']}/"

    assert api.pages.get(page).status_code == 404
    assert api.pages.get(f"{page}?workspace={api.get('/me')['workspace']['id']}").status_code == 200
