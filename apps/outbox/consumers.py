"""The registry of outbox consumers: those that apps register, and those that the operator has installed."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.metadata import entry_points
from typing import Any

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "soit.consumers"


class DeliveryFailed(Exception):
    """A failure whose message is shown to the workspace's owners. Other exceptions' are only logged."""


@dataclass(frozen=True)
class Event:
    #: The same on every attempt, so that a consumer can detect duplicates.
    id: str
    type: str
    workspace_id: str
    created_at: datetime
    data: dict[str, Any]
    addressee: str = ""


@dataclass(frozen=True)
class Consumer:
    #: A function or a coroutine function. If it raises, it gets the event again later.
    handle: Callable[[Event], Any]
    #: Patterns such as `run.*`.
    types: Sequence[str] = ("*",)
    timeout_seconds: float = 30
    #: Returns the recipients for an event's type and data. Each gets its own delivery and its own queue.
    addressees: Callable[[str, dict[str, Any]], Iterable[str]] = lambda event_type, data: [""]

    def wants(self, event_type: str) -> bool:
        return _fits(event_type, (self.types,) if isinstance(self.types, str) else tuple(self.types))


@lru_cache(maxsize=1024)
def _fits(event_type: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(event_type, pattern) for pattern in patterns)


_registered: dict[str, Consumer] = {}


def register(name: str, consumer: Consumer) -> None:
    _registered[name] = consumer


def registered() -> Mapping[str, Consumer]:
    return {**_installed(), **_registered}


def are_loaded() -> bool:
    return bool(_installed.cache_info().currsize)


@cache
def _installed() -> Mapping[str, Consumer]:
    found = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            if not isinstance(consumer := entry.load(), Consumer):
                raise TypeError("It must be a soit_site.consumers.Consumer.")
            # Patterns that cannot be matched would otherwise break the ledger's commits.
            consumer.wants("")
        except Exception as error:
            logger.error("The consumer %s (%s) cannot be loaded: %r", entry.name, entry.value, error)
            consumer = Consumer(_refuse)
        found[entry.name[:100]] = consumer
    return found


def _refuse(event: Event) -> None:
    """Stands in for a consumer that cannot be loaded, so that its events wait where owners can see them."""
    raise DeliveryFailed("The consumer cannot be loaded. The clock's log says why.")
