"""Anthropic's messages, for a provider that speaks another protocol."""

import json
from collections.abc import Iterator
from typing import Any

from apps.llm.leniently import object_of
from apps.llm.pricing import Usage
from apps.llm.protocols import chat_parts as parts
from apps.llm.protocols.base import Event, Writer
from apps.llm.protocols.pieces import Piece, fresh_id
from apps.llm.protocols.strictly import Object, not_carried, object_in, objects_in, parts_in, text_in

#: Stands for the signature of thinking that is not Anthropic's.
UNSIGNED = "unsigned"

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "arguments": ("input_json_delta", "partial_json"),
}


def as_chat(request: Object) -> Object:
    if request.get("prefill"):
        raise not_carried("prefill", "prefill")
    messages = parts.Messages()
    messages.add("system", [_part(*found) for found in parts_in(request, "system")], "system")
    for place, message in objects_in(request, "messages"):
        _add(messages, message, place)
    choice = object_in(request, "tool_choice")
    return parts.request(
        messages,
        [_function(*found) for found in objects_in(request, "tools")],
        _choice(choice),
        False if choice.get("disable_parallel_tool_use") else None,
        response_format=_shape(request),
        stop=request.get("stop_sequences") or None,
        **{name: request.get(name) for name in ("temperature", "top_p")},
    )


def _add(messages: parts.Messages, message: Object, place: str) -> None:
    if (role := message.get("role")) not in ("user", "assistant", "system"):
        raise not_carried(f"{place}.role", role)
    content = []
    for where, block in parts_in(message, "content", place):
        if (kind := block.get("type")) == "tool_result":
            said = [parts.text_part("The tool reported an error.")] if block.get("is_error") else []
            said += [_part(*found) for found in parts_in(block, "content", where)]
            messages.add_result(text_in(block, "tool_use_id", where), said)
        elif kind == "tool_use":
            arguments = json.dumps(object_in(block, "input", where), ensure_ascii=False)
            messages.add_call(
                parts.call(text_in(block, "id", where), text_in(block, "name", where), arguments)
            )
        elif kind == "thinking":
            messages.add_reasoning(text_in(block, "thinking", where))
        else:
            content.append(_part(where, block))
    messages.add(str(role), content, place)


def _part(place: str, block: Object) -> Object:
    if (kind := block.get("type")) == "text":
        return parts.text_part(text_in(block, "text", place))
    if kind != "image":
        raise not_carried(place, kind)
    source, place = object_in(block, "source", place), f"{place}.source"
    if source.get("type") == "url":
        return parts.image_part(text_in(source, "url", place))
    return parts.image_part(
        f"data:{text_in(source, 'media_type', place)};base64,{text_in(source, 'data', place)}"
    )


def _function(place: str, tool: Object) -> Object:
    if tool.get("type") not in (None, "custom"):
        raise not_carried(place, tool["type"])
    return parts.function(tool, "input_schema", place)


def _choice(choice: Object) -> Any:
    if (kind := choice.get("type")) == "tool":
        return parts.named(text_in(choice, "name", "tool_choice"))
    if choice and str(kind) not in _CHOICES:
        raise not_carried("tool_choice", kind)
    return _CHOICES.get(str(kind))


def _shape(request: Object) -> Object | None:
    place = "output_config.format"
    wanted = object_in(object_in(request, "output_config"), "format", "output_config") or object_in(
        request, "output_format"
    )
    return parts.shaped(object_in(wanted, "schema", place), place) if wanted else None


class MessagesWriter(Writer):
    def __init__(self, model: str, request: Object) -> None:
        self._model = model
        self._shows_thinking = object_of(request.get("thinking")).get("type", "disabled") != "disabled"
        self._index, self._open = -1, ""

    def start(self) -> Iterator[Event]:
        message = {
            "id": fresh_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [],
        }
        # The true counts come only at the end.
        usage = {"input_tokens": 0, "output_tokens": 0}
        yield {
            "type": "message_start",
            "message": {**message, "stop_reason": None, "stop_sequence": None, "usage": usage},
        }

    def add(self, piece: Piece) -> Iterator[Event]:
        if piece.kind == "call":
            yield from self._begin(
                "arguments", {"type": "tool_use", "id": piece.call_id, "name": piece.text, "input": {}}
            )
        elif piece.kind != "reasoning" or self._shows_thinking:
            if piece.kind != self._open:
                is_text = piece.kind == "text"
                block = (
                    {"type": "text", "text": ""}
                    if is_text
                    else {"type": "thinking", "thinking": "", "signature": ""}
                )
                yield from self._begin(piece.kind, block)
            yield self._delta(*_DELTAS[piece.kind], piece.text)

    def end(self, finish_reason: str, usage: Usage) -> Iterator[Event]:
        yield from self._close()
        counts = {
            "input_tokens": usage.input_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
        }
        delta = {"stop_reason": _STOP_REASONS.get(finish_reason, "end_turn"), "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": counts}
        yield {"type": "message_stop"}

    def _begin(self, kind: str, block: Object) -> Iterator[Event]:
        yield from self._close()
        self._index, self._open = self._index + 1, kind
        yield {"type": "content_block_start", "index": self._index, "content_block": block}

    def _close(self) -> Iterator[Event]:
        if self._open == "reasoning":
            yield self._delta("signature_delta", "signature", UNSIGNED)
        if self._open:
            yield {"type": "content_block_stop", "index": self._index}

    def _delta(self, kind: str, field: str, text: str) -> Event:
        return {"type": "content_block_delta", "index": self._index, "delta": {"type": kind, field: text}}
