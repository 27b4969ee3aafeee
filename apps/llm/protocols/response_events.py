"""Builds the Responses API's stream events for a response and its output items."""

from collections.abc import Iterator

from apps.llm.protocols.base import Event
from apps.llm.request_fields import Object
from apps.llm.response_fields import objects_of, text_of

#: For each type of item: its list of parts, their index, and the stems of a part's and a text's events.
_PARTS = {
    "message": ("content", "content_index", "response.content_part", "response.output_text"),
    "reasoning": (
        "summary",
        "summary_index",
        "response.reasoning_summary_part",
        "response.reasoning_summary_text",
    ),
}
#: For each type of call: the field that is streamed, and the stem of its events.
_CALLS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


def opening(response: Object) -> Iterator[Event]:
    begun: Object = {**response, "status": "in_progress", "output": [], "usage": None}
    yield from ({"type": kind, "response": begun} for kind in ("response.created", "response.in_progress"))


def last(response: Object) -> Event:
    kind = "response.incomplete" if response.get("status") == "incomplete" else "response.completed"
    return {"type": kind, "response": response}


class ItemEvents:
    def __init__(self, index: int, item: Object) -> None:
        self.item, self._place = item, {"output_index": index, "item_id": item.get("id")}
        self._kind = text_of(item.get("type"))

    def added(self) -> Event:
        emptied: Object = {_CALLS[self._kind][0]: ""} if self._kind in _CALLS else {}
        emptied |= {_PARTS[self._kind][0]: []} if self._kind in _PARTS else {}
        item = {**self.item, **emptied, "status": "in_progress"}
        return {
            "type": "response.output_item.added",
            "output_index": self._place["output_index"],
            "item": item,
        }

    def part_added(self, number: int, part: Object) -> Event:
        _, index, stem, _ = _PARTS[self._kind]
        return {
            "type": f"{stem}.added",
            **self._place,
            index: number,
            "part": {**part, **({"text": ""} if "text" in part else {})},
        }

    def delta(self, text: str, number: int = 0) -> Event:
        if self._kind in _CALLS:
            return {"type": f"{_CALLS[self._kind][1]}.delta", **self._place, "delta": text}
        _, index, _, stem = _PARTS[self._kind]
        return {"type": f"{stem}.delta", **self._place, index: number, "delta": text, "logprobs": []}

    def part_done(self, number: int, part: Object) -> Iterator[Event]:
        _, index, stem, text_stem = _PARTS[self._kind]
        if "text" in part:
            yield {
                "type": f"{text_stem}.done",
                **self._place,
                index: number,
                "text": part["text"],
                "logprobs": [],
            }
        yield {"type": f"{stem}.done", **self._place, index: number, "part": part}

    def done(self) -> Iterator[Event]:
        if self._kind in _CALLS:
            field, stem = _CALLS[self._kind]
            yield {
                "type": f"{stem}.done",
                **self._place,
                **{name: self.item.get(name) for name in ("name", field)},
            }
        yield {
            "type": "response.output_item.done",
            "output_index": self._place["output_index"],
            "item": self.item,
        }

    def parts(self) -> list[Object]:
        return objects_of(self.item.get(_PARTS[self._kind][0])) if self._kind in _PARTS else []


def whole_item(index: int, item: Object) -> Iterator[Event]:
    events = ItemEvents(index, item)
    yield events.added()
    for number, part in enumerate(events.parts()):
        yield events.part_added(number, part)
        if "text" in part:
            yield events.delta(text_of(part["text"]), number)
        yield from events.part_done(number, part)
    if (kind := text_of(item.get("type"))) in _CALLS:
        yield events.delta(text_of(item.get(_CALLS[kind][0])))
    yield from events.done()
