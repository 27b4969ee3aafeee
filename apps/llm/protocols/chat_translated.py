"""Chat completions, for a provider that speaks another protocol."""

import time
from collections.abc import Iterator
from typing import Any

from apps.llm.pricing import Usage
from apps.llm.protocols import chat_parts as parts
from apps.llm.protocols.base import Event, Writer
from apps.llm.protocols.pieces import Piece, fresh_id
from apps.llm.protocols.strictly import Object, not_carried, object_in, objects_in, parts_in, text_in

#: Each would change what the answer is, so none can be left out as a mere hint.
_NOT_CARRIED = ("audio", "functions", "function_call", "logprobs", "logit_bias")
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


def as_chat(request: Object) -> Object:
    for name in _NOT_CARRIED:
        if request.get(name):
            raise not_carried(name, name)
    if (request.get("n") or 1) > 1:
        raise not_carried("n", "n above 1")
    messages = parts.Messages()
    for place, message in objects_in(request, "messages"):
        _add(messages, message, place)
    return parts.request(
        messages,
        [
            parts.function(_function_of(tool, place), "parameters", f"{place}.function")
            for place, tool in objects_in(request, "tools")
        ],
        _choice(request.get("tool_choice")),
        request.get("parallel_tool_calls"),
        response_format=_shape(object_in(request, "response_format")),
        **{name: request.get(name) for name in ("temperature", "top_p", "stop", "reasoning_effort")},
    )


def _add(messages: parts.Messages, message: Object, place: str) -> None:
    role, content = (
        text_in(message, "role", place),
        [_part(*found) for found in parts_in(message, "content", place)],
    )
    if role == "tool":
        return messages.add_result(text_in(message, "tool_call_id", place), content)
    if role not in _ROLES:
        raise not_carried(f"{place}.role", role)
    for name in ("audio", "function_call"):
        if message.get(name):
            raise not_carried(f"{place}.{name}", name)
    if refusal := text_in(message, "refusal", place, ""):
        content.append(parts.text_part(refusal))
    messages.add(_ROLES[role], content, place)
    for where, call in objects_in(message, "tool_calls", place):
        function = _function_of(call, where)
        name, arguments = (text_in(function, one, f"{where}.function") for one in ("name", "arguments"))
        messages.add_call(parts.call(text_in(call, "id", where), name, arguments))
    return None


def _part(place: str, part: Object) -> Object:
    if (kind := part.get("type")) in ("text", "refusal"):
        return parts.text_part(text_in(part, str(kind), place))
    if kind == "image_url":
        return parts.image_part(text_in(object_in(part, kind, place), "url", f"{place}.{kind}"))
    raise not_carried(place, kind)


def _function_of(holder: Object, place: str) -> Object:
    if holder.get("type", "function") != "function":
        raise not_carried(place, holder["type"])
    return object_in(holder, "function", place)


def _choice(given: Any) -> Any:
    if isinstance(given, dict):
        return parts.named(text_in(_function_of(given, "tool_choice"), "name", "tool_choice.function"))
    if given not in (None, "auto", "none", "required"):
        raise not_carried("tool_choice", given)
    return given


def _shape(given: Object) -> Object | None:
    if (kind := given.get("type", "text")) == "json_schema":
        place = "response_format.json_schema"
        return parts.shaped(object_in(object_in(given, kind, "response_format"), "schema", place), place)
    if kind not in ("text", "json_object"):
        raise not_carried("response_format", kind)
    return None if kind == "text" else {"type": kind}


class ChatWriter(Writer):
    def __init__(self, model: str) -> None:
        self._envelope = {
            "id": fresh_id("chatcmpl-"),
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": model,
        }
        self._last_call = -1

    def start(self) -> Iterator[Event]:
        yield self._chunk({"role": "assistant", "content": ""})

    def add(self, piece: Piece) -> Iterator[Event]:
        if piece.kind == "call":
            self._last_call += 1
            yield self._chunk(
                {"tool_calls": [{"index": self._last_call, **parts.call(piece.call_id, piece.text, "")}]}
            )
        elif piece.kind == "arguments":
            yield self._chunk(
                {"tool_calls": [{"index": self._last_call, "function": {"arguments": piece.text}}]}
            )
        else:
            yield self._chunk({"content" if piece.kind == "text" else "reasoning_content": piece.text})

    def end(self, finish_reason: str, usage: Usage) -> Iterator[Event]:
        yield self._chunk({}, finish_reason)
        counts = {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.prompt_tokens + usage.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        yield {**self._envelope, "choices": [], "usage": counts}

    def _chunk(self, delta: Object, finish_reason: str | None = None) -> Event:
        return {**self._envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
