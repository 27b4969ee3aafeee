"""What a Slack app posts for each delivery, and the updating of messages whose requests have closed."""

from dataclasses import dataclass, replace
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from apps.approvals.models import Approval
from apps.approvals.requests import requirements_of
from apps.core.scope import in_workspace, unscoped
from apps.notifications.messages import CLOSED, REQUESTED, message_for
from apps.notifications.models import SlackMessage, Webhook
from apps.notifications.slack import blocks, links
from apps.outbox import services as outbox
from apps.outbox.consumers import DeliveryFailed, Event

#: Deliveries that only a Slack app gets: the answer to a click, and the update of a request's message.
REPLY, UPDATE = "slack.reply", "slack.update"
UPDATED_AT_ONCE = 100

_PENDING = Approval.State.PENDING
_LINK_FIRST = (
    "Nothing is decided yet. Link your Slack account to your SOIT account, and then press the button again. "
    "This link works once, for ten minutes. Do not pass it on."
)
#: A message that someone has deleted, or that Slack no longer lets the app change, stays as it is.
_CANNOT_BE_UPDATED = ("message_not_found", "cant_update_message", "edit_window_closed", "is_inactive")
_REMEDIES = {
    "not_in_channel": "Invite the app to the channel.",
    "channel_not_found": "Check the channel's ID, and invite the app to the channel.",
    "invalid_auth": "Check the bot token.",
    "missing_scope": "Give the app the scope chat:write, and install it again.",
}


@dataclass(frozen=True)
class Post:
    #: Of Slack's Web API.
    method: str
    body: dict[str, Any]
    #: The pending approval whose buttons it has, if any.
    asks_about: str = ""


def post_for(webhook: Webhook, event: Event) -> Post | None:
    """None if there is nothing left to say."""
    data = event.data
    if event.type == REPLY:
        return _reply(event)
    if event.type == UPDATE:
        where = {"channel": data["channel"], "ts": data["ts"], "parse": "none"}
        return Post("chat.update", {**where, **_closed(event)})
    message = message_for(event)
    where = {"channel": webhook.channel, "unfurl_links": False, "unfurl_media": False}
    if event.type != REQUESTED:
        return Post("chat.postMessage", {**where, **blocks.news(message, data.get("checkpoint", ""))})
    approval = Approval.objects.filter(Approval.having(_PENDING), id=data["approval_id"]).first()
    if approval is None:
        return Post("chat.postMessage", {**where, **_closed(event)})
    question = blocks.Question(
        button_value=f"{webhook.id} {approval.id}",
        needs=[
            f"{need.description or need.rule + ':'} Needs {need.count} of: {need.who}."
            for need in requirements_of(approval)
        ],
        expires_at=approval.expires_at,
        is_untrusted=approval.run.untrusted,
    )
    return Post("chat.postMessage", {**where, **blocks.request(message, question)}, approval.id)


def record_answer(webhook: Webhook, post: Post, answer: Any) -> None:
    """Slack refuses with the status 200, and says why in the body."""
    if not isinstance(answer, dict):
        raise DeliveryFailed("The answer was not Slack's. The URL should be https://slack.com/api.")
    if not answer.get("ok"):
        if (error := str(answer.get("error"))[:100]) in _CANNOT_BE_UPDATED:
            return
        raise DeliveryFailed(f"Slack answered {error}. {_REMEDIES.get(error, '')}".strip())
    if post.asks_about and Webhook.objects.filter(id=webhook.id).exists():
        where = {name: str(answer.get(name, ""))[:100] for name in ("channel", "ts")}
        SlackMessage.objects.create(webhook=webhook, approval_id=post.asks_about, **where)


def update_closed() -> None:
    """Queues an update for each message whose request is decided, expired or withdrawn.

    The last two publish no event, and a decision's event could overtake the message that it would update.
    """
    is_pending = Exists(Approval.objects.filter(Approval.having(_PENDING), id=OuterRef("approval_id")))
    with unscoped():
        due = list(SlackMessage.objects.filter(~is_pending)[:UPDATED_AT_ONCE])
    for one in due:
        with in_workspace(one.workspace_id), transaction.atomic():
            if SlackMessage.objects.filter(id=one.id).delete()[0]:
                data = {"approval_id": one.approval_id, "channel": one.channel, "ts": one.ts}
                outbox.hand_to("webhooks", UPDATE, data, addressee=one.webhook_id)


def _reply(event: Event) -> Post | None:
    # Whoever clicked has long since looked away.
    if timezone.now() - event.created_at > links.OFFER_LASTS:
        return None
    user, text = event.data["user"], event.data["text"]
    # The link is made as it is sent, so that no delivery has it.
    body = blocks.reply(text) if text else blocks.reply(_LINK_FIRST, links.offer(user))
    return Post(
        "chat.postEphemeral", {"channel": event.data["channel"], "user": user["slack_user_id"], **body}
    )


def _closed(event: Event) -> dict[str, Any]:
    if (approval := Approval.objects.filter(id=event.data["approval_id"]).first()) is None:
        return blocks.reply("This request is closed, and its record has been removed.")
    run = approval.run
    facts = {
        "approval_id": approval.id,
        "target": approval.target,
        "name": run.name,
        "principal": run.principal,
    }
    return blocks.closed(message_for(replace(event, type=CLOSED, data=facts)), _outcome(approval))


def _outcome(approval: Approval) -> str:
    if approval.status in (Approval.State.EXPIRED, Approval.State.WITHDRAWN):
        return f"This request is {approval.status}."
    votes = approval.votes.filter(approves=approval.status == Approval.State.APPROVED)
    return f"{approval.status.capitalize()} by {', '.join(vote.email for vote in votes)}."
