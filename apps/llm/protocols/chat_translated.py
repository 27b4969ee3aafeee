"""Chat completions, for a provider that speaks another protocol."""

import time
from collections.abc import Iterator
from typing import Any

from apps.llm import provider_state
from apps.llm.pricing import Usage
from apps.llm.protocols import translation as parts
from apps.llm.protocols.base import Event, Writer
from apps.llm.protocols.pieces import Piece, fresh_id
from apps.llm.protocols.translation import ClientTool, Translation
from apps.llm.request_fields import Object, object_in, objects_in, parts_in, text_in, untranslatable
from apps.llm.response_fields import object_of

#: Fields that cannot be translated. Each would change the answer, so none may just be dropped.
_UNTRANSLATABLE = ("audio", "functions", "function_call", "logprobs", "logit_bias")
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_KNOWN = (
    *("messages", "max_tokens", "max_completion_tokens", "n", "stream_options", "parallel_tool_calls"),
    *("response_format", "stop", "reasoning_effort", *_UNTRANSLATABLE),
)
_KNOWN_IN_A_MESSAGE = (
    *("role", "content", "refusal", "tool_calls", "tool_call_id", "cache_control"),
    *("reasoning_details", "reasoning_content", provider_state.TOKEN_FIELD),
)


def untranslatable_in(request: Object) -> str:
    """The name of the first field that no other protocol can express, or ""."""
    if request.get("n") not in (None, 1):
        return "n"
    return next((name for name in _UNTRANSLATABLE if request.get(name)), "")


def translate(request: Object) -> Translation:
    if name := untranslatable_in(request):
        raise untranslatable(name, "n above 1" if name == "n" else name)
    if object_of(request.get("reasoning")).get("max_tokens") is not None:
        raise untranslatable("reasoning.max_tokens", "A limit on reasoning")
    translation = Translation()
    for place, tool in objects_in(request, "tools"):
        named, declared, where = _tool_in(tool, place)
        add = translation.add_custom_tool if named.kind == "custom" else translation.add_function
        add(named, {**declared, **parts.cache_marker(tool)}, where)
    for place, message in objects_in(request, "messages"):
        _add(translation, message, place)
    return translation.finish(
        request,
        # No provider stores a translated call, so `store` is reported as ignored only if it is true.
        _KNOWN if request.get("store") else (*_KNOWN, "store"),
        tool_choice=_choice(translation, request.get("tool_choice")),
        response_format=_shape(object_in(request, "response_format")),
        **{
            name: request.get(name)
            for name in ("parallel_tool_calls", "temperature", "top_p", "stop", "reasoning_effort")
        },
    )


def _add(translation: Translation, message: Object, place: str) -> None:
    role = text_in(message, "role", place)
    content = [
        {**_part(where, part), **parts.cache_marker(part)}
        for where, part in parts_in(message, "content", place)
    ]
    translation.ignore_unknown(message, _KNOWN_IN_A_MESSAGE)
    for _, part in parts_in(message, "content", place):
        translation.ignore_unknown_in_part(part, part["type"])
    if role == "tool":
        translation.add_result(text_in(message, "tool_call_id", place), content)
        return translation.mark(message)
    if role not in _ROLES:
        raise untranslatable(f"{place}.role", role)
    for name in ("audio", "function_call"):
        if message.get(name):
            raise untranslatable(f"{place}.{name}", name)
    if refusal := text_in(message, "refusal", place, ""):
        content.append(parts.text_part(refusal))
    if content:
        content[-1] |= parts.cache_marker(message)
    translation.add(_ROLES[role], content, place)
    if role == "assistant":
        translation.add_state(message.get("reasoning_details"))
    for where, call in objects_in(message, "tool_calls", place):
        tool, made, inside = _tool_in(call, where)
        translation.ignore_unknown(call, ("id", "index", "type", tool.kind, "cache_control"), "tool_calls")
        if tool.kind == "custom":
            arguments = parts.custom_arguments(text_in(made, "input", inside))
        else:
            arguments = text_in(made, "arguments", inside)
        translation.add_call(text_in(call, "id", where), tool, arguments)
        translation.mark(call, message)
    return None


def _part(place: str, part: Object) -> Object:
    if (kind := part.get("type")) in ("text", "refusal"):
        return parts.text_part(text_in(part, str(kind), place))
    if kind not in ("image_url", "file"):
        raise untranslatable(place, kind)
    inner, place = object_in(part, kind, place), f"{place}.{kind}"
    if kind == "file":
        return parts.file_part(text_in(inner, "file_data", place), text_in(inner, "filename", place, ""))
    return parts.image_part(text_in(inner, "url", place), inner.get("detail"))


def _tool_in(holder: Object, place: str) -> tuple[ClientTool, Object, str]:
    """Reads the tool in a declaration, a call or a choice. Also returns the inner object and its path."""
    if (kind := holder.get("type", "function")) not in ("function", "custom"):
        raise untranslatable(place, kind)
    inner, place = object_in(holder, kind, place), f"{place}.{kind}"
    return ClientTool(text_in(inner, "name", place), kind), inner, place


def _choice(translation: Translation, given: Any) -> Any:
    if isinstance(given, dict) and given.get("type") == "allowed_tools":
        allowed = object_in(given, "allowed_tools", "tool_choice")
        tools = objects_in(allowed, "tools", "tool_choice.allowed_tools")
        translation.keep_tools([_tool_in(tool, place)[0].function_name for place, tool in tools])
        given = allowed.get("mode")
    elif isinstance(given, dict):
        return parts.forcing(_tool_in(given, "tool_choice")[0])
    if given not in (None, "auto", "none", "required"):
        raise untranslatable("tool_choice", given)
    return given


def _shape(given: Object) -> Object | None:
    if (kind := given.get("type", "text")) == "json_schema":
        place, shape = "response_format.json_schema", object_in(given, kind, "response_format")
        more = {name: shape.get(name) for name in ("name", "description", "strict")}
        return parts.shaped(object_in(shape, "schema", place), place, **more)
    if kind not in ("text", "json_object"):
        raise untranslatable("response_format", kind)
    return None if kind == "text" else {"type": kind}


class ChatWriter(Writer):
    # Reasoning goes in an extra field of the delta, which any client can ignore.
    expects_reasoning = True

    def __init__(self, model: str, translation: Translation) -> None:
        self._envelope = {
            "id": fresh_id("chatcmpl-"),
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": model,
        }
        self._translation = translation
        self._last_call = self._last_state = -1
        #: The arguments of a custom tool's call, whose input can be read only once they are whole.
        self._custom: list[str] | None = None

    def start(self) -> Iterator[Event]:
        yield self._chunk({"role": "assistant", "content": ""})

    def add(self, piece: Piece) -> Iterator[Event]:
        if piece.kind == "arguments":
            if self._custom is None:
                yield self._of_the_call({"function": {"arguments": piece.text}})
            else:
                self._custom.append(piece.text)
            return
        yield from self._close_custom_call()
        if piece.kind == "call":
            self._last_call += 1
            if (tool := self._translation.client_tool(piece.text)).kind == "custom":
                self._custom = []
                yield self._of_the_call(
                    {"id": piece.call_id, "type": "custom", "custom": {"name": tool.name}}
                )
            else:
                yield self._of_the_call(parts.call(piece.call_id, tool.name, ""))
        elif piece.kind == "state":
            self._last_state += 1
            detail = {"type": "reasoning.encrypted", "index": self._last_state, "data": piece.text}
            yield self._chunk({"reasoning_details": [detail]})
        else:
            yield self._chunk({"content" if piece.kind == "text" else "reasoning_content": piece.text})

    def end(self, finish_reason: str, usage: Usage) -> Iterator[Event]:
        yield from self._close_custom_call()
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

    def _close_custom_call(self) -> Iterator[Event]:
        if self._custom is not None:
            yield self._of_the_call({"custom": {"input": parts.custom_input("".join(self._custom))}})
        self._custom = None

    def _of_the_call(self, more: Object) -> Event:
        return self._chunk({"tool_calls": [{"index": self._last_call, **more}]})

    def _chunk(self, delta: Object, finish_reason: str | None = None) -> Event:
        return {**self._envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
