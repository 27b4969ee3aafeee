"""Forwards stream events to a client, scrubbing and redacting text that spans several events as one text."""

from collections.abc import Callable, Collection
from typing import Any

from apps.core.data.text import map_text
from apps.core.loop import compute
from apps.llm.protocols.base import Event, Fragment, Protocol
from apps.llm.targets.event_scrubber import EventScrubber
from apps.policy.screening import PROTOCOL_FIELDS
from apps.ports.streaming.redactor import StreamRedactor
from apps.ports.streaming.writer import Blocked, StreamWriter
from apps.secrets.scrubber import Scrubber

Channel = tuple[Any, ...]


class Forwarder:
    def __init__(
        self, protocol: Protocol, writer: StreamWriter, scrubber: Scrubber, *, is_translated: bool
    ) -> None:
        # No provider has signed a translation's thinking, so content safety may change it.
        self._unscreened = PROTOCOL_FIELDS - {"thinking"} if is_translated else PROTOCOL_FIELDS
        self._protocol, self._writer = protocol, writer
        self._scrubber, self._is_translated = scrubber, is_translated
        self._events = EventScrubber(protocol, scrubber)
        self._texts: dict[Channel, tuple[StreamRedactor, Callable[[str], Event]]] = {}
        self._labels: dict[Channel, frozenset[str]] = {}
        self._buffering: set[Channel] = set()

    async def forward(self, event: Event) -> None:
        if self._is_translated:
            # Egress has scrubbed the provider's events. This one may have been put together from several.
            # It is copied, since a translation's events share their parts and are changed in place below.
            event = self._scrubber.message(map_text(event, str))
        for ready in self._events.add(event):
            await self._send(ready)

    async def _send(self, event: Event) -> None:
        """Redacts the event's text in place, and sends the event."""
        current: dict[Channel, Fragment] = {}
        fragments = list(self._protocol.fragments(event))
        for fragment in fragments:
            channel = fragment.channel
            is_new_call = not fragment.labels <= self._labels.get(channel, frozenset())
            if channel not in self._texts or is_new_call:
                # Some servers send one text in two fields of each event.
                await self._flush(
                    channel[0], current, skipped=() if is_new_call else [one.channel for one in fragments]
                )
                self._texts[channel] = (
                    self._writer.new_redactor(screens=fragment.field not in self._unscreened),
                    fragment.alone,
                )
                self._labels[channel] = fragment.labels
            redactor, current[channel] = self._texts[channel][0], fragment
            text = fragment.holder[fragment.field]
            text = await compute(redactor.feed, text) if redactor.screens else redactor.feed(text)
            fragment.holder[fragment.field] = _unless_blocked(redactor, text)
            self._buffering.add(channel)
        for lane in self._protocol.ends_texts(event):
            await self._flush(lane, current)
        await self._writer.pass_on(event)

    async def finish(self) -> None:
        for ready in self._events.finish():
            await self._send(ready)
        for lane in {channel[0] for channel in self._buffering}:
            await self._flush(lane, {})

    async def _flush(
        self, lane: Any, current: dict[Channel, Fragment], skipped: Collection[Channel] = ()
    ) -> None:
        """Flushes the text that the redactors of `lane` have buffered.

        It is appended to its channel's fragment in the current event, or else sent as its own event first.
        """
        for channel in [
            channel for channel in self._buffering if channel[0] == lane and channel not in skipped
        ]:
            self._buffering.remove(channel)
            redactor, alone = self._texts[channel]
            if not (rest := _unless_blocked(redactor, await compute(redactor.rest))):
                continue
            if fragment := current.get(channel):
                fragment.holder[fragment.field] += rest
            else:
                await self._writer.pass_on(alone(rest))


def _unless_blocked(redactor: StreamRedactor, text: str) -> str:
    if redactor.blocking:
        raise Blocked(redactor.blocking)
    return text
