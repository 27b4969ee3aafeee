from collections.abc import Iterator, Mapping
from typing import Any

from apps.llm.client_calls.base import CallFilter, ClientCalls, as_one, with_state_moved
from apps.llm.pricing import count
from apps.llm.protocols.base import Event
from apps.llm.protocols.messages import closing_event, events_of_block, is_run_by_the_client
from apps.llm.protocols.views import ToolUse
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of


class MessagesCalls(ClientCalls):
    def offered_in(self, tools: Any) -> Iterator[str]:
        return (text_of(tool.get("name")) for tool in objects_of(tools) if is_run_by_the_client(tool))

    def made_in(self, answer: Object) -> list[ToolUse]:
        calls = filter(_is_a_call, objects_of(answer.get("content")))
        return [
            ToolUse(text_of(one.get("id")), text_of(one.get("name")), one.get("input", {})) for one in calls
        ]

    def without(self, answer: Object, notices: Mapping[int, str]) -> Object:
        blocks = objects_of(answer.get("content"))
        places = [place for place, block in enumerate(blocks) if _is_a_call(block)]
        gone = [places[position] for position in notices]
        kept = [place for place in places if place not in gone]
        moved = with_state_moved([blocks[place] for place in kept], [blocks[place] for place in gone])
        calls = dict(zip(kept, moved, strict=True))
        later = [
            calls.get(at, block) for at, block in enumerate(blocks) if at >= places[0] and at not in gone
        ]
        content = [*blocks[: places[0]], {"type": "text", "text": as_one(notices.values())}, *later]
        waits_for_nothing = not kept and answer.get("stop_reason") == "tool_use"
        return {**answer, "content": content, **({"stop_reason": "end_turn"} if waits_for_nothing else {})}

    def new_filter(self) -> CallFilter:
        return _Filter()


def _is_a_call(block: Object) -> bool:
    return block.get("type") == "tool_use"


class _Filter(CallFilter):
    """Blocks are in order, so all that starts after the first call waits with it."""

    def __init__(self) -> None:
        #: The indexes of the blocks that the client has been told of, and of those that may still go on.
        self._sent, self._open = 0, set[int]()
        self._holds_every_block = False
        self._closing: Event = {}

    def add(self, event: Event) -> Event | None:
        kind, index = event.get("type"), count(event, "index")
        if any(map(_is_a_call, objects_of((message := object_of(event.get("message"))).get("content")))):
            self.is_holding = self._holds_every_block = True
            return {**event, "message": {**message, "content": [], "stop_reason": None}}
        self.is_holding = self.is_holding or _is_a_call(object_of(event.get("content_block")))
        if not self.is_holding:
            if kind == "content_block_start":
                self._sent += 1
                self._open.add(index)
            return event
        if kind == "content_block_start":
            self._open.discard(index)
        elif kind == "message_delta":
            self._closing = event
        goes_on = kind in ("content_block_delta", "content_block_stop") and index in self._open
        return event if goes_on or kind == "ping" else None

    def rest(self, answer: Object, delivered: Object) -> Iterator[Event]:
        if not self.is_holding:
            return
        blocks = objects_of(answer.get("content"))
        first = next((place for place, block in enumerate(blocks) if _is_a_call(block)), self._sent)
        unsent = objects_of(delivered.get("content"))[0 if self._holds_every_block else first :]
        for index, block in enumerate(unsent, self._sent):
            yield from events_of_block(index, block)
        closing = self._closing or closing_event(delivered)
        yield {
            **closing,
            "delta": {**object_of(closing.get("delta")), "stop_reason": delivered.get("stop_reason")},
        }

    def keep_alive(self) -> Event:
        return {"type": "ping"}
