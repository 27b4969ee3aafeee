"""A scripted Slack: the three methods of its Web API that SOIT calls, and people who click.

It refuses what Slack's reference says that Slack refuses, and as Slack does: with the status 200.
"""

import hashlib
import hmac
import itertools
import json
import re
import time
from urllib.parse import urlencode

from apps.notifications.models import SlackLink
from apps.notifications.slack import links
from tests.support.api import http_client
from tests.support.network import eventually
from tests.support.upstream import Answer, Upstream

TOKEN, SIGNING_SECRET = "the-bot-token-of-the-tests", "the-signing-secret-of-the-tests"
TEAM, CHANNEL, UNJOINED_CHANNEL = "T0000TEAM", "C0000OURS", "C0000OTHER"

_numbers = itertools.count(1)


class Refused(Exception):
    pass


def _require(condition, error="invalid_blocks"):
    if not condition:
        raise Refused(error)


def _check_fields(value, required, optional=""):
    _require(set(required.split()) <= set(value) <= {*required.split(), *optional.split()})


def _check_text(value, most, kinds=("plain_text",)):
    _check_fields(value, "type text", "emoji" if value.get("type") == "plain_text" else "verbatim")
    _require(value["type"] in kinds and 1 <= len(value["text"]) <= most)


def _check_button(button):
    _check_fields(button, "type text", "action_id value style confirm url")
    _check_text(button["text"], 75)
    _require(button["type"] == "button" and button.get("style") in (None, "primary", "danger"))
    _require(len(button.get("action_id", "")) <= 255 and len(button.get("value", "")) <= 2000)
    if dialog := button.get("confirm"):
        _check_fields(dialog, "title text confirm deny", "style")
        for name, most in {"title": 100, "text": 300, "confirm": 30, "deny": 30}.items():
            _check_text(dialog[name], most)


def _check_rich_text(section):
    _check_fields(section, "type elements")
    _require(section["type"] == "rich_text_section")
    for one in section["elements"]:
        _require(one.get("type") in ("text", "link"))
        _check_fields(one, "type text" if one["type"] == "text" else "type url", "text style")
        _require(one.get("text") != "" and set(one.get("style", ())) <= {"bold", "italic", "strike", "code"})


def check_blocks(blocks):
    _require(len(blocks) <= 50)
    for block in blocks:
        _check_fields(block, "type elements", "block_id")
        _require(block["type"] in ("rich_text", "actions", "context") and block["elements"])
        for element in block["elements"]:
            if block["type"] == "rich_text":
                _check_rich_text(element)
            elif block["type"] == "context":
                _require(len(block["elements"]) <= 10)
                _check_text(element, 3000, ("plain_text", "mrkdwn"))
            else:
                _require(
                    len({one.get("action_id") for one in block["elements"]}) == len(block["elements"]) <= 25
                )
                _check_button(element)


def elements_in(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from elements_in(item)


def lines_of(message):
    sections = (one for one in elements_in(message["blocks"]) if one.get("type") == "rich_text_section")
    return ["".join(part["text"] for part in one["elements"]) for one in sections]


def buttons_of(message):
    return {one["text"]["text"]: one for one in elements_in(message["blocks"]) if one.get("type") == "button"}


def link_in(message):
    return next(one["url"] for one in elements_in(message["blocks"]) if one.get("type") == "link")


def markup_in(message):
    """The mentions and links that Slack would find in the parts of a message that it parses."""
    parsed = [one["text"] for one in elements_in(message.get("blocks", [])) if one.get("type") == "mrkdwn"]
    return re.findall("<[^>]*>", " ".join([message["text"], *parsed]))


def signed(body, secret=SIGNING_SECRET, age=0):
    stamp = str(int(time.time()) - age)
    digest = hmac.new(secret.encode(), f"v0:{stamp}:{body}".encode(), hashlib.sha256).hexdigest()
    return {
        "Content-Type": "application/x-www-form-urlencoded",
        "X-Slack-Request-Timestamp": stamp,
        "X-Slack-Signature": f"v0={digest}",
    }


def click_body(button, user, message=None, *, team=TEAM, users_team=None):
    """A `block_actions` payload, as a form."""
    number = next(_numbers)
    action = {name: button[name] for name in ("action_id", "value")}
    payload = {
        "type": "block_actions",
        "api_app_id": "A0000SOIT",
        "team": {"id": team, "domain": "example"},
        "user": {"id": user, "username": user.lower(), "team_id": users_team or team},
        "channel": {"id": CHANNEL, "name": "approvals"},
        "container": {"type": "message", "channel_id": CHANNEL, "message_ts": (message or {}).get("ts")},
        "message": message,
        "trigger_id": f"{number}.1",
        "actions": [{**action, "type": "button", "block_id": "b", "action_ts": f"1700000000.{number:06}"}],
    }
    return urlencode({"payload": json.dumps(payload)})


def linked_to_slack(workspace, member):
    """The id of a link to the member, and the token of an offer to someone else, for the sweeps of routes."""
    user = {"app": "gone", "team_id": TEAM, "team_name": "example", "slack_user_name": "sample"}
    with workspace.scope():
        link = SlackLink.objects.create(
            **user, slack_user_id=f"U{next(_numbers)}", member_id=member.member_id
        )
        address = links.offer({**user, "slack_user_id": f"U{next(_numbers)}"})
    return {"slack_link": link.id, "slack_offer": address.split("/")[-2]}


class Slack(Upstream):
    def __init__(self, soit_url):
        super().__init__()
        self.soit_url, self.default = soit_url, self._answer
        #: The channel's messages by `ts`, and those that only one person sees.
        self.messages, self.private = {}, []

    def install(self, api, *other_hosts):
        api.ok("PUT", "/egress", {"allow_private": [*other_hosts, self.host]})
        for name, value in {"slack-token": TOKEN, "slack-signing": SIGNING_SECRET}.items():
            api.post("/secrets", {"name": name, "value": value, "hosts": [self.host]})
        secrets = {"token_secret_id": "slack-token", "signing_secret_id": "slack-signing"}
        app = {"name": "slack", "format": "slack_app", "url": f"{self.url}/api", "channel": CHANNEL}
        api.apply(webhooks=[{**app, **secrets, "topics": ["approvals"]}])

    def message_about(self, approval_id):
        return eventually(
            lambda: next((one for one in list(self.messages.values()) if approval_id in link_in(one)), None)
        )

    def deliver(self, body, headers=None):
        with http_client(self.soit_url) as client:
            return client.post("/api/v1/slack/actions", content=body, headers=headers or signed(body))

    def click(self, message, label, user, **options):
        """Returns the private reply."""
        before = len(self.private)
        answer = self.deliver(click_body(buttons_of(message)[label], user, message, **options))
        assert answer.status_code == 200, answer.text
        [reply] = eventually(lambda: self.private[before:])
        assert reply["user"] == user
        return reply

    def _answer(self, request):
        try:
            return Answer({"ok": True, **self._call(request)})
        except Refused as error:
            return Answer({"ok": False, "error": str(error)})

    def _call(self, request):
        method = request.path.removeprefix("/api/chat.")
        _require(method in ("postMessage", "postEphemeral", "update"), "unknown_method")
        _require("Authorization" in request.headers, "not_authed")
        _require(request.headers["Authorization"] == f"Bearer {TOKEN}", "invalid_auth")
        _require(request.headers["Content-Type"].startswith("application/json"), "invalid_post_type")
        body = request.json
        _require(body.get("channel") != UNJOINED_CHANNEL, "not_in_channel")
        _require(body.get("channel") == CHANNEL, "channel_not_found")
        _require(body.get("text") or body.get("blocks"), "no_text")
        _require(len(body.get("text", "")) <= 4000, "msg_too_long")
        check_blocks(body.get("blocks", []))
        if method == "postEphemeral":
            _require(body.get("user"), "user_not_found")
            self.private.append(body)
            return {"message_ts": f"1700000000.{next(_numbers):06}"}
        ts = body.get("ts") if method == "update" else f"1700000000.{next(_numbers):06}"
        _require(method != "update" or ts in self.messages, "message_not_found")
        old, new = (
            {one["type"] for one in each.get("blocks", [])} for each in (self.messages.get(ts, {}), body)
        )
        _require(old != {"rich_text"} or "rich_text" in new or not new, "block_mismatch")
        # An update with text and no blocks removes the old ones.
        self.messages[ts] = {"blocks": [], **body, "ts": ts}
        return {"channel": CHANNEL, "ts": ts}
