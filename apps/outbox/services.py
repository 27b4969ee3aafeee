"""Adds events to the outbox."""

from typing import Any

from django.db.models.functions import Now
from django.utils import timezone

from apps.core.data.text import map_text, storable
from apps.core.ids import new_id
from apps.outbox import consumers
from apps.outbox.models import Delivery


def deliveries(event_type: str, data: dict[str, Any]) -> list[Delivery]:
    """Builds an event's unsaved rows, which the ledger can write together with its own.

    `data` must not contain a run's input or output.
    """
    if not (wanting := {name: one for name, one in consumers.registered().items() if one.wants(event_type)}):
        return []
    event = {"event_id": new_id("msg"), "type": event_type, "data": map_text(data, storable)}
    event["run_id"], now = data.get("run_id") or "", timezone.now()
    return [
        Delivery(consumer=name, addressee=addressee, created_at=now, due_at=Now(), **event)
        for name, consumer in wanting.items()
        for addressee in consumer.addressees(event_type, data)
    ]


def may_ask_for_addressees(event_type: str) -> bool:
    """Whether `deliveries` may run a consumer's own code, which could be slow."""
    return not consumers.are_loaded() or any(
        one.addressees is not consumers.Consumer.addressees and one.wants(event_type)
        for one in consumers.registered().values()
    )


def publish(event_type: str, data: dict[str, Any]) -> None:
    """Queues an event for the consumers that want it. Call it in the transaction of the change."""
    Delivery.objects.bulk_create(deliveries(event_type, data))


def hand_to(consumer: str, event_type: str, data: dict[str, Any], *, addressee: str = "") -> None:
    """Like `publish`, but queues the event for one named consumer only."""
    Delivery.objects.create(
        consumer=consumer,
        addressee=addressee,
        event_id=new_id("msg"),
        type=event_type,
        data=data,
        due_at=Now(),
    )
