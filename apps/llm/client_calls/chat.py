from collections.abc import Iterator, Mapping
from itertools import count as numbers
from typing import Any

from apps.llm.client_calls.base import CallFilter, ClientCalls, as_one, parsed, with_state_moved
from apps.llm.pricing import count
from apps.llm.protocols.base import Event
from apps.llm.protocols.chat import chunk_like
from apps.llm.protocols.views import ToolUse
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of

#: The second is the older form, which has one call and no id.
_CALL_FIELDS = ("tool_calls", "function_call")


class ChatCalls(ClientCalls):
    def offered_in(self, tools: Any) -> Iterator[str]:
        declared = (object_of(tool.get("function") or tool.get("custom")) for tool in objects_of(tools))
        return (text_of(one.get("name")) for one in declared)

    def made_in(self, answer: Object) -> list[ToolUse]:
        messages = (object_of(choice.get("message")) for choice in objects_of(answer.get("choices")))
        return [_use_of(call) for message in messages for call in _calls_of(message)]

    def without(self, answer: Object, notices: Mapping[int, str]) -> Object:
        places, choices = numbers(), []
        for choice in objects_of(answer.get("choices")):
            calls = {next(places): call for call in _calls_of(object_of(choice.get("message")))}
            removed = [call for place, call in calls.items() if place in notices]
            kept = with_state_moved([call for place, call in calls.items() if place not in notices], removed)
            notice = as_one(notices[place] for place in calls if place in notices)
            choices.append(_changed(choice, kept, notice) if removed else choice)
        return {**answer, "choices": choices}

    def new_filter(self) -> CallFilter:
        return _Filter()


def _calls_of(message: Object) -> list[Object]:
    older = object_of(message.get("function_call"))
    return [*objects_of(message.get("tool_calls")), *([{"function_call": older}] if older else [])]


def _use_of(call: Object) -> ToolUse:
    call_id = text_of(call.get("id"))
    if call.get("type") == "custom" or ("custom" in call and "function" not in call):
        custom = object_of(call.get("custom"))
        return ToolUse(call_id, text_of(custom.get("name")), {"input": custom.get("input")})
    function = object_of(call.get("function") or call.get("function_call"))
    return ToolUse(call_id, text_of(function.get("name")), parsed(function.get("arguments")))


def _changed(choice: Object, kept: list[Object], notice: str) -> Object:
    message = {name: value for name, value in choice["message"].items() if name not in _CALL_FIELDS}
    if isinstance(content := message.get("content"), list):
        message["content"] = [*content, {"type": "text", "text": notice}]
    else:
        message["content"] = f"{content}\n\n{notice}" if content else notice
    for call in kept:
        if "function_call" in call:
            message["function_call"] = call["function_call"]
        else:
            message.setdefault("tool_calls", []).append(call)
    waits_for_nothing = not kept and choice.get("finish_reason") in _CALL_FIELDS
    return {**choice, "message": message, **({"finish_reason": "stop"} if waits_for_nothing else {})}


def _said_in(choice: Object) -> list[Object]:
    """Some servers put a whole message into a chunk."""
    return [object_of(choice.get(name)) for name in ("delta", "message")]


class _Filter(CallFilter):
    def __init__(self) -> None:
        self._with_a_role: set[int] = set()
        self._finished: set[int] = set()

    def add(self, event: Event) -> Event | None:
        choices = objects_of(event.get("choices"))
        self.is_holding = self.is_holding or any(
            said.get(name) for choice in choices for said in _said_in(choice) for name in _CALL_FIELDS
        )
        if self.is_holding:
            choices = [one for one in map(_without_calls, choices) if any(one["delta"].values())]
            event = {**{name: value for name, value in event.items() if name != "usage"}, "choices": choices}
        for choice in choices:
            if object_of(choice.get("delta")).get("role"):
                self._with_a_role.add(count(choice, "index"))
            if choice.get("finish_reason"):
                self._finished.add(count(choice, "index"))
        return event if choices or not self.is_holding else None

    def rest(self, answer: Object, delivered: Object) -> Iterator[Event]:
        if not self.is_holding:
            return
        for before, choice in zip(
            *(objects_of(one.get("choices")) for one in (answer, delivered)), strict=True
        ):
            index = count(choice, "index")
            delta = _unsent(object_of(before.get("message")), object_of(choice.get("message")))
            if delta:
                role = {} if index in self._with_a_role else {"role": "assistant"}
                yield chunk_like(
                    delivered, {"index": index, "delta": {**role, **delta}, "finish_reason": None}
                )
            if delta or index not in self._finished:
                reason = choice.get("finish_reason") or "stop"
                yield chunk_like(delivered, {"index": index, "delta": {}, "finish_reason": reason})
        if delivered.get("usage"):
            yield {**chunk_like(delivered), "usage": delivered["usage"]}


def _without_calls(choice: Object) -> Object:
    said = object_of(choice.get("delta") if "delta" in choice else choice.get("message"))
    delta = {name: value for name, value in said.items() if name not in _CALL_FIELDS}
    others = {name: value for name, value in choice.items() if name != "message"}
    return {**others, "delta": delta, "finish_reason": None}


def _unsent(before: Object, message: Object) -> Object:
    delta: Object = {}
    content: Any = message.get("content")
    if content != before.get("content"):
        is_listed = isinstance(content, list)
        delta["content"] = content[-1:] if is_listed else content.removeprefix(text_of(before.get("content")))
    if calls := objects_of(message.get("tool_calls")):
        delta["tool_calls"] = [{**call, "index": number} for number, call in enumerate(calls)]
    if older := message.get("function_call"):
        delta["function_call"] = older
    return delta
