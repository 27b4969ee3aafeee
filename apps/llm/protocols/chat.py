"""OpenAI's chat completions."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from apps.core.data.text import map_text, well_formed
from apps.core.errors import Invalid
from apps.llm import provider_state
from apps.llm.completions import REASONING_FIELDS, Completion
from apps.llm.pricing import Usage, count, merge_usage, read_usage
from apps.llm.protocols import chat_translated, translation, views
from apps.llm.protocols.base import (
    Assembler,
    Event,
    Fragment,
    Joined,
    PassThroughContext,
    Protocol,
    Writer,
    without_mark,
)
from apps.llm.protocols.pieces import fresh_id
from apps.llm.protocols.translation import Translation
from apps.llm.provider_tools import Offer
from apps.llm.providers import ProviderKind
from apps.llm.request_fields import Object, object_in, objects_in, whole_number_in
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.upstream.adaptation import schema_instruction
from apps.llm.upstream.chat import ChatApi

MAX_CHOICES = 128
#: Request fields that ask a server to run a tool itself, each with the kind of tool.
SWITCHES = {
    "web_search_options": "web_search",
    "enable_search": "web_search",
    "search_parameters": "web_search",
    "plugins": "plugins",
    "data_sources": "data_sources",
    "mcp_servers": "mcp",
}
_STREAMED = ("arguments", "input", "text", "summary", "transcript", "content")
_ENVELOPE = ("id", "created", "model", "system_fingerprint", "service_tier")


class Chat(Protocol):
    name = "chat"
    api = ChatApi
    limit_fields = ("max_completion_tokens", "max_tokens")

    def check(self, request: Object) -> None:
        if not list(objects_in(request, "messages")):
            raise Invalid({"messages": "Give at least one."})
        object_in(request, "stream_options")

    def is_native_to(self, provider: ProviderKind, request: Object) -> bool:
        if provider.api is not ChatApi:
            return False
        # If only this protocol can carry the request, the provider is left to judge it.
        has_no_other_way = provider.listing.has_chat_route and chat_translated.untranslatable_in(request)
        return bool(has_no_other_way) or provider.api_for(request) is ChatApi

    def limit_in(self, request: Object) -> int | None:
        return min(filter(None, (whole_number_in(request, name) for name in self.limit_fields)), default=None)

    def answers_wanted(self, request: Object) -> int:
        return whole_number_in(request, "n", MAX_CHOICES) or 1

    def provider_tools(self, request: Object) -> Iterator[Offer]:
        for place, tool in objects_in(request, "tools"):
            if tool.get("type") not in (None, "function", "custom"):
                yield Offer(place, str(tool["type"]), tool)
        for name, kind in SWITCHES.items():
            if request.get(name) not in (None, False, []):
                yield Offer(name, kind)

    def native_body(self, arguments: Object, context: PassThroughContext) -> Object:
        provider = context.provider
        body = {
            name: value for name, value in without_mark(arguments).items() if name not in self.limit_fields
        }
        options = body.pop("stream_options", None) or {}
        context.leave_out(body, *provider.refused_settings(text_of(body.get("reasoning_effort"))))
        for message in body["messages"]:
            if message.get("role") == "assistant":
                _keep_own_state(message, context)
                provider.complete_message(message)
        schema = object_of(object_of(body.get("response_format")).get("json_schema")).get("schema")
        if schema and not provider.takes_schema:
            context.ignored.add("json_schema")
            body["response_format"] = {"type": "json_object"}
            body["messages"].insert(0, {"role": "system", "content": schema_instruction(schema)})
        streaming = {"stream": True, "stream_options": {**options, "include_usage": True}}
        return {
            **body,
            **dict.fromkeys(provider.limit_fields() if context.limit else (), context.limit),
            "model": provider.model.model,
            **(streaming if context.streams else {}),
        }

    def labeller(self, owner: str) -> Callable[[Object], None]:
        """Plain reasoning has no signature to label, so its message gets a label, once."""
        labelled: set[int] = set()

        def label(event: Object) -> None:
            provider_state.label(event, owner)
            for choice in objects_of(event.get("choices")):
                said, index = object_of(choice.get("delta") or choice.get("message")), count(choice, "index")
                if index not in labelled and any(map(said.get, (*REASONING_FIELDS, "reasoning_details"))):
                    said[provider_state.TOKEN_FIELD] = provider_state.label_of(owner)
                    labelled.add(index)

        return label

    def translate(self, arguments: Object, provider: ProviderKind) -> Translation:
        return chat_translated.translate(arguments)

    def writer(self, model: str, request: Object, translation: Translation) -> Writer:
        return chat_translated.ChatWriter(model, translation)

    def assembler(self) -> Assembler:
        return _Assembler()

    def is_whole(self, body: Object) -> bool:
        return any("message" in choice for choice in objects_of(body.get("choices")))

    def is_opening(self, event: Event) -> bool:
        return not event.get("usage") and not any(
            choice.get("finish_reason")
            or any(value for name, value in object_of(choice.get("delta")).items() if name != "role")
            for choice in objects_of(event.get("choices"))
        )

    def joined_in(self, event: Event) -> Iterator[Joined]:
        for choice in objects_of(event.get("choices")):
            index = count(choice, "index")
            yield from _joined_in(object_of(choice.get("delta")), (index,))
            if choice.get("logprobs"):
                yield choice, "logprobs", (index,)

    def fragments(self, event: Event) -> Iterator[Fragment]:
        if (delta := _text_only_delta(event)) is None:
            return _fragments(event)
        alone = partial(_within, partial(_more, event, 0), delta, "content", False)
        return iter([Fragment(delta, "content", (0, "content"), alone)])

    def ends_texts(self, event: Event) -> Iterable[Any]:
        return [count(one, "index") for one in objects_of(event.get("choices")) if one.get("finish_reason")]

    def events_of(self, result: Object) -> Iterator[Event]:
        for choice in objects_of(result.get("choices")):
            delta, index = dict(object_of(choice.get("message"))), count(choice, "index")
            if calls := objects_of(delta.get("tool_calls")):
                delta["tool_calls"] = [{**call, "index": number} for number, call in enumerate(calls)]
            yield chunk_like(result, {"index": index, "delta": delta, "finish_reason": None})
            yield chunk_like(
                result, {"index": index, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
            )
        if result.get("usage"):
            yield {**chunk_like(result), "usage": result["usage"]}

    def last_event(self, result: Object) -> None:
        return None

    def usage(self, result: Object) -> Usage | None:
        return read_usage(result.get("usage"), result.get("service_tier"))

    def uses(self, request: Object, result: Object) -> Counter[str]:
        """Counts each of the provider's tools in the request once, since the answer reports no uses."""
        return Counter({offer.kind for offer in self.provider_tools(request)})

    def view(self, message: Object) -> views.Message:
        return views.of_chat_message(message)

    def messages_in(self, result: Object) -> list[Object]:
        return [object_of(choice.get("message")) for choice in objects_of(result.get("choices"))[:1]]

    def text_and_tool_names(self, result: Object) -> tuple[str, list[str]]:
        completion = Completion()
        completion.add(result)
        completion.finish()
        return "".join(completion.texts), [call.name for call in completion.calls]


def _keep_own_state(message: Object, context: PassThroughContext) -> None:
    label = message.pop(provider_state.TOKEN_FIELD, None)
    is_its_own = context.wrote_answer(label) and context.provider.takes_plain_reasoning
    for name in message.keys() & {"reasoning_details", "thinking_blocks"}:
        if isinstance(parts := message[name], list) and parts:
            message[name] = context.own_parts(parts, label)
            is_its_own &= len(message[name]) == len(parts)
            if not message[name]:
                del message[name]
    for call in objects_of(message.get("tool_calls")):
        if signed := provider_state.signature_holder(call):
            call["extra_content"]["google"] = next(iter(context.own_parts([signed])), {})
    for name in () if is_its_own else REASONING_FIELDS:
        message.pop(name, None)


def chunk_like(like: Object, *choices: Object) -> Event:
    envelope = {name: like[name] for name in _ENVELOPE if name in like}
    return {**envelope, "object": "chat.completion.chunk", "choices": list(choices)}


def _text_only_delta(event: Event) -> Object | None:
    """The event's delta, if it only adds text to the first choice. This is the fast path for most events."""
    match event:
        case {"choices": [{"index": 0, "delta": {"content": str(text)} as delta} as choice]}:
            is_all = text and len(delta) == 1 and not (choice.get("finish_reason") or event.get("usage"))
            return delta if is_all else None
    return None


def _fragments(event: Event) -> Iterator[Fragment]:
    for choice in objects_of(event.get("choices")):
        index = count(choice, "index")
        yield from _texts_in(
            object_of(choice.get("delta")), (index,), partial(_more, event, index), frozenset()
        )


def _texts_in(
    holder: Object, path: tuple[Any, ...], wrap: Callable[[Object], Event], labels: frozenset[str]
) -> Iterator[Fragment]:
    """Yields a delta's fragments: any top-level text, and nested fields that servers are known to stream."""
    is_top = len(path) == 1
    if "tool_calls" in path:
        labels |= {label for name in ("id", "name") if (label := text_of(holder.get(name)))}
    for name, value in holder.items():
        if isinstance(value, str):
            if (value and name != "role") if is_top else name in _STREAMED:
                yield Fragment(
                    holder, name, (*path, name), partial(_within, wrap, holder, name, False), labels
                )
        elif isinstance(value, dict):
            yield from _texts_in(value, (*path, name), partial(_within, wrap, holder, name, False), labels)
        for item in objects_of(value):
            yield from _texts_in(
                item, (*path, name, count(item, "index")), partial(_within, wrap, holder, name, True), labels
            )


def _joined_in(holder: Object, path: tuple[Any, ...]) -> Iterator[Joined]:
    """OpenAI's SDKs append every text of a delta to the one in the same place, even a call's name."""
    for name, value in holder.items():
        if isinstance(value, str):
            if value and name not in ("role", "type"):
                # Where the content is a list of parts, the answer is their texts.
                is_answer = path[1:2] == ("content",) and len(path) == 3 and holder.get("type") == "text"
                yield holder, name, ((path[0], "content") if is_answer else (*path, name),)
        elif isinstance(value, dict):
            yield from _joined_in(value, (*path, name))
        else:
            for item in objects_of(value):
                yield from _joined_in(item, (*path, name, count(item, "index")))


def _more(like: Event, index: int, delta: Object) -> Event:
    return chunk_like(like, {"index": index, "delta": delta, "finish_reason": None})


def _within(wrap: Callable[[Object], Event], like: Object, name: str, is_listed: bool, value: Any) -> Event:
    return wrap(
        {
            **{one: like[one] for one in ("index", "type") if one in like},
            name: [value] if is_listed else value,
        }
    )


class _Choice:
    """Assembles one choice from its deltas.

    Text and function calls go to a `Completion`, which knows servers' quirks. All else is merged.
    """

    def __init__(self) -> None:
        self.completion = Completion(reads_think_tags=False)
        self._others: Object = {}
        self._custom_calls: dict[int, Object] = {}

    def add(self, choice: Object) -> str:
        delta = dict(object_of(choice.get("delta")))
        calls = objects_of(delta.pop("tool_calls", None))
        for call in (one for one in calls if "custom" in one):
            _merge(self._custom_calls.setdefault(count(call, "index"), {}), {**call, "index": None})
        known = {
            "content": delta.pop("content", None),
            "tool_calls": [one for one in calls if "custom" not in one],
        }
        _merge(self._others, delta)
        return self.completion.add({"choices": [{**choice, "delta": known} if "delta" in choice else choice]})

    def result(self, index: int) -> Object:
        answer = self.completion.result()
        calls = [
            {**made.state, **translation.call(one["id"] or fresh_id("call_"), one["name"], one["arguments"])}
            for one, made in zip(answer["tool_calls"], self.completion.calls, strict=True)
        ]
        calls += self._custom_calls.values()
        message = {
            **map_text(self._others, well_formed),
            "role": "assistant",
            "content": answer["text"] or (None if calls else ""),
            **translation.given(tool_calls=calls or None),
        }
        return {"index": index, "message": message, "finish_reason": answer["finish_reason"] or "stop"}


def _merge(whole: Object, more: Object) -> None:
    for name, value in more.items():
        had = whole.get(name)
        if isinstance(value, dict) and isinstance(had, dict):
            _merge(had, value)
        elif (
            isinstance(value, str | list)
            and type(had) is type(value)
            and name not in ("id", "type", "name", "role")
        ):
            whole[name] += copy.deepcopy(value)
        elif value is not None:
            whole[name] = copy.deepcopy(value)


class _Assembler(Assembler):
    def __init__(self) -> None:
        self._whole: Object = {}
        self._choices: dict[int, _Choice] = defaultdict(_Choice)

    def add(self, event: Event) -> str:
        self._whole |= {name: event[name] for name in _ENVELOPE if event.get(name)}
        if event.get("usage"):
            self._whole["usage"] = merge_usage(self._whole.get("usage", {}), event["usage"])
        if (delta := _text_only_delta(event)) is not None and 0 in self._choices:
            self.size += len(delta["content"])
            return self._choices[0].completion.add_text(delta["content"])
        texts = {
            (index := count(choice, "index") % MAX_CHOICES): self._choices[index].add(choice)
            for choice in objects_of(event.get("choices"))
        }
        self.size += sum(len(one.holder[one.field]) for one in _fragments(event))
        self.is_complete = bool(self._choices) and all(
            one.completion.finish_reason for one in self._choices.values()
        )
        return texts.get(0, "")

    def result(self) -> Object:
        choices = [choice.result(index) for index, choice in sorted(self._choices.items())]
        return {**self._whole, "object": "chat.completion", "choices": choices}
