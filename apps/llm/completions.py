"""One answer of a chat model, built up as it arrives. Every upstream API is read into this form."""

import copy
import json
from dataclasses import dataclass, field
from typing import Any

from apps.core.data.text import map_text, well_formed
from apps.llm import think_tags
from apps.llm.pricing import Usage, merge_usage, read_usage
from apps.llm.response_fields import object_of, objects_of, text_of

#: Where servers of OpenAI's protocol put reasoning as plain text. Some fill in two of them.
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
#: Fields in which they put reasoning as a list of parts, which may be signed.
_REASONING_LISTS = ("reasoning_details", "thinking_blocks")
#: Any other field of a message, or of a call, is the provider's own state.
_STANDARD = ("role", "content", "refusal", "tool_calls", "function_call", "annotations", "audio", "index")
_STANDARD_IN_A_CALL = ("index", "id", "type", "function")


@dataclass
class ToolCall:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    #: What the provider put on the call for its own use.
    state: dict[str, Any] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        text = "".join(self.arguments).strip()
        try:
            return text.endswith("}") and isinstance(json.loads(text), dict)
        except (ValueError, RecursionError):
            return False


class Completion:
    def __init__(self, *, reads_think_tags: bool = True) -> None:
        self.usage: Usage | None = None
        #: The finish reason as OpenAI's chat format names it, or the provider's own if there is no
        #: equivalent.
        self.finish_reason: str | None = None
        #: The provider's own reason for stopping, if it is more specific than `finish_reason`.
        self.stop_reason = ""
        self.has_choice = False
        #: The provider marked the text as the model's refusal.
        self.refused = False
        #: Characters generated so far.
        self.size = 0
        self.texts: list[str] = []
        self.reasonings: list[str] = []
        #: The part of the reasoning that came between <think> tags.
        self.tagged_reasonings: list[str] = []
        self.calls: list[ToolCall] = []
        self._tags = think_tags.ThinkTags() if reads_think_tags else None
        self._text_length = 0
        self._blocks: list[dict[str, Any]] = []
        self._fields: dict[str, Any] = {}
        self._reported_usage: dict[str, Any] = {}
        self._tier: Any = None
        self._by_index: dict[int | None, ToolCall] = {}

    def add(self, chunk: dict[str, Any]) -> str:
        """Adds a chunk of a chat completion, or a whole one. Returns the text that it adds to the answer."""
        self._tier = chunk.get("service_tier") or self._tier
        if chunk.get("usage"):
            self._reported_usage = merge_usage(self._reported_usage, chunk["usage"])
            self.usage = read_usage(self._reported_usage, self._tier)
        if not (choices := objects_of(chunk.get("choices"))):
            return ""
        choice = choices[0]
        self.has_choice = True
        self.finish_reason = text_of(choice.get("finish_reason")) or self.finish_reason
        is_whole = not isinstance(choice.get("delta"), dict)
        delta = object_of(choice.get("message" if is_whole else "delta"))
        for piece in objects_of(delta.get("tool_calls")):
            self._add_to_call(piece, is_whole=is_whole)
        if own := {name: value for name, value in delta.items() if name not in _STANDARD}:
            self.add_reasoning(_reasoning_in(own))
            _merge_state(self._fields, own)
        parts = objects_of(delta.get("content"))
        thoughts = [part for part in parts if part.get("type") in ("thinking", "reasoning")]
        for part in thoughts:
            self.add_reasoning(_text_in(part.get("thinking") or part.get("text")))
        text = text_of(delta.get("content")) or _text_in([part for part in parts if part not in thoughts])
        self.refused |= bool(text_of(delta.get("refusal")))
        return self.add_text(text + text_of(delta.get("refusal")))

    def add_text(self, text: str) -> str:
        """Adds generated text, and returns the part that is answer and not <think> reasoning."""
        self.size += len(text)
        return self._take(*self._tags.feed(text)) if self._tags else self._take("", text)

    def add_reasoning(self, text: str) -> None:
        self.reasonings.append(text)
        self.size += len(text)

    def begin_call(self, call_id: str, name: str) -> ToolCall:
        call = ToolCall(call_id, name)
        self.calls.append(call)
        self.size += len(name) + len(call_id)
        return call

    def add_arguments(self, call: ToolCall, text: str) -> None:
        call.arguments.append(text)
        self.size += len(text)

    def keep_block(self, block: dict[str, Any]) -> None:
        """Records an opaque block with its position, since the provider wants it back in the same place."""
        self._blocks.append({"after_text": self._text_length, "after_calls": len(self.calls), "block": block})

    def finish(self) -> str:
        """Returns the text that was held back because it could have begun a tag."""
        return self._take(*self._tags.finish()) if self._tags else ""

    def state(self) -> dict[str, Any]:
        """The fields that the provider put on the answer for its own use. See `provider_state`."""
        calls = [call.state for call in self.calls]
        while calls and not calls[-1]:
            calls.pop()
        state = _given(blocks=self._blocks, message=self._fields, calls=calls)
        return dict(map_text(state, well_formed))

    def result(self) -> dict[str, Any]:
        """The answer as the ledger stores it.

        `arguments` stay the model's own text, which need not be JSON.
        """
        calls = [
            {"id": call.id, "name": call.name, "arguments": _joined(call.arguments)} for call in self.calls
        ]
        reasoning, text = _joined(self.reasonings), _joined(self.texts)
        return {
            "text": text,
            "tool_calls": calls,
            "finish_reason": self.finish_reason,
            **_given(stop_reason=self.stop_reason, reasoning=reasoning, refused=self.refused),
        }

    def _take(self, reasoning: str, text: str) -> str:
        if reasoning:
            self.reasonings.append(reasoning)
            self.tagged_reasonings.append(reasoning)
        self.texts.append(text)
        self._text_length += len(text)
        return text

    def _add_to_call(self, piece: dict[str, Any], *, is_whole: bool) -> None:
        function = object_of(piece.get("function"))
        given_id, name, arguments = (
            text_of(piece.get("id")),
            text_of(function.get("name")),
            function.get("arguments"),
        )
        index = piece.get("index") if isinstance(piece.get("index"), int) else None
        call = None if is_whole else self._continued(index, given_id, name, arguments)
        if call is None:
            call = self.begin_call(given_id, "")
        self._by_index[index] = self._by_index[None] = call
        call.id = call.id or given_id
        _merge_state(
            call.state, {key: value for key, value in piece.items() if key not in _STANDARD_IN_A_CALL}
        )
        if name != call.name:
            call.name += name
            self.size += len(name)
        if arguments is not None:
            self.add_arguments(call, arguments if isinstance(arguments, str) else json.dumps(arguments))

    def _continued(self, index: int | None, given_id: str, name: str, arguments: Any) -> ToolCall | None:
        """The tool call that a delta continues, or None for a new call.

        Servers reuse indexes, and repeat or omit ids.
        """
        call = self._by_index.get(index)
        if call is not None and given_id and call.id and given_id != call.id:
            if name:
                return None
            call = next((other for other in self.calls if other.id == given_id), call)
        if call is None or not (name and call.name and call.is_complete):
            return call
        # A name after finished arguments starts another call, unless the piece only repeats the first.
        return call if name == call.name and given_id and not arguments else None


def _reasoning_in(fields: dict[str, Any]) -> str:
    plain = (text_of(fields.get(name)) for name in REASONING_FIELDS)
    listed = (
        "".join(text_of(part.get("text") or part.get("summary") or part.get("thinking")) for part in parts)
        for parts in (objects_of(fields.get(name)) for name in _REASONING_LISTS)
    )
    return next(filter(None, plain), "") or next(filter(None, listed), "")


def _merge_state(whole: dict[str, Any], more: dict[str, Any]) -> None:
    """Merges a delta into `whole`. Text arrives in pieces; anything else comes whole, and may be repeated."""
    for name, value in more.items():
        had = whole.get(name)
        if isinstance(value, dict) and isinstance(had, dict):
            _merge_state(had, value)
        elif isinstance(value, list) and value:
            whole[name] = had = had if isinstance(had, list) else []
            for item in value:
                if had and _continues(had[-1], item):
                    _merge_state(had[-1], item)
                elif item not in had[-1:]:
                    had.append(copy.deepcopy(item))
        elif (
            isinstance(value, str) and isinstance(had, str) and name in (*REASONING_FIELDS, "text", "summary")
        ):
            whole[name] += value
        elif value not in (None, [], {}) and (value != "" or had is None):
            whole[name] = copy.deepcopy(value)


def _continues(last: Any, item: Any) -> bool:
    """Whether `item` continues the reasoning part `last`.

    A part ends with its signature, and an encrypted part always comes whole.
    """
    if not (isinstance(last, dict) and isinstance(item, dict)) or last.get("signature") or "data" in item:
        return False
    return all(last.get(name) == item.get(name) for name in ("type", "index"))


def _given(**parts: Any) -> dict[str, Any]:
    return {name: value for name, value in parts.items() if value}


def _joined(pieces: list[str]) -> str:
    # An emoji's two halves can arrive in two chunks.
    return well_formed("".join(pieces))


def _text_in(value: Any) -> str:
    return text_of(value) or "".join(text_of(part.get("text")) for part in objects_of(value))
