"""Anthropic's messages."""

import copy
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from apps.core.data.documents import read_json
from apps.core.data.text import well_formed
from apps.core.errors import Invalid
from apps.llm import provider_tools
from apps.llm.pricing import Usage, count, merge_usage, read_message_usage
from apps.llm.protocols import messages_native, messages_translated, views
from apps.llm.protocols.base import Assembler, Event, Fragment, Joined, PassThroughContext, Protocol, Writer
from apps.llm.protocols.translation import Translation
from apps.llm.provider_tools import Offer
from apps.llm.providers import ProviderKind
from apps.llm.request_fields import Object, objects_in, whole_number_in
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.upstream.messages import MessagesApi

#: Anthropic defines these, and the client runs them.
_RUN_BY_THE_CLIENT = ("custom", "bash_", "text_editor_", "computer_", "memory_", "browser_toolset_")
_EMPTY_TEXT = {"type": "text", "text": ""}
_STREAMED_FIELDS = {"text": ("text",), "thinking": ("thinking", "signature")}


class Messages(Protocol):
    name = "messages"
    api = MessagesApi
    limit_fields = ("max_tokens",)
    own_names = {
        "stop": "stop_sequences",
        "reasoning_effort": "thinking",
        "parallel_tool_calls": "disable_parallel_tool_use",
    }
    shared_state = ("container", "thread", "resumption")

    def check(self, request: Object) -> None:
        if not list(objects_in(request, "messages")):
            raise Invalid({"messages": "Give at least one."})

    def is_native_to(self, provider: ProviderKind, request: Object) -> bool:
        return provider.api is MessagesApi

    def limit_in(self, request: Object) -> int | None:
        """The request's `max_tokens`. Zero is valid, and asks only for the prompt to be cached."""
        return whole_number_in(request, "max_tokens", least=0)

    def provider_tools(self, request: Object) -> Iterator[Offer]:
        for place, tool in provider_tools.declared_in(request, "messages"):
            if not is_run_by_the_client(tool):
                yield Offer(place, str(tool["type"]), tool)
        if request.get("mcp_servers"):
            yield Offer("mcp_servers", "mcp")

    def native_body(self, arguments: Object, context: PassThroughContext) -> Object:
        return messages_native.body_for(arguments, context)

    def translate(self, arguments: Object, provider: ProviderKind) -> Translation:
        return messages_translated.translate(arguments, provider)

    def writer(self, model: str, request: Object, translation: Translation) -> Writer:
        return messages_translated.MessagesWriter(model, request, translation)

    def assembler(self) -> Assembler:
        return _Assembler()

    def is_whole(self, body: Object) -> bool:
        return isinstance(body.get("content"), list)

    def is_opening(self, event: Event) -> bool:
        # Thinking is not held back: minutes may pass before its first word, and clients give up on silence.
        return event.get("type") in ("message_start", "ping") or event.get("content_block") == _EMPTY_TEXT

    def is_last(self, event: Event) -> bool:
        return event.get("type") == "message_stop"

    def joined_in(self, event: Event) -> Iterator[Joined]:
        """Clients join a block's deltas to its start, and then the text or the thinking of all blocks."""
        index = count(event, "index")
        blocks = objects_of(object_of(event.get("message")).get("content"))
        for holder in (*blocks, object_of(event.get("content_block"))):
            for name in filter(lambda name: text_of(holder.get(name)), _STREAMED_FIELDS):
                yield holder, name, (name, (index, name))
        delta = object_of(event.get("delta")) if event.get("type") == "content_block_delta" else {}
        for name, value in delta.items():
            if name != "type" and text_of(value):
                yield delta, name, (name, (index, name)) if name in _STREAMED_FIELDS else ((index, name),)

    def fragments(self, event: Event) -> Iterator[Fragment]:
        delta = object_of(event.get("delta")) if event.get("type") == "content_block_delta" else {}
        for name, value in delta.items():
            if name not in ("type", "signature") and text_of(value):
                index = count(event, "index")
                yield Fragment(
                    delta, name, (0, index, name), partial(_delta, index, str(delta.get("type")), name)
                )

    def ends_texts(self, event: Event) -> Iterable[Any]:
        return [0] if event.get("type") in ("content_block_stop", "message_delta") else []

    def events_of(self, result: Object) -> Iterator[Event]:
        closing = closing_event(result)
        yield {
            "type": "message_start",
            "message": {
                **result,
                **dict.fromkeys(closing["delta"]),
                "content": [],
                "usage": closing["usage"],
            },
        }
        for index, block in enumerate(objects_of(result.get("content"))):
            yield from events_of_block(index, block)
        yield closing

    def last_event(self, result: Object) -> Event:
        return {"type": "message_stop"}

    def usage(self, result: Object) -> Usage | None:
        return read_message_usage(result)

    def uses(self, request: Object, result: Object) -> Counter[str]:
        blocks = objects_of(result.get("content"))
        seen = Counter(
            text_of(block.get("name")) for block in blocks if block.get("type") == "server_tool_use"
        )
        seen["mcp"] = sum(block.get("type") == "mcp_tool_use" for block in blocks)
        billed = object_of(object_of(result.get("usage")).get("server_tool_use"))
        return seen | Counter({name.removesuffix("_requests"): count(billed, name) for name in billed})

    def view(self, message: Object) -> views.Message:
        return views.of_anthropic_message(message)

    def messages_in(self, result: Object) -> list[Object]:
        return [{"role": views.ASSISTANT, "content": result.get("content")}]

    def text_and_tool_names(self, result: Object) -> tuple[str, list[str]]:
        blocks = objects_of(result.get("content"))
        names = [text_of(block.get("name")) for block in blocks if block.get("type") == "tool_use"]
        return "".join(text_of(block.get("text")) for block in blocks), names


def is_run_by_the_client(tool: Object) -> bool:
    return str(tool.get("type") or "custom").startswith(_RUN_BY_THE_CLIENT)


def events_of_block(index: int, block: Object) -> Iterator[Event]:
    streamed = _STREAMED_FIELDS.get(str(block.get("type")), ())
    start = {**block, **dict.fromkeys(streamed, ""), **({"input": {}} if "input" in block else {})}
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from (_delta(index, f"{name}_delta", name, text_of(block.get(name))) for name in streamed)
    if "input" in block:
        yield _delta(index, "input_json_delta", "partial_json", json.dumps(block["input"]))
    yield {"type": "content_block_stop", "index": index}


def closing_event(result: Object) -> Event:
    ending = {name: result.get(name) for name in ("stop_reason", "stop_sequence")}
    usage = {"input_tokens": 0, "output_tokens": 0, **object_of(result.get("usage"))}
    return {"type": "message_delta", "delta": ending, "usage": usage}


def _delta(index: int, kind: str, field: str, text: str) -> Event:
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: text}}


class _Assembler(Assembler):
    def __init__(self) -> None:
        self._message: Object = {}
        self._blocks: dict[int, Object] = {}
        self._texts: dict[tuple[int, str], list[str]] = {}

    def add(self, event: Event) -> str:
        kind, index, delta = event.get("type"), count(event, "index"), object_of(event.get("delta"))
        if kind == "message_start":
            self._message = copy.deepcopy(object_of(event.get("message")))
            self._blocks |= enumerate(objects_of(self._message.get("content")))
        elif kind == "content_block_start":
            self._blocks[index] = copy.deepcopy(object_of(event.get("content_block")))
            self.size += len(json.dumps(self._blocks[index]))
        elif kind == "content_block_delta" and index in self._blocks:
            for name, value in delta.items():
                if name != "type" and isinstance(value, str):
                    self._texts.setdefault((index, name), []).append(value)
                    self.size += len(value)
            if citation := delta.get("citation"):
                block = self._blocks[index]
                block["citations"] = [*objects_of(block.get("citations")), citation]
                self.size += len(json.dumps(citation))
            return text_of(delta.get("text"))
        elif kind == "message_delta":
            usage = merge_usage(object_of(self._message.get("usage")), event.get("usage"))
            self._message |= {**delta, "usage": usage}
        self.is_complete |= bool(self._message) and kind == "message_stop"
        return ""

    def result(self) -> Object:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, name), pieces in self._texts.items():
            text = well_formed("".join(pieces))
            if name == "partial_json":
                blocks[index]["input"] = _input_from(text)
            else:
                blocks[index][name] = text_of(blocks[index].get(name)) + text
        return {**self._message, "content": list(blocks.values())}


def _input_from(text: str) -> Object:
    """Parses a tool call's input.

    The protocol allows only an object, so anything else is wrapped in one and not lost.
    """
    try:
        value = read_json(text.strip() or "{}")
    except Invalid:
        value = None
    return value if isinstance(value, dict) else {"INVALID_JSON": text}
