"""Hands a stream's events to a caller, with each text that is spread over them sieved as one."""

from collections.abc import Callable, Collection
from typing import Any

from apps.llm.protocols.base import Event, Fragment, Protocol
from apps.policy.screening import PROTOCOL_FIELDS
from apps.ports.streaming.redactor import StreamRedactor
from apps.ports.streaming.writer import Blocked, StreamWriter

Channel = tuple[Any, ...]


class Forwarder:
    def __init__(self, protocol: Protocol, outlet: StreamWriter, *, is_translated: bool) -> None:
        # No provider has signed a translation's thinking, so content safety may change it.
        self._unscreened = PROTOCOL_FIELDS - {"thinking"} if is_translated else PROTOCOL_FIELDS
        self._protocol, self._outlet = protocol, outlet
        self._texts: dict[Channel, tuple[StreamRedactor, Callable[[str], Event]]] = {}
        self._labels: dict[Channel, frozenset[str]] = {}
        self._holding: set[Channel] = set()

    async def forward(self, event: Event) -> None:
        """Changes the event."""
        here: dict[Channel, Fragment] = {}
        fragments = list(self._protocol.fragments(event))
        for fragment in fragments:
            channel = fragment.channel
            is_new_call = not fragment.labels <= self._labels.get(channel, frozenset())
            if channel not in self._texts or is_new_call:
                # Some servers send one text in two fields of each event.
                await self._release(
                    channel[0], here, spared=() if is_new_call else [one.channel for one in fragments]
                )
                self._texts[channel] = (
                    self._outlet.sieve(screens=fragment.field not in self._unscreened),
                    fragment.alone,
                )
                self._labels[channel] = fragment.labels
            sieve, here[channel] = self._texts[channel][0], fragment
            fragment.holder[fragment.field] = _passed(sieve, sieve.feed(fragment.holder[fragment.field]))
            self._holding.add(channel)
        for lane in self._protocol.ends_texts(event):
            await self._release(lane, here)
        await self._outlet.pass_on(event)

    async def finish(self) -> None:
        for lane in {channel[0] for channel in self._holding}:
            await self._release(lane, {})

    async def _release(
        self, lane: Any, here: dict[Channel, Fragment], spared: Collection[Channel] = ()
    ) -> None:
        """What was held back joins its text in the event at hand, or else goes ahead of that."""
        for channel in [channel for channel in self._holding if channel[0] == lane and channel not in spared]:
            self._holding.remove(channel)
            sieve, alone = self._texts[channel]
            if not (rest := _passed(sieve, sieve.rest())):
                continue
            if fragment := here.get(channel):
                fragment.holder[fragment.field] += rest
            else:
                await self._outlet.pass_on(alone(rest))


def _passed(sieve: StreamRedactor, text: str) -> str:
    if sieve.blocking:
        raise Blocked(sieve.blocking)
    return text
