"""Acts on a click of Approve or Reject.

Slack wants an answer within three seconds, so nothing here calls it. The reply goes through the outbox.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs

from django.db import transaction
from django.db.models.functions import Now

from apps.approvals import services as approvals
from apps.core.data.documents import read_json
from apps.core.data.text import clip, with_escapes
from apps.core.errors import Code, SoitError
from apps.core.ids import is_id
from apps.core.scope import in_workspace, unscoped
from apps.notifications.models import Webhook
from apps.notifications.slack import app, blocks, links
from apps.notifications.slack.posts import REPLY
from apps.outbox.models import Delivery

#: A click comes with a copy of its whole message.
MAX_BODY_BYTES = 256 * 1024


@dataclass(frozen=True)
class Click:
    webhook_id: str
    approval_id: str
    approves: bool
    channel: str
    #: The fields of `SlackUser`, but for `app`.
    user: dict[str, str]
    #: They are in a shared channel, and belong to another Slack workspace than the app.
    is_from_outside: bool


def receive(headers: Mapping[str, str], body: bytes) -> None:
    # Until the signature is checked, the click only says whose secret to check it with.
    click = _read(body)
    with unscoped():
        apps = Webhook.objects.filter(format=Webhook.Format.SLACK_APP)
        webhook = apps.filter(id=click.webhook_id).first()
    if webhook is None:
        raise _refusal()
    with in_workspace(webhook.workspace_id):
        if not app.is_signed(secret := app.signing_secret_of(webhook), headers, body):
            raise _refusal()
        event_id = "msg_" + hashlib.sha256(body).hexdigest()[:32]
        _act_once(click, event_id, {**click.user, "app": app.fingerprint(secret)})


@transaction.atomic
def _act_once(click: Click, event_id: str, user: dict[str, str]) -> None:
    """The reply's row is named for the request, so a replayed request finds it and does nothing."""
    reply, is_new = Delivery.objects.get_or_create(
        event_id=event_id,
        consumer="webhooks",
        addressee=click.webhook_id,
        defaults={"type": REPLY, "data": {}, "due_at": Now()},
    )
    if is_new:
        data = {"channel": click.channel, "user": user, "text": _decide(click, user)}
        Delivery.objects.filter(id=reply.id).update(data=data)


def _decide(click: Click, user: dict[str, str]) -> str | None:
    """Returns what to tell the person, or None if they must link their account first."""
    if click.is_from_outside:
        return "Only people of the Slack workspace that installed this app can decide here."
    try:
        if (actor := links.actor_for(user)) is None:
            return None
        approval = approvals.find(actor, click.approval_id)
        decided = approvals.decide(actor, approval, {}, approves=click.approves, via="slack")
    except SoitError as error:
        return f"Nothing has changed. {error.message}"
    return approvals.receipt_for(decided)


def _read(body: bytes) -> Click:
    try:
        payload = read_json(parse_qs(body.decode(), max_num_fields=10)["payload"][0])
        [action], team, user = payload["actions"], payload["team"], payload["user"]
        webhook_id, approval_id = action["value"].split(" ")
        is_ours = payload["type"] == "block_actions" and action["action_id"] in (
            blocks.APPROVE,
            blocks.REJECT,
        )
        if not (is_ours and is_id(webhook_id) and is_id(approval_id)):
            raise _refusal()
        return Click(
            webhook_id=webhook_id,
            approval_id=approval_id,
            approves=action["action_id"] == blocks.APPROVE,
            channel=_short(payload["channel"]["id"]),
            user={
                "team_id": _short(team["id"]),
                "team_name": _short(team.get("domain", "")),
                "slack_user_id": _short(user["id"]),
                "slack_user_name": _short(user.get("username", "")),
            },
            is_from_outside=user.get("team_id", team["id"]) != team["id"],
        )
    except (SoitError, ValueError, LookupError, TypeError, AttributeError):
        raise _refusal() from None


def _short(text: Any) -> str:
    return clip(with_escapes(text.strip()[:100]), 100)


def _refusal() -> SoitError:
    message = (
        "This is not a click on one of SOIT's buttons that Slack has signed in the last five minutes. "
        "An owner can check the signing secret under Admin > Webhooks."
    )
    return SoitError(Code.UNAUTHORIZED, message)
