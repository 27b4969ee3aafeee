"""Anthropic's Messages API."""

import json
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from apps.core.data.documents import read_loosely
from apps.llm import provider_state
from apps.llm.completions import ToolCall
from apps.llm.pricing import count, merge_usage, read_message_usage
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.upstream import closed_schemas
from apps.llm.upstream.adaptation import instruct, is_forced
from apps.llm.upstream.base import Api, parts_of, text_in

if TYPE_CHECKING:
    from apps.llm.providers import ProviderKind

LEAST_THINKING_TOKENS = 1024
#: For a model that takes a budget for its thinking, and not an effort.
THINKING_BUDGETS = {"low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16384}

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class MessagesApi(Api):
    route = "messages"
    needs_output_limit = True
    limits_argument_names = True
    takes_media_in_results = True

    def __init__(self, provider: "ProviderKind") -> None:
        super().__init__(provider)
        self._usage: Object = {}
        #: Both keyed by the content block's index.
        self._calls: dict[int, ToolCall] = {}
        self._thinking: dict[int, Object] = {}

    @property
    def takes_schema_with_tools(self) -> bool:
        return True

    def output_schema(self, schema: Object) -> Object | None:
        if self.provider.listing.lacks("native_structured_output"):
            return None
        closed, left_out = closed_schemas.close(schema)
        self.ignored |= {f"json_schema.{keyword}" for keyword in left_out}
        return closed

    def binds(self, state: Object) -> bool:
        return True

    def body(self, request: Object, limit: int | None) -> Object:
        assert limit is not None
        shape = request.get("response_format", {})
        if shape.get("type") == "json_object":
            instruct(request, "Answer with one JSON object.")
        thinking, effort = self._thinking_for(request, limit)
        if thinking.get("type", "disabled") != "disabled":
            self.leave_out(request, "temperature", "top_p")
        elif "temperature" in request:
            if request["temperature"] > 1:
                request["temperature"] = 1
                self.ignored.add("temperature")
            # Newer models refuse the two together.
            self.leave_out(request, "top_p")
        messages, stop = request["messages"], request.get("stop")
        output = {
            "effort": effort,
            "format": "json_schema" in shape
            and {"type": "json_schema", "schema": shape["json_schema"]["schema"]},
        }
        optional = {
            "system": _blocks(messages[0]) if messages[0]["role"] == "system" else None,
            **self._offer(request),
            "thinking": thinking,
            "output_config": {name: value for name, value in output.items() if value},
            "stop_sequences": [stop] if isinstance(stop, str) else stop,
        }
        return {
            "model": self.provider.model.model,
            "max_tokens": limit,
            "messages": _turns(messages),
            **{name: value for name, value in optional.items() if value},
            **{name: request[name] for name in ("temperature", "top_p", "inference_geo") if name in request},
            "stream": True,
        }

    def _thinking_for(self, request: Object, limit: int) -> tuple[Object, str | None]:
        """The body's `thinking` object, and the effort for its `output_config`."""
        listing, effort = self.provider.listing, request.get("reasoning_effort")
        level = "low" if effort == "minimal" else effort
        if effort is None:
            return {}, None
        if effort == "none":
            if listing.supports("between_tools_thinking"):
                return {"type": "between_tools"}, None
            if listing.facts.get("thinking_always_on"):
                return {}, "low"
            return ({"type": "disabled"} if listing.facts.get("thinking_on_by_default") else {}), None
        if level in THINKING_BUDGETS and listing.supports("adaptive_thinking"):
            return {"type": "adaptive", "display": "summarized"}, level
        can_think = limit > LEAST_THINKING_TOKENS and not is_forced(request.get("tool_choice"))
        if level in THINKING_BUDGETS and listing.supports("reasoning") and can_think and _may_think(request):
            budget = min(THINKING_BUDGETS[level], max(limit // 2, LEAST_THINKING_TOKENS))
            return {"type": "enabled", "budget_tokens": budget}, None
        self.leave_out(request, "reasoning_effort")
        return {}, None

    def _offer(self, request: Object) -> Object:
        if "tools" not in request:
            # Earlier calls need their tools to be declared.
            names = {
                call["function"]["name"] for one in request["messages"] for call in one.get("tool_calls", [])
            }
            tools = [{"name": name, "input_schema": {"type": "object"}} for name in sorted(names)]
            return {"tools": tools, "tool_choice": {"type": "none"}} if tools else {}
        choice = request.get("tool_choice")
        if isinstance(choice, dict):
            choice = {"type": "tool", "name": choice["function"]["name"]}
        elif choice is not None:
            choice = {"type": "any" if choice == "required" else choice}
        if request.get("parallel_tool_calls") is False and choice != {"type": "none"}:
            choice = {**(choice or {"type": "auto"}), "disable_parallel_tool_use": True}
        return {"tools": [self._tool(tool) for tool in request["tools"]], "tool_choice": choice}

    def _tool(self, tool: Object) -> Object:
        function = tool["function"]
        # Anthropic's strict mode takes only a few tools, with simple schemas.
        self.leave_out(function, "strict")
        described = {"description": function["description"]} if function["description"] else {}
        return {
            "name": function["name"],
            **described,
            "input_schema": function["parameters"],
            **_marker(tool),
        }

    def read(self, chunk: Object) -> str:
        kind, index, delta = chunk.get("type"), count(chunk, "index"), object_of(chunk.get("delta"))
        if kind is None:
            raise ValueError("Not an event of a message's stream.")
        if kind in ("message", "message_start"):
            return self._read_message(object_of(chunk.get("message", chunk)))
        if kind == "content_block_start":
            return self._begin(index, object_of(chunk.get("content_block")))
        if kind == "content_block_delta":
            return self._continue(index, delta)
        if kind == "content_block_stop":
            self._end(index)
        elif kind == "message_delta":
            self._read_message({**delta, "usage": chunk.get("usage")})
        return ""

    def _read_message(self, message: Object) -> str:
        """Reads a message's start, its end, or a whole message. Returns the text that it adds."""
        completion, text = self.completion, ""
        completion.has_choice = True
        self._usage = merge_usage(self._usage, message.get("usage"))
        completion.usage = read_message_usage({"usage": self._usage})
        for index, block in enumerate(objects_of(message.get("content"))):
            text += self._begin(index, block)
            self._end(index)
        if reason := text_of(message.get("stop_reason")):
            completion.finish_reason = _FINISH_REASONS.get(reason, reason)
            completion.stop_reason = reason if reason == "model_context_window_exceeded" else ""
        return text

    def _begin(self, index: int, block: Object) -> str:
        if block.get("type") == "tool_use":
            self._calls[index] = self.completion.begin_call(
                text_of(block.get("id")), text_of(block.get("name"))
            )
            if block.get("input"):
                self.completion.add_arguments(self._calls[index], json.dumps(block["input"]))
        elif block.get("type") in ("thinking", "redacted_thinking"):
            self._thinking[index] = dict(block)
            self.completion.add_reasoning(text_of(block.get("thinking")))
            # Count the answer as begun: thinking may be under way, and billed, with no text to show.
            self.completion.size += 1
        return self.completion.add_text(text_of(block.get("text")))

    def _continue(self, index: int, delta: Object) -> str:
        if index in self._calls:
            self.completion.add_arguments(self._calls[index], text_of(delta.get("partial_json")))
        elif (block := self._thinking.get(index)) is not None:
            self.completion.add_reasoning(text_of(delta.get("thinking")))
            for name in delta.keys() & {"thinking", "signature"}:
                block[name] = text_of(block.get(name)) + text_of(delta[name])
        return self.completion.add_text(text_of(delta.get("text")))

    def _end(self, index: int) -> None:
        # Thinking that was cut off has no signature, and could not be sent back.
        if (block := self._thinking.pop(index, {})).get("signature") or block.get("data"):
            self.completion.keep_block(block)


def effort_for(thinking_budget: int) -> str:
    """The highest reasoning effort that fits a thinking budget, of those that every reasoning model has."""
    return next((level for level in ("high", "medium") if THINKING_BUDGETS[level] <= thinking_budget), "low")


def _may_think(request: Object) -> bool:
    """Whether thinking with a budget may be turned on.

    It cannot begin between a tool call and its result, as it would after a fallback.
    """
    messages = request["messages"]
    answers = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    turn = takewhile(lambda place: "tool_calls" in messages[place], reversed(answers))
    return all("state" in messages[place] for place in list(turn)[-1:])


def _turns(messages: list[Object]) -> list[Object]:
    turns: list[Object] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] == "system" or not (blocks := _blocks(message)):
            continue
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _blocks(message: Object) -> list[Object]:
    blocks: list[Object]
    if message["role"] == "tool":
        blocks = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], **_result(message)}]
    elif message["role"] == "assistant":
        blocks = [_answer_block(message, *part) for part in provider_state.in_order(message)]
    else:
        blocks = [{**_block(part), **_marker(part)} for part in parts_of(message["content"])]
    # The API refuses text that is blank, and a marker on thinking.
    blocks = [block for block in blocks if block.get("text", "-").strip()]
    for block in [one for one in blocks if "thinking" not in one["type"]][-1:]:
        block |= _marker(message)
    return blocks


def _result(message: Object) -> Object:
    parts = [part for part in parts_of(message["content"]) if part.get("text", "-").strip()]
    if any(part["type"] != "text" for part in parts):
        return {"content": list(map(_block, parts))}
    return {"content": text_in(parts)} if parts else {}


def _answer_block(message: Object, kind: str, part: Any) -> Object:
    if kind != "call":
        return {"type": "text", "text": part} if kind == "text" else dict(part)
    call = message["tool_calls"][part]
    arguments = object_of(read_loosely(call["function"]["arguments"]))
    return {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments}


def _block(part: Object) -> Object:
    if part["type"] == "image_url":
        return {"type": "image", "source": _source(part["image_url"]["url"])}
    if part["type"] == "file":
        file = part["file"]
        return {"type": "document", "source": _source(file.get("file_url") or file["file_data"])}
    return {"type": "text", "text": part["text"]}


def _source(url: str) -> Object:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    heading, _, data = url.removeprefix("data:").partition(",")
    return {"type": "base64", "media_type": heading.partition(";")[0], "data": data}


def _marker(holder: Object) -> Object:
    return {"cache_control": holder["cache_control"]} if "cache_control" in holder else {}
