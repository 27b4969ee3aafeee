"""For packages that take events from the outbox. See docs/reference/events.md."""

from apps.outbox.consumers import Consumer, DeliveryFailed, Event

__all__ = ["Consumer", "DeliveryFailed", "Event"]
