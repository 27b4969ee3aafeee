import json

import pytest

from tests.support.api import fields_in
from tests.support.network import eventually
from tests.support.slack import check_blocks, lines_of, markup_in
from tests.support.upstream import Answer, Upstream

CALL = {"order": "private-7", "amount": 150, "note": "<!channel>"}
SIGNING = "a-value-to-sign-with"


@pytest.fixture
def receiver(api, shop):
    with Upstream() as upstream:
        api.ok("PUT", "/egress", {"allow_private": [shop.host, upstream.host]})
        api.post("/secrets", {"name": "signing", "value": SIGNING, "hosts": [upstream.host]})
        api.post("/webhooks", {"name": "ops", "url": upstream.url, "signing_secret_id": "signing"})
        yield upstream


def showing(*names, name="ask"):
    return {"name": name, "tools": ["refund"], "action": "require_approval", "notify_arguments": names}


def sent(receiver):
    return eventually(lambda: receiver.received)[0].json


def test_each_rule_adds_its_arguments_and_no_delivery_stores_them(workspace, api, receiver, mailbox):
    api.apply(rules=[showing("amount"), showing("order", name="other"), showing(name="silent")])

    workspace.member("dev").invoke("refund", CALL)

    data = sent(receiver)["data"]
    assert (data["arguments"], data["arguments_complete"]) == (
        [
            {"name": "order", "label": "Order", "value": "private-7"},
            {"name": "amount", "label": "Amount", "value": "150"},
        ],
        False,
    )
    [mail] = eventually(lambda: mailbox.messages)
    assert "Order: private-7\nAmount: 150\n\nThis message does not" in mail.get_content().replace("\r", "")
    assert "private-7" not in mail["Subject"]
    assert [one["details"]["via"] for one in api.all("/audit-events?action=content.read")] == ["mail"]
    assert "private-7" not in json.dumps(api.all("/deliveries"))


def test_a_tenants_rule_shows_them_too(workspace, api, receiver):
    workspace.tenant_admin().apply(rules=[showing("amount")])

    api.invoke("refund", CALL)

    assert [one["name"] for one in sent(receiver)["data"]["arguments"]] == ["amount"]


def test_a_long_title_does_not_push_out_the_arguments_name(api, receiver):
    amount = {"title": "Days until the parcel is expected, " * 5}
    api.patch(
        "/tools/refund", {"input_schema": {"type": "object", "properties": {"order": {}, "amount": amount}}}
    )
    api.apply(rules=[showing("amount")])

    api.invoke("refund", CALL)

    assert sent(receiver)["data"]["arguments"][0]["label"].endswith("(amount)")
    assert "(amount): 150" in api.pages.get("/console/approvals/").text.replace("<bdi>", "")


def test_a_misspelt_name_is_warned_of(api):
    schema = {"type": "object", "properties": {"order": {}, "amount": {}}, "additionalProperties": False}
    api.patch("/tools/refund", {"input_schema": schema})

    assert "'amont' to show. Did you mean" in str(api.apply(rules=[showing("amont")])["warnings"])


def test_secrets_and_passwords_are_never_shown(api, receiver):
    api.apply(rules=[showing("*")])

    api.invoke(
        "refund", {"order": "7", "note": f"Use {SIGNING}", SIGNING: 1, "login": {"password": "hunter22"}}
    )

    data = sent(receiver)["data"]
    assert (len(data["arguments"]), data["arguments_complete"]) == (4, False)
    assert not any(secret in json.dumps(data) for secret in (SIGNING, "hunter22"))


def test_a_late_notification_shows_nothing_of_a_request_that_has_closed(api, receiver):
    api.apply(rules=[showing("*")])
    receiver.default = Answer(status=503)
    run_id = api.invoke("refund", CALL).json()["run_id"]
    assert sent(receiver)["data"]["arguments_complete"]

    api.post(f"/runs/{run_id}/cancel")

    eventually(lambda: b"private-7" not in receiver.received[-1].body)
    api.ok("DELETE", "/webhooks/ops")


def test_a_content_free_workspace_shows_none_and_says_so(api, receiver):
    api.ok("PUT", "/retention", {"content_free": True})

    assert "will show no arguments" in json.dumps(api.apply(rules=[showing("*")])["warnings"])
    api.invoke("refund", CALL)
    assert "arguments" not in sent(receiver)["data"]


def test_an_incoming_webhook_of_slack_shows_them_as_text(api, receiver):
    api.patch("/webhooks/ops", {"format": "slack"})
    api.apply(rules=[showing("note")])

    api.invoke("refund", CALL)

    check_blocks((message := sent(receiver))["blocks"])
    assert lines_of(message)[1] == "Note: <!channel>"
    assert [found[:5] for found in markup_in(message)] == ["<http"]


def test_the_rules_form_keeps_and_changes_them(api):
    page = f"/admin/policy/rule/{api.post('/rules', showing('amount'))['id']}/change/"
    fields = fields_in(api.pages.get(page).text)
    assert "amount" in str(fields["notify_arguments"])

    api.pages.post(page, **{**fields, "notify_arguments": "amount\r\nthe order"})

    assert api.get("/rules/ask")["notify_arguments"] == ["amount", "the order"]
