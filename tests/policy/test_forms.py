"""The admin's policy forms, posted as a browser would."""

import pytest

from apps.policy.detectors import KINDS


@pytest.mark.parametrize(
    ("page", "fields", "route", "saved"),
    [
        (
            "policy/limit",
            {"per": "key", "per_day": 5, "tools": "tool:http:refund", "model_patterns": "f*"},
            "limits",
            {"per": "key", "per_day": 5, "tools": ["tool:http:refund"], "models": ["f*"]},
        ),
        (
            "policy/budget",
            {"amount": "2.50", "period": "day", "agent": "support", "mode": "alert", "models": "f*\nslow"},
            "budgets",
            {"amount": "2.5", "period": "day", "agent": "support", "group": None, "models": ["f*", "slow"]},
        ),
        (
            "notifications/webhook",
            {"url": "https://hooks.example.com/", "format": "slack", "topics": ["budgets"]},
            "webhooks",
            {"format": "slack", "topics": ["budgets"], "signing_secret_id": None},
        ),
        ("tenancy/group", {"description": "Pays."}, "groups", {"description": "Pays.", "members": []}),
    ],
)
def test_a_form_saves_what_the_api_then_shows(api, page, fields, route, saved):
    assert api.pages.post(f"/admin/{page}/add/", name="new", **fields).status_code == 302

    shown = api.get(f"/{route}/new")
    assert {name: shown[name] for name in saved} == saved


def test_the_safety_form_takes_effect(api, shop):
    actions = {f"{side}_{kind}": "observe" for side in ("outbound", "inbound") for kind in KINDS}

    api.pages.post("/admin/policy/safety/", **actions | {"outbound_email": "block"}, action="block")

    assert api.invoke("refund", {"order": "jane@example.org"}).json()["code"] == "CONTENT_BLOCKED"
    assert shop.received == []


def test_a_revision_is_restored_from_its_page(api):
    api.post("/rules", {"name": "no", "action": "deny"})

    api.pages.confirm("/admin/policy/revision/2/change/")

    assert api.all("/rules") == []


def test_a_request_is_approved_in_the_chat_that_made_it(api):
    api.post("/rules", {"name": "ask", "action": "require_approval", "allow_self_approval": True})
    run = api.run()
    chat, page = (
        f"/console/chat/support/?thread={run['thread_id']}",
        f"/console/approvals/{run['waiting_on']['id']}/",
    )
    assert f'action="{page}"' in api.pages.get(chat).text

    assert api.pages.post(page, decision="approve", next=chat).headers["Location"] == chat
    assert api.settled(run)["status"] == "succeeded"
