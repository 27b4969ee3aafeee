"""Defines webhooks and sends them, signed according to the Standard Webhooks specification."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

import httpx
from django.db import transaction
from django.db.models.functions import Now
from rest_framework import serializers

from apps.core.crypto import signatures
from apps.core.drf.serializers import Distinct
from apps.core.errors import SoitError
from apps.core.ids import new_id
from apps.core.loop import in_database
from apps.egress import guard
from apps.egress.client import Progress, open_client
from apps.egress.policy import EgressPolicy, load_policy
from apps.egress.urls import UrlField
from apps.notifications.messages import CHECKPOINT, TEST, TOPIC_OF, Message, message_for, should_notify
from apps.notifications.models import NEWS, Topic, Webhook
from apps.outbox.consumers import DeliveryFailed, Event
from apps.outbox.models import Delivery
from apps.secrets.models import Secret
from apps.secrets.references import SecretName
from apps.secrets.resolver import resolve_secrets
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import NamedDefinition, Section
from apps.tenancy.roles import Action


class WebhookSerializer(NamedDefinition):
    url = UrlField()
    format = serializers.ChoiceField(Webhook.Format.values, default=Webhook.Format.JSON.value)
    topics = Distinct(child=serializers.ChoiceField(Topic.values), default=lambda: list(NEWS))
    signing_secret_id = SecretName(default=None, allow_null=True, help_text="Needed for the json format.")
    path_secret_id = SecretName(
        default=None,
        allow_null=True,
        help_text="For a URL that is itself a credential: the rest of its path.",
    )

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
    webhook, body = post.webhook, _body(post, event)
    try:
        route = await guard.check_url(webhook.url, post.egress)
        to = route.destination
        values = (await resolve_secrets(post.secrets, webhook.secret_names, to.host, to.port)).values
    except SoitError as error:
        raise DeliveryFailed(error.message) from None
    by_name = {post.secrets[name].name: values[post.secrets[name].id] for name in webhook.secret_names}
    url, headers = urlsplit(webhook.url), {"Content-Type": "application/json"}
    if webhook.path_secret_id:
        url = url._replace(path=f"{url.path.rstrip('/')}/{quote(by_name[webhook.path_secret_id].strip('/'))}")
    if webhook.signing_secret_id:
        headers |= signed_headers(by_name[webhook.signing_secret_id], event.id, int(time.time()), body)
    try:
        async with (
            open_client(route, Progress(), fresh=True) as client,
            client.stream("POST", url.geturl(), content=body, headers=headers) as response,
        ):
            if not response.is_success:
                raise DeliveryFailed(f"{route.destination} answered {response.status_code}.")
    except SoitError as error:
        raise DeliveryFailed(error.message) from None
    except httpx.HTTPError as error:
        raise DeliveryFailed(f"{route.destination} did not answer: {type(error).__name__}.") from None


def signed_headers(secret: str, event_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    try:
        signature = signatures.sign(secret, event_id, str(timestamp), body)
    except ValueError:
        raise DeliveryFailed(signatures.NOT_BASE64) from None
    return dict(zip(signatures.HEADERS, (event_id, str(timestamp), signature), strict=True))


def _prepare(event: Event) -> _Post | None:
    if (webhook := Webhook.objects.filter(id=event.addressee).first()) is None:
        return None
    secrets = {secret.name: secret for secret in Secret.objects.filter(name__in=webhook.secret_names)}
    return _Post(webhook, message_for(event), load_policy(webhook.workspace), secrets)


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
