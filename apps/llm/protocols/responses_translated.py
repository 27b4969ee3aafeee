"""The Responses API, for a provider that does not have it."""

import json
import time
from collections.abc import Iterator
from typing import Any

from apps.core.data.documents import read_loosely
from apps.core.data.text import well_formed
from apps.llm.pricing import Usage
from apps.llm.protocols import response_events
from apps.llm.protocols import translation as parts
from apps.llm.protocols.base import Event, Writer
from apps.llm.protocols.pieces import Piece, fresh_id
from apps.llm.protocols.translation import MARK, ClientTool, Translation
from apps.llm.provider_state import TOKEN_FIELD
from apps.llm.request_fields import Object, object_in, objects_in, parts_in, text_in, untranslatable
from apps.llm.response_fields import object_of, text_of

ENCRYPTED_REASONING = "reasoning.encrypted_content"
#: Id prefixes for a response or a reasoning item that SOIT made and no provider stores.
OWN_RESPONSE, _OWN_REASONING = "resp_soit", "rs_soit"

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_KNOWN = (
    *("input", "instructions", "previous_response_id", "store", "max_output_tokens", "max_tool_calls"),
    *("parallel_tool_calls", "text", "reasoning", "include", "stream_options"),
)
_KNOWN_IN_AN_ITEM = (
    *("type", "id", "status", "role", "content", "summary", "encrypted_content", TOKEN_FIELD),
    *("call_id", "name", "namespace", "arguments", "input", "output", "tools", "execution"),
)
_KNOWN_IN_A_PART = ("text", "refusal", "image_url", "detail", "file_url", "file_data", "filename")
_TOOL_SEARCH = ClientTool("tool_search", "tool_search")
#: What a provider's own tools did, in an earlier turn that was passed through.
_PROVIDER_TOOL_ITEMS = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools"),
)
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


def is_translated_reasoning(item: Object) -> bool:
    """Whether SOIT made this reasoning item in a translation. A provider would refuse its unknown id."""
    return str(item.get("id")).startswith(_OWN_REASONING)


def translate(request: Object) -> Translation:
    translation, reasoning, text = Translation(), object_in(request, "reasoning"), object_in(request, "text")
    if reasoning.get("max_tokens") is not None:
        raise untranslatable("reasoning.max_tokens", "A limit on reasoning")
    _declare(translation, request)
    if instructions := text_in(request, "instructions", default=""):
        translation.add("system", [parts.text_part(instructions)], "instructions")
    items = [("previous_response_id", item) for item in request[MARK].get("earlier", [])]
    items += [(f"input[{index}]", item) for index, item in enumerate(items_in(request))]
    for place, item in items:
        if item.get("type") == "configuration_update":
            translation.ignore_unknown(item, ("type", "id", "reasoning"))
            reasoning = {**reasoning, **object_in(item, "reasoning", place)}
        else:
            _add(translation, item, place)
    translation.ignored |= {
        *(
            f"reasoning.{name}"
            for name, value in reasoning.items()
            if value and name not in ("effort", "summary")
        ),
        *(f"text.{name}" for name, value in text.items() if value and name != "format"),
        *(["include"] if request.get("include") not in (None, [], [ENCRYPTED_REASONING]) else []),
    }
    return translation.finish(
        request,
        _KNOWN,
        tool_choice=_choice(translation, request.get("tool_choice")),
        response_format=_shape(object_in(text, "format", "text")),
        reasoning_effort=reasoning.get("effort"),
        **{name: request.get(name) for name in ("parallel_tool_calls", "temperature", "top_p")},
    )


def _declare(translation: Translation, holder: Object, place: str = "", namespace: str = "") -> list[str]:
    """Offers the tools that `holder` lists, and returns the names of their functions."""
    names = []
    for where, tool in objects_in(holder, "tools", place):
        if (kind := tool.get("type")) == "namespace":
            names += _declare(translation, tool, where, text_in(tool, "name", where))
            continue
        if kind not in ("function", "custom", "tool_search"):
            raise untranslatable(where, kind)
        named = (
            _TOOL_SEARCH
            if kind == "tool_search"
            else ClientTool(text_in(tool, "name", where), kind, namespace)
        )
        add = translation.add_custom_tool if kind == "custom" else translation.add_function
        about = [
            text_of(holder.get("description")) if namespace else "",
            text_in(tool, "description", where, ""),
        ]
        add(named, {**tool, "execution": None, "description": "\n\n".join(filter(None, about))}, where)
        names.append(named.function_name)
    return names


def _add(translation: Translation, item: Object, place: str) -> None:
    kind = text_in(item, "type", place, "") or "message"
    is_the_providers = kind in _PROVIDER_TOOL_ITEMS or item.get("execution") == "server"
    if not is_the_providers:
        translation.ignore_unknown(item, _KNOWN_IN_AN_ITEM, "input")
    if kind == "message":
        if (role := text_in(item, "role", place)) not in _ROLES:
            raise untranslatable(f"{place}.role", role)
        translation.add(_ROLES[role], _parts(translation, item, "content", place), place)
    elif kind == "agent_message":
        # A message between Codex's agents. `encrypted_content` is read as text, since only OpenAI would
        # really have encrypted it.
        said = objects_in(item, "content", place)
        texts = [
            text_in(part, "encrypted_content" if "encrypted_content" in part else "text", at)
            for at, part in said
        ]
        translation.add("user", map(parts.text_part, texts), place)
    elif kind == "reasoning":
        translation.add_state([item])
    elif kind == "additional_tools":
        _declare(translation, item, place)
    elif is_the_providers:
        translation.ignored.add(kind)
        _declare(translation, item if kind == "tool_search_output" else {}, place)
    elif kind in ("function_call", "custom_tool_call", "tool_search_call"):
        translation.add_call(text_in(item, "call_id", place), *_call_in(item, place))
        translation.add_state([item])
    elif kind in ("function_call_output", "custom_tool_call_output"):
        translation.add_result(text_in(item, "call_id", place), _parts(translation, item, "output", place))
    elif kind == "tool_search_output":
        found = ", ".join(_declare(translation, item, place)) or "none"
        translation.add_result(
            text_in(item, "call_id", place), [parts.text_part(f"Tools now available: {found}.")]
        )
    else:
        raise untranslatable(place, kind)


def _call_in(item: Object, place: str) -> tuple[ClientTool, str]:
    if item["type"] == "tool_search_call":
        return _TOOL_SEARCH, json.dumps(item.get("arguments"), ensure_ascii=False)
    if item["type"] == "custom_tool_call":
        return _named_in(item, place), parts.custom_arguments(text_in(item, "input", place))
    return _named_in(item, place), text_in(item, "arguments", place)


def _named_in(holder: Object, place: str) -> ClientTool:
    return ClientTool(text_in(holder, "name", place), namespace=text_in(holder, "namespace", place, ""))


def _parts(translation: Translation, holder: Object, name: str, place: str) -> list[Object]:
    for _, part in parts_in(holder, name, place):
        translation.ignore_unknown_in_part(part, *_KNOWN_IN_A_PART)
    return [
        {**_part(where, part), **parts.cache_marker(part)} for where, part in parts_in(holder, name, place)
    ]


def _part(place: str, part: Object) -> Object:
    if (kind := part.get("type")) in ("text", "input_text", "output_text", "refusal"):
        return parts.text_part(text_in(part, "refusal" if kind == "refusal" else "text", place))
    if kind == "input_image":
        # Only this API has `original`.
        detail = "high" if part.get("detail") == "original" else part.get("detail")
        return parts.image_part(text_in(part, "image_url", place), detail)
    if kind == "input_file":
        source = text_in(part, "file_url" if part.get("file_url") else "file_data", place)
        return parts.file_part(source, text_in(part, "filename", place, ""))
    raise untranslatable(place, kind)


def _choice(translation: Translation, given: Any) -> Any:
    if (kind := object_of(given).get("type")) in ("function", "custom"):
        return parts.forcing(_named_in(given, "tool_choice"))
    if kind == "allowed_tools":
        allowed = objects_in(given, "tools", "tool_choice")
        translation.keep_tools([_named_in(tool, place).function_name for place, tool in allowed])
        given = given.get("mode")
    if given not in (None, "auto", "none", "required"):
        raise untranslatable("tool_choice", kind or given)
    return given


def _shape(given: Object) -> Object | None:
    if (kind := given.get("type", "text")) == "json_schema":
        more = {name: given.get(name) for name in ("name", "description", "strict")}
        return parts.shaped(object_in(given, "schema", "text.format"), "text.format", **more)
    if kind not in ("text", "json_object"):
        raise untranslatable("text.format", kind)
    return None if kind == "text" else {"type": kind}


class ResponsesWriter(Writer):
    def __init__(self, model: str, request: Object, translation: Translation) -> None:
        self._translation = translation
        self.expects_reasoning = (
            isinstance(asked := request.get("include"), list) and ENCRYPTED_REASONING in asked
        )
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
        self._for_the_call: Object = {}
        self._texts: list[str] = []

    def start(self) -> Iterator[Event]:
        return response_events.opening(self._response)

    def add(self, piece: Piece) -> Iterator[Event]:
        if piece.kind == "state" and self._kind == "reasoning" and self._open is not None:
            self._open.item["encrypted_content"] = piece.text
            return
        if piece.kind == "state" and not self.expects_reasoning:
            self._for_the_call = {TOKEN_FIELD: piece.text}
            return
        if piece.kind in ("call", "state") or piece.kind != self._kind:
            yield from self._close("completed")
            self._kind = "arguments" if piece.kind == "call" else piece.kind
            self._open, self._texts = response_events.ItemEvents(len(self._output), self._item(piece)), []
            yield self._open.added()
            yield from (self._open.part_added(0, part) for part in self._open.parts())
        if piece.kind not in ("call", "state") and self._open is not None:
            self._texts.append(piece.text)
            # The other kinds of call can be read only once their arguments are whole.
            if piece.kind != "arguments" or self._open.item["type"] == "function_call":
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
        events.item["status"] = status
        if self._kind == "arguments":
            events.item |= self._for_the_call
            self._for_the_call = {}
        if (kind := events.item["type"]) == "custom_tool_call":
            events.item["input"] = parts.custom_input(text)
            yield events.delta(events.item["input"])
        elif self._kind == "arguments":
            events.item["arguments"] = text if kind == "function_call" else object_of(read_loosely(text))
        for part in events.parts():
            part["text"] = text
            yield from events.part_done(0, part)
        self._output.append(events.item)
        yield from events.done()

    def _item(self, piece: Piece) -> Object:
        if piece.kind == "call":
            return {**_call_of(self._translation.client_tool(piece.text)), "call_id": piece.call_id}
        if piece.kind == "text":
            part = {"type": "output_text", "text": "", "annotations": []}
            return {"id": fresh_id("msg_"), "type": "message", "role": "assistant", "content": [part]}
        reasoning = {"id": fresh_id(_OWN_REASONING), "type": "reasoning"}
        if piece.kind == "state":
            return {**reasoning, "summary": [], "encrypted_content": piece.text}
        return {**reasoning, "summary": [{"type": "summary_text", "text": ""}]}


def _call_of(tool: ClientTool) -> Object:
    if tool.kind == "tool_search":
        return {"id": fresh_id("tsc_"), "type": "tool_search_call", "execution": "client", "arguments": {}}
    named = {"name": tool.name, **({"namespace": tool.namespace} if tool.namespace else {})}
    if tool.kind == "custom":
        return {"id": fresh_id("ctc_"), "type": "custom_tool_call", **named}
    return {"id": fresh_id("fc_"), "type": "function_call", **named}
