from collections.abc import Iterator, Mapping
from typing import Any

from apps.llm.client_calls.base import CallFilter, ClientCalls, as_one, parsed, with_state_moved
from apps.llm.pricing import count
from apps.llm.protocols import response_events
from apps.llm.protocols.base import Event
from apps.llm.protocols.pieces import fresh_id
from apps.llm.protocols.responses import is_run_by_the_client
from apps.llm.protocols.views import ToolUse, name_of_item, qualified
from apps.llm.provider_state import TOKEN_FIELD
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of

#: The fields of a call that are not its arguments.
_LABELS = ("id", "call_id", "type", "status", "execution", TOKEN_FIELD)
_CALL_TYPES = ("function_call", "custom_tool_call")


class ResponsesCalls(ClientCalls):
    def offered_in(self, tools: Any) -> Iterator[str]:
        for tool in filter(is_run_by_the_client, objects_of(tools)):
            if tool["type"] == "namespace":
                inner = objects_of(tool.get("tools"))
                yield from (qualified(text_of(tool.get("name")), text_of(one.get("name"))) for one in inner)
            else:
                yield text_of(tool.get("name")) or tool["type"].removesuffix("_use_preview")

    def made_in(self, answer: Object) -> list[ToolUse]:
        items = objects_of(answer.get("output"))
        return [_use_of(items[place]) for place in _places_of_calls(items)]

    def without(self, answer: Object, notices: Mapping[int, str]) -> Object:
        items = objects_of(answer.get("output"))
        places, first = _places_of_calls(items), _first_held(items)
        gone = [places[position] for position in notices]
        kept = [place for place in places if place not in gone]
        moved = with_state_moved([items[place] for place in kept], [items[place] for place in gone])
        calls = dict(zip(kept, moved, strict=True))
        later = [calls.get(at, item) for at, item in enumerate(items) if at >= first and at not in gone]
        text = {"type": "output_text", "text": as_one(notices.values()), "annotations": []}
        message = {"id": fresh_id("msg_"), "type": "message", "role": "assistant", "status": "completed"}
        return {**answer, "output": [*items[:first], {**message, "content": [text]}, *later]}

    def new_filter(self) -> CallFilter:
        return _Filter()


def _may_be_a_call(item: Object) -> bool:
    return "call_id" in item or item.get("type") in _CALL_TYPES


def _first_held(items: list[Object]) -> int:
    return next((place for place, item in enumerate(items) if _may_be_a_call(item)), len(items))


def _places_of_calls(items: list[Object]) -> list[int]:
    """A tool that the provider runs itself, such as its shell, has its output in the same answer."""
    outputs = [(one.get("type"), one.get("call_id")) for one in items if _is_an_output(one)]

    def is_the_clients(item: Object) -> bool:
        was_run = (f"{item.get('type')}_output", item.get("call_id")) in outputs
        is_the_providers = _is_an_output(item) or item.get("execution") == "server" or was_run
        return item.get("type") in _CALL_TYPES or ("call_id" in item and not is_the_providers)

    return [place for place, item in enumerate(items) if is_the_clients(item)]


def _is_an_output(item: Object) -> bool:
    return text_of(item.get("type")).endswith("_output")


def _use_of(item: Object) -> ToolUse:
    if item.get("type") == "custom_tool_call":
        arguments = {"input": item.get("input")}
    elif item.get("type") in ("function_call", "tool_search_call"):
        arguments = parsed(item.get("arguments"))
    else:
        arguments = {name: value for name, value in item.items() if name not in _LABELS}
    return ToolUse(text_of(item.get("call_id")), name_of_item(item), arguments)


class _Filter(CallFilter):
    """Items are in order, so all that starts after the first call waits with it."""

    def __init__(self) -> None:
        self._added = self._done = 0
        self._response: Object = {}

    def add(self, event: Event) -> Event | None:
        kind = text_of(event.get("type"))
        if response := object_of(event.get("response")):
            if any(map(_may_be_a_call, objects_of(response.get("output")))):
                event = {**event, "response": {**response, "output": []}}
            self._response = event["response"]
            return event
        is_of_a_call = _may_be_a_call(object_of(event.get("item"))) or kind.partition(".")[2].startswith(
            _CALL_TYPES
        )
        self.is_holding = self.is_holding or is_of_a_call
        if not self.is_holding:
            self._added += kind == "response.output_item.added"
            self._done += kind == "response.output_item.done"
            return event
        is_of_an_earlier_item = "output_index" in event and count(event, "output_index") < self._added
        return event if is_of_an_earlier_item and not is_of_a_call else None

    def rest(self, answer: Object, delivered: Object) -> Iterator[Event]:
        unsent = objects_of(delivered.get("output"))[_first_held(objects_of(answer.get("output"))) :]
        for index, item in enumerate(unsent, max(self._added, self._done)):
            yield from response_events.whole_item(index, item)

    def keep_alive(self) -> Event | None:
        return {"type": "response.in_progress", "response": self._response} if self._response else None
