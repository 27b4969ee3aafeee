"""OpenAI's Responses API. The provider stores nothing: its reasoning comes and goes back encrypted."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from apps.llm import notices, provider_state
from apps.llm.completions import ToolCall
from apps.llm.pricing import count, read_response_usage
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.upstream.base import Api, parts_of, text_in

if TYPE_CHECKING:
    from apps.llm.providers import ProviderKind

_BREAKPOINT = "prompt_cache_breakpoint"
_CUT_SHORT = {"max_output_tokens": "length", "max_tokens": "length"}
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


class ResponsesApi(Api):
    route = "responses"
    least_output_limit = 16
    takes_media_in_results = True

    def __init__(self, provider: "ProviderKind") -> None:
        super().__init__(provider)
        #: All keyed by an item's index in the output.
        self._calls: dict[int, ToolCall] = {}
        self._begun: set[int] = set()
        self._streamed: set[int] = set()
        self._done: set[int] = set()

    def takes_cache_breakpoint(self, holder: Object) -> bool:
        is_input = holder.get("role") != "assistant" and "function" not in holder
        return is_input and "prompt_cache_options" in self.provider.optional_fields

    def body(self, request: Object, limit: int | None) -> Object:
        self.leave_out(request, "stop")
        messages = request.pop("messages")
        instructions = (
            text_in(messages.pop(0)["content"]) if messages[1:] and _is_plain(messages[0], "system") else ""
        )
        text = {
            "format": _format(request.pop("response_format", None)),
            "verbosity": request.pop("verbosity", None),
        }
        effort, choice = request.pop("reasoning_effort", None), request.pop("tool_choice", None)
        may_reason = not self.provider.listing.lacks("reasoning")
        optional = {
            "instructions": instructions or None,
            # Left unsaid, `strict` would make every argument required.
            "tools": [
                {"type": "function", "strict": False, **tool["function"]} for tool in request.pop("tools", [])
            ],
            "tool_choice": {"type": "function", **choice["function"]} if isinstance(choice, dict) else choice,
            "text": {name: value for name, value in text.items() if value},
            "reasoning": effort and {"effort": effort},
            "include": ["reasoning.encrypted_content"] if may_reason else None,
            "max_output_tokens": limit,
        }
        return {
            **request,
            "model": self.provider.model.model,
            "input": [item for message in messages for item in _items(message)],
            **{name: value for name, value in optional.items() if value},
            "store": False,
            "stream": True,
        }

    def read(self, chunk: Object) -> str:
        kind, place, delta = (
            text_of(chunk.get("type")),
            count(chunk, "output_index"),
            text_of(chunk.get("delta")),
        )
        if "choices" in chunk or not (kind or "output" in chunk):
            raise ValueError("Not an event of a response.")
        self.completion.has_choice = True
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._streamed.add(place)
            self.completion.refused |= kind == "response.refusal.delta"
            return self.completion.add_text(delta)
        if kind in _REASONING_DELTAS:
            self._streamed.add(place)
            self.completion.add_reasoning(delta)
        elif kind == "response.function_call_arguments.delta" and place in self._calls:
            self._streamed.add(place)
            self.completion.add_arguments(self._calls[place], delta)
        elif kind == "response.output_item.added":
            return self._begin(place, object_of(chunk.get("item")))
        elif kind == "response.output_item.done":
            return self._end(place, object_of(chunk.get("item")))
        elif kind in ("response.completed", "response.incomplete", ""):
            return self._finish(object_of(chunk.get("response", chunk)))
        return ""

    def _begin(self, place: int, item: Object) -> str:
        if place in self._begun:
            return ""
        self._begun.add(place)
        if item.get("type") == "reasoning":
            # Count the answer as begun: reasoning is under way, and billed, with no text to show yet.
            self.completion.size += 1
        elif item.get("type") == "function_call":
            call = self.completion.begin_call(text_of(item.get("call_id")), text_of(item.get("name")))
            call.state, self._calls[place] = _picked(item, "id"), call
        elif item.get("type") == "message":
            between = self.completion.add_text("\n\n") if any(self.completion.texts) else ""
            self.completion.keep_block(_picked(item, "type", "id", "phase"))
            return between
        return ""

    def _end(self, place: int, item: Object) -> str:
        """Finishes an output item, reading its content if it was not streamed.

        Some servers send an item only whole.
        """
        if place in self._done:
            return ""
        self._done.add(place)
        text, is_news = self._begin(place, item), place not in self._streamed
        said = objects_of(item.get("content")) or objects_of(item.get("summary"))
        self.completion.refused |= any(part.get("refusal") for part in said)
        whole = "".join(text_of(part.get("text") or part.get("refusal")) for part in said) if is_news else ""
        if item.get("type") == "reasoning":
            self.completion.add_reasoning(whole)
            # With neither field, the item could only be looked up at the provider, which stored nothing.
            if item.get("encrypted_content") or item.get("content"):
                kept = _picked(item, "type", "id", "content", "encrypted_content")
                self.completion.keep_block({**kept, "summary": objects_of(item.get("summary"))})
        elif place in self._calls and is_news:
            self.completion.add_arguments(self._calls[place], text_of(item.get("arguments")))
        elif item.get("type") == "message":
            text += self.completion.add_text(whole)
        return text

    def _finish(self, response: Object) -> str:
        items = enumerate(objects_of(response.get("output")))
        text = "".join(self._end(place, item) for place, item in items)
        self.completion.usage = read_response_usage(response)
        if response.get("status") == "incomplete":
            reason = text_of(object_of(response.get("incomplete_details")).get("reason")) or "incomplete"
            self.completion.finish_reason = _CUT_SHORT.get(reason, reason)
        else:
            self.completion.finish_reason = "tool_calls" if self.completion.calls else "stop"
        return text


def _items(message: Object) -> Iterator[Object]:
    if message["role"] == "assistant":
        yield from _answer_items(message)
        return
    parts = parts_of(message["content"])
    parts[-1:] = [{**part, **_picked(message, _BREAKPOINT)} for part in parts[-1:]]
    content = (
        text_in(parts)
        if _is_plain(message, message["role"])
        else [{**_part(part), **_picked(part, _BREAKPOINT)} for part in parts]
    )
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
    else:
        yield {"role": message["role"], "content": content}


def _is_plain(message: Object, role: str) -> bool:
    """Whether the message has this role, and only text with no cache marker."""
    is_text = all(part.keys() == {"type", "text"} for part in parts_of(message["content"]))
    return message["role"] == role and is_text and _BREAKPOINT not in message


def _answer_items(message: Object) -> list[Object]:
    """Converts an earlier answer to input items.

    The API wants a reasoning item together with the item that followed it, and knows both by id.
    """
    if notices.is_in(message["content"]):
        # The gates took a call out of this answer, and its reasoning is tied to the items that it had.
        message = {**message, "state": {}}
    parts = list(provider_state.in_order(message))
    has_reasoning = any(kind == "block" and part["type"] == "reasoning" for kind, part in parts)
    items: list[Object] = []
    heading: Object = {}
    for kind, part in parts:
        if kind == "call":
            call = message["tool_calls"][part]
            own = provider_state.of_call(message, part) if has_reasoning else {}
            items.append({**own, "type": "function_call", "call_id": call["id"], **call["function"]})
        elif kind == "text" and has_reasoning and "id" in heading:
            content = [{"type": "output_text", "text": part, "annotations": []}]
            items.append({**heading, "role": "assistant", "status": "completed", "content": content})
            heading = {}
        elif kind == "text":
            items.append({"role": "assistant", "content": part, **_picked(heading, "phase")})
        elif part["type"] == "message":
            heading = part
        else:
            items.append(part)
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items


def _part(part: Object) -> Object:
    if part["type"] == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    if part["type"] == "file":
        file = part["file"]
        return {"type": "input_file", **(_picked(file, "file_url") or file)}
    return {"type": "input_text", "text": part["text"]}


def _format(shape: Object | None) -> Object | None:
    if shape is None or "json_schema" not in shape:
        return shape
    return {"type": "json_schema", "strict": False, **shape["json_schema"]}


def _picked(holder: Object, *names: str) -> dict[str, Any]:
    return {name: holder[name] for name in names if holder.get(name)}
