"""OpenAI's chat completions."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from apps.core.errors import Invalid
from apps.llm.completions import Completion
from apps.llm.leniently import object_of, objects_of, text_of
from apps.llm.models import Model
from apps.llm.pricing import Usage, count, read_usage
from apps.llm.protocols import chat_parts, chat_translated
from apps.llm.protocols.base import Assembler, Event, Fragment, Protocol, Writer, without_mark
from apps.llm.protocols.pieces import fresh_id
from apps.llm.protocols.strictly import Object, object_in, objects_in, whole_number_in

MAX_CHOICES = 128
_LIMITS = ("max_completion_tokens", "max_tokens")
#: The ways in which servers of this protocol are asked to run a tool themselves.
_SWITCHES = {
    "web_search_options": "web_search",
    "enable_search": "web_search",
    "search_parameters": "web_search",
    "plugins": "plugins",
    "data_sources": "data_sources",
    "mcp_servers": "mcp",
}
_ENVELOPE = ("id", "created", "model", "system_fingerprint", "service_tier")


class Chat(Protocol):
    name = "chat"

    def check(self, request: Object) -> None:
        if not list(objects_in(request, "messages")):
            raise Invalid({"messages": "Give at least one."})
        object_in(request, "stream_options")

    def is_native_to(self, model: Model) -> bool:
        return model.provider.speaks_openai

    def limit_in(self, request: Object) -> int | None:
        return min(filter(None, (whole_number_in(request, name) for name in _LIMITS)), default=None)

    def answers_wanted(self, request: Object) -> int:
        return whole_number_in(request, "n", MAX_CHOICES) or 1

    def provider_tools(self, request: Object) -> Iterator[tuple[str, str]]:
        for place, tool in objects_in(request, "tools"):
            if tool.get("type") not in (None, "function", "custom"):
                yield place, str(tool["type"])
        for name, kind in _SWITCHES.items():
            if request.get(name) not in (None, False, []):
                yield name, kind

    def native_body(self, model: Model, arguments: Object, limit: int | None, *, streams: bool) -> Object:
        body = {name: value for name, value in without_mark(arguments).items() if name not in _LIMITS}
        options = body.pop("stream_options", None) or {}
        if limit:
            # OpenAI's reasoning models refuse the older name, and many other servers ignore the newer one.
            body[_LIMITS[0] if model.provider.is_openai else _LIMITS[1]] = limit
        streaming = {"stream": True, "stream_options": {**options, "include_usage": True}}
        return {**body, "model": model.model, **(streaming if streams else {})}

    def as_chat(self, arguments: Object) -> Object:
        return chat_translated.as_chat(arguments)

    def writer(self, model: Model, request: Object) -> Writer:
        return chat_translated.ChatWriter(model.model)

    def assembler(self) -> Assembler:
        return _Assembler()

    def is_whole(self, body: Object) -> bool:
        return any("message" in choice for choice in objects_of(body.get("choices")))

    def fragments(self, event: Event) -> Iterator[Fragment]:
        for choice in objects_of(event.get("choices")):
            index, delta = count(choice, "index"), object_of(choice.get("delta"))
            for name, value in delta.items():
                if name != "role" and text_of(value):
                    yield Fragment(delta, name, (index, name), partial(_more, event, index, name))
            holders: list[tuple[Object, str, Any]] = [
                (call, kind, count(call, "index"))
                for call in objects_of(delta.get("tool_calls"))
                for kind in ("function", "custom")
            ]
            for outer, kind, number in [*holders, (delta, "function_call", None), (delta, "audio", None)]:
                holder = object_of(outer.get(kind))
                for field in holder.keys() & {"arguments", "input", "transcript"}:
                    if isinstance(holder[field], str):
                        alone = partial(_more_within, event, index, number, kind, field)
                        yield Fragment(holder, field, (index, kind, number), alone, bool(holder.get("name")))

    def ends_texts(self, event: Event) -> Iterable[Any]:
        return [count(one, "index") for one in objects_of(event.get("choices")) if one.get("finish_reason")]

    def events_of(self, result: Object) -> Iterator[Event]:
        for choice in objects_of(result.get("choices")):
            delta, index = dict(object_of(choice.get("message"))), count(choice, "index")
            if calls := objects_of(delta.get("tool_calls")):
                delta["tool_calls"] = [{**call, "index": number} for number, call in enumerate(calls)]
            yield _chunk(result, {"index": index, "delta": delta, "finish_reason": None})
            yield _chunk(
                result, {"index": index, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
            )
        if result.get("usage"):
            yield {**_chunk(result), "usage": result["usage"]}

    def last_event(self, result: Object) -> None:
        return None

    def usage(self, result: Object) -> Usage | None:
        return read_usage(result.get("usage"))

    def uses(self, request: Object, result: Object) -> Counter[str]:
        """The answer does not say, so each counts once."""
        return Counter({kind for _, kind in self.provider_tools(request)})

    def gist(self, result: Object) -> tuple[str, list[str]]:
        (completion := Completion()).add(result)
        return "".join(completion.texts), [call.name for call in completion.calls]


def _chunk(like: Object, *choices: Object) -> Event:
    envelope = {name: like[name] for name in _ENVELOPE if name in like}
    return {**envelope, "object": "chat.completion.chunk", "choices": list(choices)}


def _more(like: Event, index: int, name: str, value: Any) -> Event:
    return _chunk(like, {"index": index, "delta": {name: value}, "finish_reason": None})


def _more_within(like: Event, index: int, number: int | None, kind: str, field: str, text: str) -> Event:
    if number is None:
        return _more(like, index, kind, {field: text})
    return _more(like, index, "tool_calls", [{"index": number, kind: {field: text}}])


class _Assembler(Assembler):
    def __init__(self) -> None:
        self._whole: Object = {}
        self._choices: dict[int, Completion] = {}

    def add(self, event: Event) -> str:
        self._whole |= {name: event[name] for name in (*_ENVELOPE, "usage") if event.get(name)}
        texts = {}
        for choice in objects_of(event.get("choices")):
            completion = self._choices.setdefault(index := count(choice, "index") % MAX_CHOICES, Completion())
            texts[index] = completion.add({"choices": [choice]})
        self.size = sum(completion.size for completion in self._choices.values())
        self.is_complete = bool(self._choices) and all(one.finish_reason for one in self._choices.values())
        return texts.get(0, "")

    def result(self) -> Object:
        choices = [_choice(index, completion.result()) for index, completion in sorted(self._choices.items())]
        return {**self._whole, "object": "chat.completion", "choices": choices}


def _choice(index: int, answer: Object) -> Object:
    calls = [
        chat_parts.call(one["id"] or fresh_id("call_"), one["name"], one["arguments"])
        for one in answer["tool_calls"]
    ]
    message = {
        "role": "assistant",
        "content": answer["text"] or (None if calls else ""),
        **chat_parts.given(tool_calls=calls or None, reasoning_content=answer.get("reasoning")),
    }
    return {"index": index, "message": message, "finish_reason": answer["finish_reason"] or "stop"}
