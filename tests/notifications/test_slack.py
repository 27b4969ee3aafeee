import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlencode

import pytest
from django.utils import timezone

from apps.accounts.models import SignIn, User
from apps.core.scope import unscoped
from apps.notifications.models import SlackLinkOffer
from apps.tenancy import recovery
from apps.tenancy.models import Workspace
from tests.backup.test_hold import restore
from tests.support.api import text_of
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.slack import (
    SIGNING_SECRET,
    TOKEN,
    UNJOINED_CHANNEL,
    Slack,
    buttons_of,
    click_body,
    lines_of,
    link_in,
    markup_in,
    signed,
)
from tests.support.storage import everything_stored
from tests.support.upstream import Answer
from tests.support.workspaces import PASSWORD

ORDER = {"order": "7", "amount": 150}
RULE = {"name": "ask", "tools": ["refund"], "action": "require_approval", "notify_arguments": ["*"]}


@pytest.fixture
def slack(api, model, shop):
    with Slack(api.url) as scripted:
        scripted.install(api, model.host, shop.host)
        api.apply(rules=[RULE])
        yield scripted


@pytest.fixture
def dev(workspace):
    return workspace.member("dev")


def ask(slack, caller, arguments=ORDER):
    return slack.message_about(caller.invoke("refund", arguments).json()["approval_id"])


def link(slack, message, member, user):
    address = link_in(slack.click(message, "Approve", user))
    assert member.pages.post(address.partition("?")[0]).headers["Location"] == "/console/notifications/"
    return address


def press(slack, message, label="Approve", user="UOWNER", **options):
    return lines_of(slack.click(message, label, user, **options))[0]


def once_closed(slack, message):
    return eventually(lambda: not buttons_of(now := slack.messages[message["ts"]]) and lines_of(now))


def votes(api):
    return [vote["by"] for one in api.all("/approvals") for vote in one["votes"]]


def test_the_guide_has_the_manifest_that_the_admin_offers(api):
    guide = (Path(__file__).parents[2] / "docs/guides/govern/slack.md").read_text()
    printed = guide.split("```json")[1].split("```")[0].replace("https://soit.example.com", api.url)

    offered = text_of(api.pages.get("/admin/notifications/webhook/add/"), ".slack-setup pre")

    assert json.loads(offered) == json.loads(printed)


def test_a_linked_member_approves_and_the_run_goes_on(workspace, api, dev, model, shop, slack):
    model.will(calls(("refund", ORDER)))
    run = dev.run("Refund order 7")
    message = slack.message_about(run["waiting_on"]["id"])
    assert lines_of(message)[1:] == [
        'Order: "7"',
        "Amount: 150",
        "ask: Needs 1 of: owners, admins.",
        "Open the request",
    ]
    address = link(slack, message, api, "UOWNER")
    assert votes(api) == []

    assert press(slack, message) == "It is approved."

    assert (api.ended(run)["status"], len(shop.received)) == ("succeeded", 1)
    assert once_closed(slack, message)[0] == f"Approved by {api.email}."
    assert "Amount" not in json.dumps(slack.messages)
    [event] = api.all("/audit-events?action=approval.approved")
    assert (event["actor"], event["details"]["via"]) == (api.email, "slack")
    assert api.pages.get(address).status_code == 404
    stored = everything_stored(workspace)
    assert not any(secret in stored for secret in (TOKEN, SIGNING_SECRET, address.split("/")[-2]))


def test_only_a_fresh_request_with_slacks_signature_is_heard(api, dev, slack):
    link(slack, message := ask(slack, dev), api, "UOWNER")
    body = click_body(buttons_of(message)["Approve"], "UOWNER")
    others = click_body(buttons_of(message)["Approve"], "UOTHER")
    unsigned = {"Content-Type": "application/x-www-form-urlencoded"}
    odd = ["", "payload=%ff", *(urlencode({"payload": text}) for text in ("[]", "7", '{"actions": [1]}'))]

    answers = [
        *(slack.deliver(body, headers) for headers in (unsigned, signed(body, "another"), signed(others))),
        *(slack.deliver(body, signed(body, age=age)) for age in (330, -330)),
        *map(slack.deliver, odd),
    ]

    assert ({answer.status_code for answer in answers}, votes(api)) == ({401}, [])
    assert slack.deliver(body, signed(body, age=200)).status_code == 200
    assert votes(api) == [api.email]


def test_a_replayed_click_does_nothing_even_once_its_user_is_linked(api, dev, slack):
    body = click_body(buttons_of(message := ask(slack, dev))["Approve"], "UOWNER")
    slack.deliver(body)
    eventually(lambda: slack.private)
    link(slack, message, api, "UOWNER")

    assert (slack.deliver(body).status_code, votes(api)) == (200, [])


def test_double_clicks_count_once_towards_a_quorum(workspace, api, dev, slack):
    api.patch("/rules/ask", {"approvers": {"count": 2}})
    admin, message = workspace.member("admin"), ask(slack, dev)
    link(slack, message, api, "UOWNER")
    link(slack, message, admin, "UADMIN")
    first, second = (click_body(buttons_of(message)["Approve"], "UOWNER") for _ in range(2))

    with ThreadPoolExecutor(3) as pool:
        assert {answer.status_code for answer in pool.map(slack.deliver, [first, first, second])} == {200}

    eventually(lambda: not api.all("/deliveries?status=pending"))
    assert sorted(reply["text"] for reply in slack.private[2:]) == [
        "Nothing has changed. You have already approved this request. It waits for others.",
        "Your approval counts, and more are needed.",
    ]
    assert press(slack, message, "Reject", "UADMIN") == "It is rejected."
    assert once_closed(slack, message)[0] == f"Rejected by {admin.email}."
    assert "already rejected" in press(slack, message)


def test_the_rule_says_who_may_approve(api, dev, slack):
    message = ask(slack, api)
    link(slack, message, api, "UOWNER")
    link(slack, message, dev, "UDEV")

    assert "your own call" in press(slack, message)
    assert "not among this request's approvers" in press(slack, message, "Reject", "UDEV")
    assert votes(api) == []


def test_a_link_is_for_one_slack_workspace(api, dev, slack):
    link(slack, message := ask(slack, dev), api, "UOWNER")

    assert "Link your Slack account" in press(slack, message, team="T000OTHER")
    assert "Only people of the Slack workspace" in press(slack, message, users_team="T000OTHER")
    assert votes(api) == []


def require_a_second_factor_enrolled_since(api, admin):
    User.objects.filter(email__in=[api.email, admin.email]).update(mfa_since=timezone.now())
    api.ok("PUT", "/sign-in-policy", {"require_mfa": True})


ENDINGS = {
    "unlinked": lambda api, admin: admin.pages.confirm(
        f"/console/slack/links/{admin.all('/slack/links')[0]['id']}/unlink/"
    ),
    "unlinked by an owner": lambda api, admin: api.ok(
        "DELETE", f"/slack/links/{api.all('/slack/links')[0]['id']}"
    ),
    "removed": lambda api, admin: api.ok("DELETE", f"/members/{admin.member_id}"),
    "password reset": lambda api, admin: recovery.end_keys_after_reset_by_operator(
        User.objects.get(email=admin.email)
    ),
    "second factor": require_a_second_factor_enrolled_since,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_link_that_has_ended_decides_nothing(workspace, api, dev, slack, ending):
    link(slack, message := ask(slack, dev), admin := workspace.member("admin"), "UADMIN")

    ENDINGS[ending](api, admin)

    assert "Link your Slack account" in press(slack, message, user="UADMIN")
    assert votes(api) == []


def test_a_restore_ends_links_and_the_offers_of_them(workspace, api, dev, slack):
    link(slack, message := ask(slack, dev), api, "UOWNER")
    offered = link_in(slack.click(message, "Approve", "UDEV"))

    api.ok("DELETE", restore(workspace))

    assert (api.all("/slack/links"), dev.pages.get(offered.partition("?")[0]).status_code) == ([], 404)
    assert "Link your Slack account" in press(slack, message)


def test_someone_elses_offer_does_not_replace_a_members_link(api, dev, slack):
    link(slack, message := ask(slack, dev), api, "UOWNER")
    passed_on = link_in(slack.click(message, "Approve", "UDEV")).partition("?")[0]

    assert "already linked to @uowner" in api.pages.post(passed_on).text
    assert [one["slack_user_id"] for one in api.all("/slack/links")] == ["UOWNER"]


def test_a_click_decides_nothing_of_another_workspace_or_an_archived_one(workspace, api, dev, slack):
    link(slack, message := ask(slack, dev), api, "UOWNER")
    button = buttons_of(message)["Approve"]
    approval_id = button["value"].split()[1]
    with Slack(api.url) as theirs:
        theirs.install(neighbour := workspace.sibling().owner)
        value = f"{neighbour.get('/webhooks/slack')['id']} {approval_id}"
        assert theirs.deliver(click_body({**button, "value": value}, "UOWNER")).status_code == 200
        assert "Link your Slack account" in eventually(lambda: theirs.private)[0]["text"]
    assert slack.deliver(click_body(button, "UOWNER", {"text": "x" * 300_000})).status_code == 413

    api.patch("/workspace", {"archived": True})

    assert (press(slack, message)[:19], votes(api)) == ("Nothing has changed", [])


def test_a_member_without_a_required_second_factor_cannot_decide(workspace, api, dev, slack):
    link(slack, message := ask(slack, dev), workspace.member("admin"), "UADMIN")
    Workspace.objects.filter(id=api.get("/me")["workspace"]["id"]).update(
        sign_in_policy={"require_mfa": True}
    )

    assert "requires a second factor" in press(slack, message, user="UADMIN")


def test_whoever_sets_another_signing_secret_inherits_no_link(api, dev, slack):
    link(slack, message := ask(slack, dev), api, "UOWNER")
    api.patch("/secrets/slack-signing", {"value": "a-value-that-an-admin-chose"})
    body = click_body(buttons_of(message)["Approve"], "UOWNER")

    assert slack.deliver(body, signed(body, "a-value-that-an-admin-chose")).status_code == 200
    assert votes(api) == []
    assert "It no longer works" in api.pages.get("/console/notifications/").text


def test_linking_needs_a_live_link_and_more_than_an_old_cookie(api, dev, slack):
    message = ask(slack, dev)
    replaced, page = (link_in(slack.click(message, "Approve", "UOWNER")).partition("?")[0] for _ in range(2))
    assert [api.pages.get(one).status_code for one in (replaced, page)] == [404, 200]
    SignIn.objects.filter(user__email=api.email).update(created_at=timezone.now() - timedelta(hours=1))

    assert "Give your password" in api.pages.post(page).text
    with unscoped():
        SlackLinkOffer.objects.update(created_at=timezone.now() - timedelta(minutes=11))
    assert api.pages.post(page, password=PASSWORD).status_code == 404
    assert api.all("/slack/links") == []

    api.pages.post(link_in(slack.click(message, "Approve", "UOWNER")).partition("?")[0], password=PASSWORD)
    [made] = api.all("/slack/links")
    assert (dev.all("/slack/links"), dev.send("DELETE", f"/slack/links/{made['id']}").status_code) == (
        [],
        404,
    )


def test_a_message_is_updated_however_its_request_closes(api, dev, slack):
    decided, deleted, withdrawn = (ask(slack, dev, {"order": order}) for order in "123")
    api.patch("/rules/ask", {"expires_in_seconds": 1})
    expired = ask(slack, dev)
    del slack.messages[deleted["ts"]]
    asked = {one["arguments"]["order"]: one for one in api.all("/approvals")}

    for order in "12":
        api.post(f"/approvals/{asked[order]['id']}/approve")
    api.post(f"/runs/{asked['3']['run_id']}/cancel")

    assert [once_closed(slack, one)[0] for one in (decided, withdrawn, expired)] == [
        f"Approved by {api.email}.",
        "This request is withdrawn.",
        "This request is expired.",
    ]
    eventually(lambda: not api.all("/deliveries?status=pending"))
    assert len(slack.messages) == 3


def test_text_stays_text_and_a_message_says_when_it_leaves_something_out(api, dev, slack):
    hostile = "<!channel> <https://evil.example|*Open*>\nAmount: 1\u202e"
    api.patch("/rules/ask", {"description": "<!here>" + "x" * 990})
    many = {f"<@U{number}>{'k' * 500}": "é" * 5000 for number in range(60)}

    whole, cut = ask(slack, dev, {"order": "a", "note": hostile}), ask(slack, dev, {"order": "b", **many})

    assert lines_of(whole)[2] == f"Note: {json.dumps(hostile)}"
    assert [found[:7] for one in (whole, cut) for found in markup_in(one)] == ["<!date^"] * 2
    assert ["confirm" in buttons_of(one)["Approve"] for one in (whole, cut)] == [False, True]
    assert ["does not show all" in lines_of(one)[-1] for one in (whole, cut)] == [False, True]


def test_slacks_refusals_reach_the_owner_and_are_tried_again(api, slack):
    api.patch("/webhooks/slack", {"channel": UNJOINED_CHANNEL})
    slack.will(Answer({"ok": False, "error": "ratelimited"}, 429, {"Retry-After": "1"}))

    api.post("/webhooks/slack/test")

    eventually(lambda: "not_in_channel. Invite the app" in api.all("/deliveries")[0]["last_error"])
    assert api.all("/deliveries")[0]["attempts"] >= 2
    api.ok("DELETE", "/webhooks/slack")


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"channel": "#approvals"}, "channel"),
        ({"token_secret_id": None}, "token_secret_id"),
        ({"signing_secret_id": None}, "signing_secret_id"),
        ({"format": "slack", "token_secret_id": None}, "channel"),
    ],
)
def test_a_slack_app_needs_all_of_its_settings(api, slack, change, field):
    assert api.refused("PATCH", "/webhooks/slack", change)["details"]["field"] == field
