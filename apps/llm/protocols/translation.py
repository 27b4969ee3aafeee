"""Builds a request in OpenAI's chat format, the intermediate form of every translation."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from apps.core.data.canonical import digest
from apps.core.data.documents import read_loosely
from apps.core.errors import Invalid, join_place
from apps.llm import provider_state
from apps.llm.protocols.views import qualified
from apps.llm.request_fields import Object, object_in, text_in
from apps.llm.response_fields import object_of

#: The key in a call's arguments for what an entry point adds to the client's request. It is never sent
#: upstream.
MARK = "soit"

_TYPES: dict[str, tuple[type, ...]] = {
    "temperature": (int, float),
    "top_p": (int, float),
    "stop": (str, list),
    "reasoning_effort": (str,),
}
#: Fields copied unchanged. They reach only a provider whose kind lists them in `optional_fields`.
_OPTIONAL = (
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier", "user"),
    *("service_tier", "verbosity", "moderation", "cache_control"),
    *("inference_geo", "provider", "storage_routing", "thinking_budget"),
)
_USABLE_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


@dataclass(frozen=True)
class ClientTool:
    """A tool as the client knows it. The model sees each as a function."""

    name: str
    kind: Literal["function", "custom", "tool_search"] = "function"
    namespace: str = ""

    @property
    def function_name(self) -> str:
        name = qualified(self.namespace, self.name)
        if _USABLE_NAME.fullmatch(name):
            return name
        return f"{re.sub('[^a-zA-Z0-9_-]', '_', name)[:55]}_{digest(name)[:8]}"


def text_part(text: str) -> Object:
    return {"type": "text", "text": text}


def image_part(url: str, detail: Any = None) -> Object:
    return {"type": "image_url", "image_url": {"url": url, **({"detail": detail} if detail else {})}}


def file_part(source: str, filename: str = "") -> Object:
    """A file content part. `source` is a URL, a data URL, or a PDF's bare base64."""
    if source.startswith(("http://", "https://")):
        found = {"file_url": source}
    else:
        found = {
            "file_data": source if source.startswith("data:") else f"data:application/pdf;base64,{source}"
        }
    return {"type": "file", "file": {"filename": filename or "document.pdf", **found}}


def call(call_id: str, name: str, arguments: str) -> Object:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def forcing(tool: ClientTool) -> Object:
    return {"type": "function", "function": {"name": tool.function_name}}


def shaped(schema: Object, place: str, **more: Any) -> Object:
    if not schema:
        raise Invalid({place: "Give the answer's schema."})
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, **given(**more)}}


def given(**fields: Any) -> Object:
    return {name: value for name, value in fields.items() if value is not None}


def cache_marker(holder: Object) -> Object:
    """The object's cache marker as Anthropic's `cache_control`. A marker in OpenAI's form is kept too."""
    if isinstance(holder.get("cache_control"), dict):
        return {"cache_control": holder["cache_control"]}
    if marker := holder.get("prompt_cache_breakpoint"):
        return {"cache_control": {"type": "ephemeral"}, "prompt_cache_breakpoint": marker}
    return {}


def custom_arguments(text: str) -> str:
    """A custom tool's input, as the arguments of the function that stands for it."""
    return json.dumps({"input": text}, ensure_ascii=False)


def custom_input(arguments: str) -> str:
    text = object_of(read_loosely(arguments)).get("input")
    return text if isinstance(text, str) else arguments


class Translation:
    def __init__(self) -> None:
        #: Set by `finish`.
        self.request: Object = {}
        #: The client's names for what has been left out.
        self.ignored: set[str] = set()
        self._client_tools: dict[str, ClientTool] = {}
        self._tools: dict[str, Object] = {}
        self._messages: list[Object] = []

    def client_tool(self, function_name: str) -> ClientTool:
        return self._client_tools.get(function_name) or ClientTool(function_name)

    def ignore_unknown(self, holder: Object, known: Collection[str], within: str = "") -> None:
        """Records the fields of `holder` that are not `known` as ignored. `within` is the holder's name."""
        self.ignored |= {
            join_place(within, name)
            for name, value in holder.items()
            if name not in known and value not in (None, [])
        }

    def ignore_unknown_in_part(self, part: Object, *known: str) -> None:
        markers = ("cache_control", "prompt_cache_breakpoint", provider_state.TOKEN_FIELD)
        self.ignore_unknown(part, ("type", *markers, *known), "content")

    def add_function(
        self, tool: ClientTool, declared: Object, place: str, schema_field: str = "parameters"
    ) -> None:
        function = {
            "description": text_in(declared, "description", place, ""),
            "parameters": object_in(declared, schema_field, place),
            **({"strict": True} if declared.get("strict") else {}),
        }
        self.ignore_unknown(
            declared, ("type", "name", "description", "strict", "cache_control", schema_field)
        )
        name = tool.function_name
        self._client_tools[name] = tool
        self._tools[name] = {
            "type": "function",
            "function": {"name": name, **function},
            **cache_marker(declared),
        }

    def add_custom_tool(self, tool: ClientTool, declared: Object, place: str) -> None:
        """Declares a free-text tool as a function with one argument. Its grammar is not enforced."""
        shape = object_in(declared, "format", place)
        grammar = shape.get("grammar", shape)
        description = (
            f"{text_in(declared, 'description', place, '')}\n\nGive the tool's whole input as `input`."
        )
        if definition := object_of(grammar).get("definition"):
            description += f" It must follow this {grammar.get('syntax')} grammar:\n{definition}"
        function = {**declared, "format": None, "description": description.lstrip(), "parameters": _FREE_TEXT}
        self.add_function(tool, function, place)

    def keep_tools(self, names: Collection[str]) -> None:
        self._tools = {name: tool for name, tool in self._tools.items() if name in names}

    def add(self, role: str, parts: Iterable[Object], place: str) -> None:
        if not (parts := list(parts)):
            return
        if role != "user" and any(part["type"] != "text" for part in parts):
            raise Invalid(
                {place: "Only a user's message can carry an image or a file to this model's provider."}
            )
        if role == "assistant":
            message = self._assistant()
            message["content"] = (message["content"] or "") + "".join(part["text"] for part in parts)
            self.mark(*parts)
        else:
            self._messages.append({"role": role, "content": parts})

    def add_state(self, parts: Any) -> None:
        """Collects the provider's state tokens from the parts of an earlier answer."""
        if tokens := provider_state.tokens_in(parts):
            self._assistant().setdefault("state_tokens", []).extend(tokens)

    def add_call(self, call_id: str, tool: ClientTool, arguments: str) -> None:
        self._assistant().setdefault("tool_calls", []).append(call(call_id, tool.function_name, arguments))

    def add_result(self, call_id: str, parts: Iterable[Object]) -> None:
        parts = list(parts)
        media = [part for part in parts if part["type"] != "text"]
        text = "\n\n".join(part["text"] for part in parts if part["type"] == "text")
        said = [text_part(text), *media] if text and media else media or text
        self._messages.append({"role": "tool", "tool_call_id": call_id, "content": said})
        self.mark(*(part for part in parts if part["type"] == "text"))

    def mark(self, *holders: Object) -> None:
        """Copies any cache marker on `holders` to the last message."""
        for holder in holders if self._messages else ():
            self._messages[-1] |= cache_marker(holder)

    def finish(self, original: Object, known: Collection[str], **settings: Any) -> "Translation":
        """Assembles `self.request`.

        Fields of `original` that are neither `known` nor common to all protocols are recorded as ignored.
        """
        for name, kinds in _TYPES.items():
            if (value := settings.get(name)) is not None and type(value) not in kinds:
                raise Invalid({name: "Expected a number." if float in kinds else "Expected text."})
        for message in self._messages:
            if message["content"] is None and "tool_calls" not in message:
                message["content"] = ""
        if not self._messages:
            raise Invalid({"messages": "Give at least one that has some content."})
        # Servers refuse an empty list of tools, and a `tool_choice` without tools.
        offer = {name: settings.pop(name, None) for name in ("tool_choice", "parallel_tool_calls")}
        offer = given(tools=list(self._tools.values()), **offer) if self._tools else {}
        optional = given(**{name: original.get(name) for name in _OPTIONAL})
        if optional.get("service_tier") == "standard_only":
            optional["service_tier"] = "default"
        self.request = {"messages": self._messages, **offer, **optional, **given(**settings)}
        self.ignore_unknown(object_of(original.get("stream_options")), ("include_usage",), "stream_options")
        self.ignore_unknown(
            original, (*known, *_OPTIONAL, MARK, "temperature", "top_p", "tools", "tool_choice")
        )
        return self

    def _assistant(self) -> Object:
        if not self._messages or self._messages[-1]["role"] != "assistant":
            self._messages.append({"role": "assistant", "content": None})
        return self._messages[-1]
