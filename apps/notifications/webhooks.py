"""Defines webhooks and sends them: as signed JSON, to Slack's incoming webhook, or as a Slack app."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import httpx
from django.db import transaction
from django.db.models.functions import Now
from rest_framework import serializers

from apps.core.drf.serializers import Distinct
from apps.core.errors import SoitError
from apps.core.ids import new_id
from apps.core.loop import in_database
from apps.egress import replies
from apps.egress.client import Progress, open_client
from apps.egress.policy import EgressPolicy, load_policy
from apps.notifications import endpoints
from apps.notifications.messages import DECIDED, TEST, TOPIC_OF, message_for, should_notify
from apps.notifications.models import NEWS, Topic, Webhook
from apps.notifications.slack import blocks, posts
from apps.outbox.consumers import DeliveryFailed, Event
from apps.outbox.models import Delivery
from apps.secrets.models import Secret
from apps.secrets.references import SecretName
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Section
from apps.tenancy.roles import Action

_OF_A_SLACK_APP = {
    "signing_secret_id": "Name the secret with the app's signing secret, to check clicks with.",
    "token_secret_id": "Name the secret with the app's bot token.",
    "channel": "Give the ID of the channel to post in.",
}
_MOST_ANSWER_BYTES = 1024 * 1024


class WebhookSerializer(endpoints.EndpointSerializer):
    format = serializers.ChoiceField(Webhook.Format.values, default=Webhook.Format.JSON.value)
    topics = Distinct(child=serializers.ChoiceField(Topic.values), default=lambda: list(NEWS))
    signing_secret_id = SecretName(
        default=None, allow_null=True, help_text="Needed for json. For slack_app, the app's signing secret."
    )
    token_secret_id = SecretName(default=None, allow_null=True, help_text="For slack_app: its bot token.")
    channel = serializers.RegexField(
        r"^[A-Z][A-Z0-9]{5,30}\Z",
        default=None,
        allow_null=True,
        help_text="For slack_app: the ID of the channel to post in.",
        error_messages={"invalid": "Give the channel's ID, such as C0123456789, from its details in Slack."},
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs["format"] == Webhook.Format.JSON and not attrs["signing_secret_id"]:
            message = "Name a secret to sign with, so that the receiver can tell that it came from here."
            raise serializers.ValidationError({"signing_secret_id": message})
        if attrs["format"] == Webhook.Format.SLACK_APP:
            problems = {name: message for name, message in _OF_A_SLACK_APP.items() if not attrs[name]}
            if attrs["path_secret_id"]:
                problems["path_secret_id"] = "A Slack app has no secret path. Leave this out."
        else:
            unused = [name for name in ("token_secret_id", "channel") if attrs[name]]
            problems = dict.fromkeys(unused, "Only a Slack app has this. Leave it out, or change the format.")
        if problems:
            raise serializers.ValidationError(problems)
        return attrs


WEBHOOKS = Section("webhooks", Webhook, WebhookSerializer, Action.GOVERN)


def subscribers(event_type: str, data: dict[str, Any]) -> list[str]:
    webhooks = list(Webhook.objects.all()) if should_notify(event_type, data) else []
    if event_type == DECIDED:
        # A Slack app updates the request's own message instead.
        webhooks = [webhook for webhook in webhooks if webhook.format != Webhook.Format.SLACK_APP]
    return [webhook.id for webhook in webhooks if TOPIC_OF[event_type] in webhook.topics]


@transaction.atomic
def send_test(actor: Actor, webhook: Webhook) -> Delivery:
    actor.require(Action.GOVERN)
    event = {"event_id": new_id("msg"), "type": TEST, "data": {"webhook": webhook.name}}
    delivery = Delivery.objects.create(consumer="webhooks", addressee=webhook.id, due_at=Now(), **event)
    return Delivery.objects.get(id=delivery.id)


@dataclass(frozen=True)
class _Post:
    webhook: Webhook
    body: dict[str, Any]
    egress: EgressPolicy
    secrets: Mapping[str, Secret]
    as_slack_app: posts.Post | None


async def send(event: Event) -> None:
    try:
        if (post := await in_database(_prepare, event)) is not None:
            await _send(post, event.id)
    except SoitError as error:
        raise DeliveryFailed(error.message) from None


async def _send(post: _Post, event_id: str) -> None:
    body, webhook = json.dumps(post.body).encode(), post.webhook
    request = await endpoints.request_to(
        webhook, body, message_id=event_id, egress=post.egress, secrets=post.secrets
    )
    route, url, headers = (
        request.route,
        request.url,
        {"Content-Type": "application/json", **request.signature},
    )
    if post.as_slack_app:
        url = f"{url.rstrip('/')}/{post.as_slack_app.method}"
        token = request.secret_values[webhook.token_secret_id or ""].strip()
        headers = {"Content-Type": "application/json; charset=utf-8", "Authorization": f"Bearer {token}"}
    try:
        async with (
            open_client(route, Progress(), fresh=True) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            if not response.is_success:
                raise DeliveryFailed(f"{route.destination} answered {response.status_code}.")
            if post.as_slack_app:
                answer = await replies.parsed(response, _MOST_ANSWER_BYTES)
                await in_database(posts.record_answer, webhook, post.as_slack_app, answer)
    except httpx.HTTPError as error:
        raise DeliveryFailed(f"{route.destination} did not answer: {type(error).__name__}.") from None


def _prepare(event: Event) -> _Post | None:
    if (webhook := Webhook.objects.filter(id=event.addressee).first()) is None:
        return None
    as_slack_app = None
    if webhook.format == Webhook.Format.SLACK_APP:
        if (as_slack_app := posts.post_for(webhook, event)) is None:
            return None
        body = as_slack_app.body
    elif event.type in (posts.REPLY, posts.UPDATE):
        # It has stopped being a Slack app since this was queued.
        return None
    elif webhook.format == Webhook.Format.SLACK:
        body = blocks.news(message_for(event), event.data.get("checkpoint", ""))
    else:
        body = _as_json(event)
    return _Post(webhook, body, load_policy(webhook.workspace), endpoints.secrets_of(webhook), as_slack_app)


def _as_json(event: Event) -> dict[str, Any]:
    message = message_for(event)
    data = {**event.data, "workspace_id": event.workspace_id, "summary": message.text, "url": message.url}
    if (shown := message.arguments).values:
        data |= {"arguments": list(map(asdict, shown.values)), "arguments_complete": shown.is_complete}
    timestamp = event.created_at.isoformat().replace("+00:00", "Z")
    return {"type": event.type, "timestamp": timestamp, "data": data}
