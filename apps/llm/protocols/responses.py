"""OpenAI's Responses API."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

from apps.core.errors import Invalid
from apps.llm import notices, provider_tools
from apps.llm.pricing import Usage, count, read_response_usage
from apps.llm.protocols import response_events, responses_translated, views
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
from apps.llm.protocols.responses_translated import items_in
from apps.llm.protocols.translation import MARK, Translation
from apps.llm.provider_tools import Offer
from apps.llm.providers import ProviderKind
from apps.llm.request_fields import Object, whole_number_in
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.upstream.responses import ResponsesApi

_RUN_BY_THE_CLIENT = (
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "computer",
    "computer_use_preview",
)
_OPENINGS = ("response.created", "response.queued", "response.in_progress", "response.content_part.added")
_TEXT_FIELDS = ("text", "refusal", "arguments", "input", "code")
_ENDS = ("response.completed", "response.incomplete")


class Responses(Protocol):
    name = "responses"
    api = ResponsesApi
    limit_fields = ("max_output_tokens",)
    own_names = {"reasoning_effort": "reasoning.effort"}
    shared_state = ("conversation", "prompt", "background")

    def check(self, request: Object) -> None:
        if not items_in(request) and not request.get("previous_response_id"):
            raise Invalid({"input": "Give some text, or a list of items."})
        whole_number_in(request, "max_tool_calls")

    def is_native_to(self, provider: ProviderKind, request: Object) -> bool:
        return provider.has_responses_api

    def limit_in(self, request: Object) -> int | None:
        return whole_number_in(request, "max_output_tokens")

    def provider_tools(self, request: Object) -> Iterator[Offer]:
        declared = [
            *provider_tools.declared_in(request, "input"),
            *provider_tools.declared_in(request[MARK], "earlier"),
        ]
        return (
            Offer(place, str(tool.get("type")), tool)
            for place, tool in declared
            if not is_run_by_the_client(tool)
        )

    def native_body(self, arguments: Object, context: PassThroughContext) -> Object:
        body, mark, provider = without_mark(arguments), arguments[MARK], context.provider
        if "earlier" in mark and mark["held_by"] != provider.model.provider.id:
            body["input"] = [*_for_another_provider(mark["earlier"]), *items_in(body)]
            del body["previous_response_id"]
        if isinstance(items := body.get("input"), list):
            body["input"] = list(_own_items(_untied(items), context))
        if listed := provider_tools.listed_among(provider.model, self.provider_tools(arguments)):
            # The API has one limit for all of its tools.
            most = min(tool["max_uses"] for tool in listed)
            body["max_tool_calls"] = min(body.get("max_tool_calls") or most, most)
        context.leave_out(
            body, *provider.refused_settings(text_of(object_of(body.get("reasoning")).get("effort")))
        )
        if provider.listing.lacks("reasoning"):
            context.leave_out(body, "reasoning")
            if isinstance(body.get("include"), list):
                body["include"] = [
                    one for one in body["include"] if one != responses_translated.ENCRYPTED_REASONING
                ]
        if not context.streams:
            body.pop("stream_options", None)
        return {
            **body,
            "model": provider.model.model,
            **({"max_output_tokens": context.limit} if context.limit else {}),
            **({"stream": True} if context.streams else {}),
        }

    def translate(self, arguments: Object, provider: ProviderKind) -> Translation:
        return responses_translated.translate(arguments)

    def writer(self, model: str, request: Object, translation: Translation) -> Writer:
        return responses_translated.ResponsesWriter(model, request, translation)

    def assembler(self) -> Assembler:
        return _Assembler()

    def is_whole(self, body: Object) -> bool:
        return isinstance(body.get("output"), list)

    def is_opening(self, event: Event) -> bool:
        if event.get("type") == "response.output_item.added":
            return object_of(event.get("item")).get("type") == "message"
        return event.get("type") in _OPENINGS

    def is_last(self, event: Event) -> bool:
        return event.get("type") in _ENDS

    def joined_in(self, event: Event) -> Iterator[Joined]:
        """Clients join a part's deltas to its start, and the texts of all items, from deltas or once done."""
        kind = text_of(event.get("type"))
        place = tuple(count(event, name) for name in ("output_index", "content_index", "summary_index"))
        if text_of(event.get("delta")):
            yield event, "delta", (kind, place)
        for holder in _text_holders(event):
            texts = (kind, text_of(holder.get("type")))
            for name in filter(lambda name: text_of(holder.get(name)), _TEXT_FIELDS):
                yield holder, name, (texts, place) if kind.endswith(".added") else (texts,)
            if holder.get("logprobs"):
                yield holder, "logprobs", (texts,)

    def fragments(self, event: Event) -> Iterator[Fragment]:
        if text_of(event.get("delta")):
            place = (count(event, name) for name in ("output_index", "content_index", "summary_index"))
            yield Fragment(event, "delta", (0, str(event.get("type")), *place), partial(_more, event))

    def ends_texts(self, event: Event) -> Iterable[Any]:
        return [0] if text_of(event.get("type")).endswith(".done") else []

    def events_of(self, result: Object) -> Iterator[Event]:
        yield from response_events.opening(result)
        for index, item in enumerate(objects_of(result.get("output"))):
            yield from response_events.whole_item(index, item)

    def last_event(self, result: Object) -> Event:
        return response_events.last(result)

    def usage(self, result: Object) -> Usage | None:
        return read_response_usage(result)

    def uses(self, request: Object, result: Object) -> Counter[str]:
        kinds = (text_of(item.get("type")) for item in objects_of(result.get("output")))
        return Counter(kind.removesuffix("_call") for kind in kinds if kind.endswith("_call"))

    def view(self, message: Object) -> views.Message:
        return views.of_response_item(message)

    def messages_in(self, result: Object) -> list[Object]:
        return objects_of(result.get("output"))

    def text_and_tool_names(self, result: Object) -> tuple[str, list[str]]:
        items = objects_of(result.get("output"))
        said = (
            part
            for item in items
            if item.get("type") == "message"
            for part in objects_of(item.get("content"))
        )
        text = "".join(text_of(part.get("text") or part.get("refusal")) for part in said)
        return text, [text_of(item.get("name") or item.get("type")) for item in items if "call_id" in item]


def _for_another_provider(items: list[Object]) -> Iterator[Object]:
    """Prepares earlier items for a provider that did not produce them.

    It would look their ids up in its own store, and cannot read another provider's reasoning.
    """
    return (_without_id(item) for item in items if item.get("type") != "reasoning")


def _untied(items: list[Object]) -> list[Object]:
    """Treats an answer from which the gates took a call as another provider's.

    Its reasoning is tied to the item that came next, which may be gone.
    """
    answers = (list(row) for _, row in groupby(items, _is_of_an_answer))
    return [
        item
        for answer in answers
        for item in (_for_another_provider(answer) if any(map(_is_a_notice, answer)) else answer)
    ]


def _is_of_an_answer(item: Object) -> bool:
    kind = text_of(item.get("type"))
    return item.get("role") == views.ASSISTANT or kind == "reasoning" or kind.endswith("_call")


def _is_a_notice(item: Object) -> bool:
    return item.get("role") == views.ASSISTANT and notices.is_in(item.get("content"))


def _own_items(items: list[Object], context: PassThroughContext) -> Iterator[Object]:
    """Drops another provider's reasoning, and the ids of the items that followed it.

    Given those ids, the provider would demand the missing reasoning.
    """
    lost_reasoning = False
    for item in items:
        kept = [] if responses_translated.is_translated_reasoning(item) else context.own_parts([item])
        if item.get("type") == "reasoning":
            lost_reasoning = not kept
        yield from map(_without_id, kept) if lost_reasoning else kept


def _without_id(item: Object) -> Object:
    """Removes the id from a message or a tool call, which is valid without one."""
    is_whole = item.get("type", "message") == "message" or "call_id" in item
    return {name: value for name, value in item.items() if name != "id"} if is_whole else item


def is_run_by_the_client(tool: Object) -> bool:
    if (kind := tool.get("type")) == "shell":
        return object_of(tool.get("environment")).get("type") in (None, "local")
    return kind in _RUN_BY_THE_CLIENT or (kind == "tool_search" and tool.get("execution") == "client")


def _text_holders(holder: Object) -> Iterator[Object]:
    """An event, and the items and parts inside it."""
    yield holder
    for name in filter(holder.__contains__, ("response", "output", "item", "part", "content", "summary")):
        for inner in objects_of(holder[name]) or [object_of(holder[name])]:
            yield from _text_holders(inner)


def _more(like: Event, text: str) -> Event:
    return {**like, "delta": text, **({"logprobs": []} if "logprobs" in like else {})}


class _Assembler(Assembler):
    """Takes the answer from the last event.

    Finished items are collected too, since some servers leave them out of that event.
    """

    def __init__(self) -> None:
        self._response: Object = {}
        self._items: list[Object] = []

    def add(self, event: Event) -> str:
        kind, delta = event.get("type"), text_of(event.get("delta"))
        self._response = object_of(event.get("response")) or self._response
        # An item may be under way, with its reasoning billed, and show nothing yet.
        self.size += len(delta) + (object_of(event.get("item")).get("type", "message") != "message")
        if kind == "response.output_item.done":
            self._items.append(object_of(event.get("item")))
        self.is_complete |= kind in _ENDS
        return delta if kind == "response.output_text.delta" else ""

    def result(self) -> Object:
        return {**self._response, "output": self._response.get("output") or self._items}
