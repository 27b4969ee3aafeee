"""OpenAI's Responses API."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from apps.core.errors import Invalid
from apps.llm import provider_tools
from apps.llm.dialects import dialect_of
from apps.llm.leniently import object_of, objects_of, text_of
from apps.llm.models import Model
from apps.llm.pricing import Usage, count, read_usage
from apps.llm.protocols import response_events, responses_translated
from apps.llm.protocols.base import MARK, Assembler, Event, Fragment, Protocol, Writer, without_mark
from apps.llm.protocols.responses_translated import items_in
from apps.llm.protocols.strictly import Object, whole_number_in

_RUN_BY_THE_CLIENT = (
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "computer",
    "computer_use_preview",
)
_ENDS = ("response.completed", "response.incomplete")


class Responses(Protocol):
    name = "responses"
    shared_state = ("conversation", "prompt", "background")

    def check(self, request: Object) -> None:
        if not items_in(request) and not request.get("previous_response_id"):
            raise Invalid({"input": "Give some text, or a list of items."})
        whole_number_in(request, "max_tool_calls")

    def is_native_to(self, model: Model) -> bool:
        return model.provider.has_responses_api

    def url(self, model: Model) -> str:
        return dialect_of(model).responses_url()

    def limit_in(self, request: Object) -> int | None:
        return whole_number_in(request, "max_output_tokens")

    def provider_tools(self, request: Object) -> Iterator[tuple[str, str]]:
        declared = [
            *provider_tools.declared_in(request, "input"),
            *provider_tools.declared_in(request[MARK], "earlier"),
        ]
        return ((place, str(tool.get("type"))) for place, tool in declared if not _is_run_by_the_client(tool))

    def native_body(self, model: Model, arguments: Object, limit: int | None, *, streams: bool) -> Object:
        body, mark = without_mark(arguments), arguments[MARK]
        if "earlier" in mark and mark["held_by"] != model.provider.id:
            body["input"] = [*_for_a_stranger(mark["earlier"]), *items_in(body)]
            del body["previous_response_id"]
        if isinstance(body.get("input"), list):
            body["input"] = [
                item for item in body["input"] if not responses_translated.is_foreign_reasoning(item)
            ]
        if listed := provider_tools.listed_among(model, self.provider_tools(arguments)):
            # The API has one limit for all of its tools.
            most = min(tool["max_uses"] for tool in listed)
            body["max_tool_calls"] = min(body.get("max_tool_calls") or most, most)
        if not streams:
            body.pop("stream_options", None)
        return {
            **body,
            "model": model.model,
            **({"max_output_tokens": limit} if limit else {}),
            **({"stream": True} if streams else {}),
        }

    def as_chat(self, arguments: Object) -> Object:
        return responses_translated.as_chat(arguments)

    def writer(self, model: Model, request: Object) -> Writer:
        return responses_translated.ResponsesWriter(model.model, request)

    def assembler(self) -> Assembler:
        return _Assembler()

    def is_whole(self, body: Object) -> bool:
        return isinstance(body.get("output"), list)

    def is_error(self, event: Event) -> bool:
        return event.get("type") == "response.failed" or super().is_error(event)

    def is_last(self, event: Event) -> bool:
        return event.get("type") in _ENDS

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
        reported = object_of(result.get("usage"))
        names = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}
        return read_usage(
            {
                theirs + part: reported.get(own + part)
                for own, theirs in names.items()
                for part in ("", "_details")
            }
        )

    def uses(self, request: Object, result: Object) -> Counter[str]:
        kinds = (text_of(item.get("type")) for item in objects_of(result.get("output")))
        return Counter(kind.removesuffix("_call") for kind in kinds if kind.endswith("_call"))

    def gist(self, result: Object) -> tuple[str, list[str]]:
        items = objects_of(result.get("output"))
        said = (
            part
            for item in items
            if item.get("type") == "message"
            for part in objects_of(item.get("content"))
        )
        text = "".join(text_of(part.get("text") or part.get("refusal")) for part in said)
        return text, [text_of(item.get("name") or item.get("type")) for item in items if "call_id" in item]

    def turns(self, request: Object) -> Any:
        return request.get("input")


def _for_a_stranger(items: list[Object]) -> Iterator[Object]:
    """A provider would look for another's ids in its own store, and cannot read another's reasoning."""
    kept = (item for item in items if item.get("type") != "reasoning")
    return ({name: value for name, value in item.items() if name != "id"} for item in kept)


def _is_run_by_the_client(tool: Object) -> bool:
    if (kind := tool.get("type")) == "shell":
        return object_of(tool.get("environment")).get("type") in (None, "local")
    return kind in _RUN_BY_THE_CLIENT or (kind == "tool_search" and tool.get("execution") == "client")


def _more(like: Event, text: str) -> Event:
    return {**like, "delta": text, **({"logprobs": []} if "logprobs" in like else {})}


class _Assembler(Assembler):
    """The last event has it all, though some servers leave out the items that they have already sent."""

    def __init__(self) -> None:
        self._response: Object = {}
        self._items: list[Object] = []

    def add(self, event: Event) -> str:
        kind, delta = event.get("type"), text_of(event.get("delta"))
        self._response = object_of(event.get("response")) or self._response
        self.size += len(delta)
        if kind == "response.output_item.done":
            self._items.append(object_of(event.get("item")))
        self.is_complete |= kind in _ENDS
        return delta if kind == "response.output_text.delta" else ""

    def result(self) -> Object:
        return {**self._response, "output": self._response.get("output") or self._items}
