"""The Responses API, for a provider that does not have it."""

import time
from collections.abc import Iterator
from typing import Any

from apps.core.text import well_formed
from apps.llm.pricing import Usage
from apps.llm.protocols import chat_parts as parts
from apps.llm.protocols import response_events
from apps.llm.protocols.base import MARK, Event, Writer
from apps.llm.protocols.pieces import Piece, fresh_id
from apps.llm.protocols.strictly import Object, not_carried, object_in, objects_in, parts_in, text_in

#: Starts the id of a response or of reasoning that no provider holds.
OWN_RESPONSE, _OWN_REASONING = "resp_soit", "rs_soit"

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_CUT_SHORT = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED: Object = {
    **dict.fromkeys(
        ["instructions", "max_output_tokens", "previous_response_id", "reasoning", "temperature", "top_p"]
    ),
    "metadata": {},
    "parallel_tool_calls": True,
    "store": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}


def items_in(request: Object) -> list[Object]:
    if isinstance(text := request.get("input"), str):
        return [{"role": "user", "content": text}]
    return [item for _, item in objects_in(request, "input")]


def is_foreign_reasoning(item: Object) -> bool:
    """To a provider, which would refuse an id that it does not know."""
    return str(item.get("id")).startswith(_OWN_REASONING)


def as_chat(request: Object) -> Object:
    messages = parts.Messages()
    if instructions := text_in(request, "instructions", default=""):
        messages.add("system", [parts.text_part(instructions)], "instructions")
    for item in request[MARK].get("earlier", []):
        _add(messages, item, "previous_response_id")
    for index, item in enumerate(items_in(request)):
        _add(messages, item, f"input[{index}]")
    return parts.request(
        messages,
        [_function(*found) for found in objects_in(request, "tools")],
        _choice(request.get("tool_choice")),
        request.get("parallel_tool_calls"),
        response_format=_shape(object_in(object_in(request, "text"), "format", "text")),
        reasoning_effort=object_in(request, "reasoning").get("effort"),
        **{name: request.get(name) for name in ("temperature", "top_p")},
    )


def _add(messages: parts.Messages, item: Object, place: str) -> None:
    if (kind := item.get("type") or "message") == "message":
        if (role := text_in(item, "role", place)) not in _ROLES:
            raise not_carried(f"{place}.role", role)
        messages.add(_ROLES[role], [_part(*found) for found in parts_in(item, "content", place)], place)
    elif kind == "function_call":
        messages.add_call(
            parts.call(*(text_in(item, name, place) for name in ("call_id", "name", "arguments")))
        )
    elif kind == "function_call_output":
        said = [_part(*found) for found in parts_in(item, "output", place)]
        messages.add_result(text_in(item, "call_id", place), said)
    elif kind == "reasoning":
        messages.add_reasoning(
            "".join(text_in(part, "text", at) for at, part in objects_in(item, "summary", place))
        )
    else:
        raise not_carried(place, kind)


def _part(place: str, part: Object) -> Object:
    if (kind := part.get("type")) in ("text", "input_text", "output_text", "refusal"):
        return parts.text_part(text_in(part, "refusal" if kind == "refusal" else "text", place))
    if kind == "input_image":
        return parts.image_part(text_in(part, "image_url", place), part.get("detail"))
    raise not_carried(place, kind)


def _function(place: str, tool: Object) -> Object:
    if tool.get("type") != "function":
        raise not_carried(place, tool.get("type"))
    return parts.function(tool, "parameters", place)


def _choice(given: Any) -> Any:
    if isinstance(given, dict) and given.get("type") == "function":
        return parts.named(text_in(given, "name", "tool_choice"))
    if given not in (None, "auto", "none", "required"):
        raise not_carried("tool_choice", given.get("type") if isinstance(given, dict) else given)
    return given


def _shape(given: Object) -> Object | None:
    if (kind := given.get("type", "text")) == "json_schema":
        more = {name: given.get(name) for name in ("name", "description", "strict")}
        return parts.shaped(object_in(given, "schema", "text.format"), "text.format", **more)
    if kind not in ("text", "json_object"):
        raise not_carried("text.format", kind)
    return None if kind == "text" else {"type": kind}


class ResponsesWriter(Writer):
    def __init__(self, model: str, request: Object) -> None:
        self._response = {
            "id": fresh_id(OWN_RESPONSE),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "error": None,
            "incomplete_details": None,
            **{
                name: usual if request.get(name) is None else request[name] for name, usual in _ECHOED.items()
            },
        }
        self._output: list[Object] = []
        self._open: response_events.ItemEvents | None = None
        self._kind = ""
        self._texts: list[str] = []

    def start(self) -> Iterator[Event]:
        return response_events.opening(self._response)

    def add(self, piece: Piece) -> Iterator[Event]:
        if piece.kind == "call" or piece.kind != self._kind:
            yield from self._close("completed")
            self._kind = "arguments" if piece.kind == "call" else piece.kind
            self._open, self._texts = response_events.ItemEvents(len(self._output), _item(piece)), []
            yield self._open.added()
            yield from (self._open.part_added(0, part) for part in self._open.parts())
        if piece.kind != "call" and self._open is not None:
            self._texts.append(piece.text)
            yield self._open.delta(piece.text)

    def end(self, finish_reason: str, usage: Usage) -> Iterator[Event]:
        status = "incomplete" if (why := _CUT_SHORT.get(finish_reason)) else "completed"
        yield from self._close(status)
        counts = {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.output_tokens,
        }
        ending = {"status": status, "incomplete_details": why and {"reason": why}}
        yield response_events.last({**self._response, **ending, "output": self._output, "usage": counts})

    def _close(self, status: str) -> Iterator[Event]:
        if (events := self._open) is None:
            return
        text = well_formed("".join(self._texts))
        events.item |= {"status": status, **({"arguments": text} if self._kind == "arguments" else {})}
        for part in events.parts():
            part["text"] = text
            yield from events.part_done(0, part)
        self._output.append(events.item)
        yield from events.done()


def _item(piece: Piece) -> Object:
    if piece.kind == "call":
        return {"id": fresh_id("fc_"), "type": "function_call", "call_id": piece.call_id, "name": piece.text}
    if piece.kind == "reasoning":
        return {
            "id": fresh_id(_OWN_REASONING),
            "type": "reasoning",
            "summary": [{"type": "summary_text", "text": ""}],
        }
    part = {"type": "output_text", "text": "", "annotations": []}
    return {"id": fresh_id("msg_"), "type": "message", "role": "assistant", "content": [part]}
