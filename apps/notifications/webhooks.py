"""Defines webhooks and sends them, signed according to the Standard Webhooks specification."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx
from django.db import transaction
from django.db.models.functions import Now
from rest_framework import serializers

from apps.core.drf.serializers import Distinct
from apps.core.errors import SoitError
from apps.core.ids import new_id
from apps.core.loop import in_database
from apps.egress.client import Progress, open_client
from apps.egress.policy import EgressPolicy, load_policy
from apps.notifications import endpoints
from apps.notifications.messages import CHECKPOINT, TEST, TOPIC_OF, Message, message_for, should_notify
from apps.notifications.models import NEWS, Topic, Webhook
from apps.outbox.consumers import DeliveryFailed, Event
from apps.outbox.models import Delivery
from apps.secrets.models import Secret
from apps.secrets.references import SecretName
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Section
from apps.tenancy.roles import Action


class WebhookSerializer(endpoints.EndpointSerializer):
    format = serializers.ChoiceField(Webhook.Format.values, default=Webhook.Format.JSON.value)
    topics = Distinct(child=serializers.ChoiceField(Topic.values), default=lambda: list(NEWS))
    signing_secret_id = SecretName(default=None, allow_null=True, help_text="Needed for the json format.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs["format"] == Webhook.Format.JSON and not attrs["signing_secret_id"]:
            message = "Name a secret to sign with, so that the receiver can tell that it came from here."
            raise serializers.ValidationError({"signing_secret_id": message})
        return attrs


WEBHOOKS = Section("webhooks", Webhook, WebhookSerializer, Action.GOVERN)


def subscribers(event_type: str, data: dict[str, Any]) -> list[str]:
    webhooks = Webhook.objects.all() if should_notify(event_type, data) else []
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
    message: Message
    egress: EgressPolicy
    secrets: Mapping[str, Secret]


async def send(event: Event) -> None:
    if (post := await in_database(_prepare, event)) is None:
        return
    body = _body(post, event)
    try:
        request = await endpoints.request_to(
            post.webhook, body, message_id=event.id, egress=post.egress, secrets=post.secrets
        )
        route, headers = request.route, {"Content-Type": "application/json", **request.signature}
        async with (
            open_client(route, Progress(), fresh=True) as client,
            client.stream("POST", request.url, content=body, headers=headers) as response,
        ):
            if not response.is_success:
                raise DeliveryFailed(f"{route.destination} answered {response.status_code}.")
    except SoitError as error:
        raise DeliveryFailed(error.message) from None
    except httpx.HTTPError as error:
        raise DeliveryFailed(f"{route.destination} did not answer: {type(error).__name__}.") from None


def _prepare(event: Event) -> _Post | None:
    if (webhook := Webhook.objects.filter(id=event.addressee).first()) is None:
        return None
    return _Post(webhook, message_for(event), load_policy(webhook.workspace), endpoints.secrets_of(webhook))


def _body(post: _Post, event: Event) -> bytes:
    message = post.message
    if post.webhook.format == Webhook.Format.SLACK:
        # Slack would read <…> as a link or a mention.
        text = (
            f"[{message.workspace}] {message.text}".replace("&", "&amp;")
            .replace("<", "&lt;")
            .replace(">", "&gt;")
        )
        kept = f"\n```\n{event.data['checkpoint']}```" if event.type == CHECKPOINT else ""
        return json.dumps({"text": f"{text}. <{message.url}|Open>{kept}"}).encode()
    data = {**event.data, "workspace_id": event.workspace_id, "summary": message.text, "url": message.url}
    timestamp = event.created_at.isoformat().replace("+00:00", "Z")
    return json.dumps({"type": event.type, "timestamp": timestamp, "data": data}).encode()
