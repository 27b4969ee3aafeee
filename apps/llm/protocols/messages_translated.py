"""Anthropic's messages, for a provider that speaks another protocol."""

import json
from collections.abc import Iterator
from typing import Any

from apps.llm.pricing import Usage, count
from apps.llm.protocols import translation as parts
from apps.llm.protocols.base import Event, Writer
from apps.llm.protocols.pieces import Piece, fresh_id
from apps.llm.protocols.translation import MARK, ClientTool, Translation
from apps.llm.provider_state import TOKEN_FIELD
from apps.llm.providers import ProviderKind
from apps.llm.request_fields import Object, object_in, objects_in, parts_in, text_in, untranslatable
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.upstream.messages import effort_for

#: The placeholder signature for thinking whose provider needs no state back.
UNSIGNED = "unsigned"

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "arguments": ("input_json_delta", "partial_json"),
}
_KNOWN = (
    *("messages", "system", "max_tokens", "stop_sequences", "thinking", "output_config", "output_format"),
    "prefill",
)
_KNOWN_IN_A_BLOCK = ("text", "source", "title", "context", "content", "citations", "tool", "tool_name")
#: What a provider's own tools did, in an earlier turn that was passed through.
_PROVIDER_TOOL_BLOCKS = ("server_tool_use", "mcp_tool_use", "_tool_result")


def translate(request: Object, provider: ProviderKind) -> Translation:
    if request.get("prefill"):
        raise untranslatable("prefill", "prefill")
    if request.get("max_tokens") == 0:
        raise untranslatable("max_tokens", "Warming the cache")
    translation = Translation()
    translation.ignored |= request[MARK].get("headers", {}).keys() & {"anthropic-beta"}
    reader = _Reader(translation, request)
    translation.add("system", reader.parts(request, "system"), "system")
    for place, message in objects_in(request, "messages"):
        reader.add(message, place)
    translation.keep_tools(reader.offered)
    choice = object_in(request, "tool_choice")
    translation.ignore_unknown(object_in(request, "output_config"), ("effort", "format"))
    translation.ignore_unknown(choice, ("type", "name", "disable_parallel_tool_use"), "tool_choice")
    translation.ignore_unknown(object_in(request, "thinking"), ("type", "budget_tokens"), "thinking")
    budget = count(request, "thinking", "budget_tokens")
    takes_budget = "thinking_budget" in provider.optional_fields and provider.listing.supports("reasoning")
    if budget and not takes_budget:
        translation.ignored.add("budget_tokens")
    return translation.finish(
        request,
        _KNOWN,
        tool_choice=_choice(choice),
        parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
        response_format=_shape(request),
        stop=request.get("stop_sequences") or None,
        reasoning_effort=None if budget and takes_budget else _effort(translation, request, provider),
        thinking_budget=budget if budget and takes_budget else None,
        **{name: request.get(name) for name in ("temperature", "top_p")},
    )


class _Reader:
    def __init__(self, translation: Translation, request: Object) -> None:
        self._translation = translation
        #: The tools that the model may call now. A deferred one joins them when a block refers to it.
        self.offered: set[str] = set()
        for place, tool in objects_in(request, "tools"):
            name = self._declare(tool, place)
            if not tool.get("defer_loading"):
                self.offered.add(name)

    def add(self, message: Object, place: str) -> None:
        if (role := message.get("role")) not in ("user", "assistant", "system"):
            raise untranslatable(f"{place}.role", role)
        translation, content = self._translation, []
        translation.ignore_unknown(message, ("role", "content"))
        for where, block in parts_in(message, "content", place):
            if (kind := text_of(block.get("type"))) == "tool_result":
                said = [parts.text_part("The tool reported an error.")] if block.get("is_error") else []
                translation.ignore_unknown_in_part(block, "tool_use_id", "content", "is_error")
                translation.add_result(
                    text_in(block, "tool_use_id", where), said + self.parts(block, "content", where)
                )
                translation.mark(block)
            elif kind == "tool_use":
                translation.ignore_unknown_in_part(block, "id", "name", "input")
                arguments = json.dumps(object_in(block, "input", where), ensure_ascii=False)
                translation.add_call(
                    text_in(block, "id", where), ClientTool(text_in(block, "name", where)), arguments
                )
                translation.mark(block)
                translation.add_state([block])
            elif kind in ("thinking", "redacted_thinking"):
                translation.add_state([block])
            elif kind.endswith(_PROVIDER_TOOL_BLOCKS):
                translation.ignored.add(kind)
            else:
                content += self._block(block, where)
        translation.add(str(role), content, place)

    def parts(self, holder: Object, name: str, place: str = "") -> list[Object]:
        return [part for where, block in parts_in(holder, name, place) for part in self._block(block, where)]

    def _block(self, block: Object, place: str) -> list[Object]:
        found = list(self._parts_of(block, place))
        if found:
            found[-1] |= parts.cache_marker(block)
        if block.get("citations"):
            self._translation.ignored.add("citations")
        self._translation.ignore_unknown_in_part(block, *_KNOWN_IN_A_BLOCK)
        return found

    def _parts_of(self, block: Object, place: str) -> Iterator[Object]:
        if (kind := block.get("type")) == "text":
            yield parts.text_part(text_in(block, "text", place))
        elif kind == "image":
            yield parts.image_part(_url_of(object_in(block, "source", place), f"{place}.source"))
        elif kind in ("document", "search_result"):
            yield from self._document(block, place)
        elif kind == "compaction" and text_of(block.get("content")):
            yield parts.text_part(block["content"])
        elif kind == "tool_reference":
            name = ClientTool(text_in(block, "tool_name", place)).function_name
            self.offered.add(name)
            yield parts.text_part(f"The tool {name} is now available.")
        elif kind in ("tool_addition", "tool_removal"):
            tool, place = object_in(block, "tool", place), f"{place}.tool"
            if tool.get("type") == "tool_definition":
                name = self._declare(object_in(tool, "definition", place), f"{place}.definition")
            else:
                name = ClientTool(text_in(tool, "name", place)).function_name
            (self.offered.add if kind == "tool_addition" else self.offered.discard)(name)
        else:
            raise untranslatable(place, kind)

    def _document(self, block: Object, place: str) -> Iterator[Object]:
        if about := "\n".join(
            filter(None, (text_of(block.get(name)) for name in ("title", "source", "context")))
        ):
            yield parts.text_part(about)
        if block["type"] == "search_result":
            yield from self.parts(block, "content", place)
            return
        source, place = object_in(block, "source", place), f"{place}.source"
        if source.get("type") == "text":
            yield parts.text_part(text_in(source, "data", place))
        elif source.get("type") == "content":
            yield from self.parts(source, "content", place)
        else:
            yield parts.file_part(_url_of(source, place))

    def _declare(self, tool: Object, place: str) -> str:
        if tool.get("type") not in (None, "custom"):
            raise untranslatable(place, tool["type"])
        named = ClientTool(text_in(tool, "name", place))
        self._translation.add_function(named, {**tool, "defer_loading": None}, place, "input_schema")
        return named.function_name


def _url_of(source: Object, place: str) -> str:
    if source.get("type") == "url":
        return text_in(source, "url", place)
    return f"data:{text_in(source, 'media_type', place)};base64,{text_in(source, 'data', place)}"


def _choice(choice: Object) -> Any:
    if (kind := choice.get("type")) == "tool":
        return parts.forcing(ClientTool(text_in(choice, "name", "tool_choice")))
    if choice and str(kind) not in _CHOICES:
        raise untranslatable("tool_choice", kind)
    return _CHOICES.get(str(kind))


def _effort(translation: Translation, request: Object, provider: ProviderKind) -> str | None:
    """The reasoning effort to send, or None if the model is not known to reason.

    Claude Code asks every model to think, and some servers refuse an effort for a model that cannot.
    """
    thinking = object_in(request, "thinking")
    efforts = [
        object_of(one.get("output_config")).get("effort")
        for one in (request, *objects_of(request["messages"]))
    ]
    effort = next(filter(None, map(text_of, reversed(efforts))), None)
    if not provider.listing.supports("reasoning"):
        translation.ignored |= {name for name, value in (("thinking", thinking), ("effort", effort)) if value}
        return None
    if thinking.get("type") == "disabled":
        return "none"
    if budget := count(thinking, "budget_tokens"):
        return effort_for(budget)
    return effort


def _shape(request: Object) -> Object | None:
    place = "output_config.format"
    wanted = object_in(object_in(request, "output_config"), "format", "output_config") or object_in(
        request, "output_format"
    )
    return parts.shaped(object_in(wanted, "schema", place), place) if wanted else None


class MessagesWriter(Writer):
    def __init__(self, model: str, request: Object, translation: Translation) -> None:
        self._model, self._translation = model, translation
        self.expects_reasoning = object_of(request.get("thinking")).get("type", "disabled") != "disabled"
        self._index, self._open = -1, ""
        self._for_the_call: Object = {}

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
            name = self._translation.client_tool(piece.text).name
            yield from self._begin(
                "arguments",
                {"type": "tool_use", "id": piece.call_id, "name": name, "input": {}, **self._for_the_call},
            )
            self._for_the_call = {}
        elif piece.kind == "state" and not self.expects_reasoning and self._open != "arguments":
            self._for_the_call = {TOKEN_FIELD: piece.text}
        elif piece.kind == "state" and self._open == "reasoning":
            yield from self._close(signature=piece.text)
        elif piece.kind == "state":
            yield from self._begin("state", {"type": "redacted_thinking", "data": piece.text})
        elif piece.kind != "reasoning" or self.expects_reasoning:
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

    def _close(self, signature: str = UNSIGNED) -> Iterator[Event]:
        if self._open == "reasoning":
            yield self._delta("signature_delta", "signature", signature)
        if self._open:
            yield {"type": "content_block_stop", "index": self._index}
        self._open = ""

    def _delta(self, kind: str, field: str, text: str) -> Event:
        return {"type": "content_block_delta", "index": self._index, "delta": {"type": kind, field: text}}
