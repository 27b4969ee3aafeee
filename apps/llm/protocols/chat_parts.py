"""Builds the parts of a request in OpenAI's chat format, which every translation goes by way of."""

from collections.abc import Iterable
from typing import Any

from apps.core.errors import Invalid
from apps.llm.protocols.strictly import Object, object_in, text_in

_TYPES: dict[str, tuple[type, ...]] = {
    "temperature": (int, float),
    "top_p": (int, float),
    "stop": (str, list),
    "reasoning_effort": (str,),
}


def text_part(text: str) -> Object:
    return {"type": "text", "text": text}


def image_part(url: str, detail: Any = None) -> Object:
    return {"type": "image_url", "image_url": {"url": url, **({"detail": detail} if detail else {})}}


def call(call_id: str, name: str, arguments: str) -> Object:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def function(given: Object, schema_field: str, place: str) -> Object:
    declared = {
        "name": text_in(given, "name", place),
        "description": text_in(given, "description", place, ""),
        "parameters": object_in(given, schema_field, place),
    }
    return {"type": "function", "function": {**declared, **({"strict": True} if given.get("strict") else {})}}


def named(name: str) -> Object:
    return {"type": "function", "function": {"name": name}}


def shaped(schema: Object, place: str, **more: Any) -> Object:
    if not schema:
        raise Invalid({place: "Give the answer's schema."})
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, **given(**more)}}


def given(**fields: Any) -> Object:
    return {name: value for name, value in fields.items() if value is not None}


def request(
    messages: "Messages", tools: list[Object], tool_choice: Any, parallel: Any, **more: Any
) -> Object:
    """Servers refuse an empty list of tools, and a choice among none."""
    for name, kinds in _TYPES.items():
        if (value := more.get(name)) is not None and type(value) not in kinds:
            raise Invalid({name: "Expected a number." if float in kinds else "Expected text."})
    offer = given(tools=tools, tool_choice=tool_choice, parallel_tool_calls=parallel) if tools else {}
    return {"messages": messages.finished(), **offer, **given(**more)}


class Messages:
    def __init__(self) -> None:
        self._messages: list[Object] = []
        #: A tool's message takes only text, so its images follow once all of the turn's results are in.
        self._images: list[Object] = []

    def add(self, role: str, parts: Iterable[Object], place: str) -> None:
        if not (parts := list(parts)):
            return
        has_images = any(part["type"] != "text" for part in parts)
        if has_images and role != "user":
            raise Invalid({place: "Only a user's message can carry an image to this model's provider."})
        if role == "assistant":
            message = self._assistant()
            message["content"] = (message["content"] or "") + _joined(parts, "")
        else:
            self._append({"role": role, "content": parts if has_images else _joined(parts)})

    def add_reasoning(self, text: str) -> None:
        if text:
            message = self._assistant()
            message["reasoning_content"] = message.get("reasoning_content", "") + text

    def add_call(self, made: Object) -> None:
        self._assistant().setdefault("tool_calls", []).append(made)

    def add_result(self, call_id: str, parts: Iterable[Object]) -> None:
        parts = list(parts)
        if images := [part for part in parts if part["type"] != "text"]:
            self._images += [text_part(f"From the tool call {call_id}:"), *images]
        self._messages.append({"role": "tool", "tool_call_id": call_id, "content": _joined(parts)})

    def finished(self) -> list[Object]:
        self._append()
        for message in self._messages:
            if message["content"] is None and "tool_calls" not in message:
                message["content"] = ""
        return self._messages

    def _assistant(self) -> Object:
        if not self._messages or self._messages[-1]["role"] != "assistant":
            self._append({"role": "assistant", "content": None})
        return self._messages[-1]

    def _append(self, *messages: Object) -> None:
        if self._images:
            self._messages.append({"role": "user", "content": self._images})
        self._images = []
        self._messages += messages


def _joined(parts: list[Object], between: str = "\n\n") -> str:
    return between.join(part["text"] for part in parts if part["type"] == "text")
