"""Builds one answer out of chat-completion chunks, or out of a whole reply, in OpenAI's format."""

import json
from dataclasses import dataclass, field
from typing import Any

from apps.core.text import well_formed
from apps.llm.pricing import Usage, read_usage


@dataclass
class _ToolCall:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    #: Gemini wants this back with the call.
    signature: str = ""


class Completion:
    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        self.has_choice = False
        #: Characters generated so far.
        self.size = 0
        self._text: list[str] = []
        self._reasoning: list[str] = []
        #: Anthropic's signed blocks, which it wants back with the calls that followed them.
        self._thinking: dict[str, dict[str, str]] = {}
        self._calls: list[_ToolCall] = []
        self._by_index: dict[int | None, _ToolCall] = {}

    def add(self, chunk: dict[str, Any]) -> str:
        """Returns the text that the chunk adds."""
        self.usage = read_usage(chunk.get("usage")) or self.usage
        if not (choices := _objects(chunk.get("choices"))):
            return ""
        choice = choices[0]
        self.has_choice = True
        self.finish_reason = _text(choice.get("finish_reason")) or self.finish_reason
        is_whole = not isinstance(choice.get("delta"), dict)
        delta = _object(choice.get("message" if is_whole else "delta"))
        for piece in _objects(delta.get("tool_calls")):
            self._add_to_call(piece, is_whole=is_whole)
        for piece in _objects(delta.get("thinking_blocks")):
            self._add_thinking(piece)
        self._reasoning.append(reasoning := _text(delta.get("reasoning_content")))
        self._text.append(text := _content(delta.get("content")) + _text(delta.get("refusal")))
        self.size += len(text) + len(reasoning)
        return text

    def result(self) -> dict[str, Any]:
        """What the ledger stores. `arguments` stay the model's own text, which need not be JSON."""
        calls = [
            {
                "id": call.id,
                "name": call.name,
                "arguments": _joined(call.arguments),
                **_given(signature=call.signature),
            }
            for call in self._calls
        ]
        result = {"text": _joined(self._text), "tool_calls": calls, "finish_reason": self.finish_reason}
        return {
            **result,
            **_given(reasoning=_joined(self._reasoning), thinking=list(self._thinking.values())),
        }

    def _add_thinking(self, piece: dict[str, Any]) -> None:
        block = self._thinking.setdefault(str(piece.get("index")), {"type": _text(piece.get("type"))})
        for part in piece.keys() & {"thinking", "signature", "data"}:
            block[part] = block.get(part, "") + _text(piece[part])

    def _add_to_call(self, piece: dict[str, Any], *, is_whole: bool) -> None:
        function = _object(piece.get("function"))
        given_id, name, arguments = (
            _text(piece.get("id")),
            _text(function.get("name")),
            function.get("arguments"),
        )
        index = piece.get("index") if isinstance(piece.get("index"), int) else None
        call = None if is_whole else self._continued(index, given_id, name, arguments)
        if call is None:
            self._calls.append(call := _ToolCall(given_id))
        self._by_index[index] = self._by_index[None] = call
        call.id = call.id or given_id
        call.signature = call.signature or _text(
            _object(piece.get("provider_specific_fields")).get("thought_signature")
        )
        if name != call.name:
            call.name += name
        self.size += len(name) + len(given_id)
        if arguments is not None:
            call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
            self.size += len(call.arguments[-1])

    def _continued(self, index: int | None, given_id: str, name: str, arguments: Any) -> _ToolCall | None:
        """The call that a piece belongs to. Servers reuse indexes, and repeat or omit ids."""
        call = self._by_index.get(index)
        if call is not None and given_id and call.id and given_id != call.id:
            if name:
                return None
            call = next((other for other in self._calls if other.id == given_id), call)
        if call is None or not (name and call.name and _is_complete(call)):
            return call
        # A name after finished arguments starts another call, unless the piece only repeats the first.
        return call if name == call.name and given_id and not arguments else None


def _is_complete(call: _ToolCall) -> bool:
    text = "".join(call.arguments).strip()
    try:
        return text.endswith("}") and isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _given(**parts: Any) -> dict[str, Any]:
    return {name: value for name, value in parts.items() if value}


def _joined(pieces: list[str]) -> str:
    # An emoji's two halves can arrive in two chunks.
    return well_formed("".join(pieces))


def _content(value: Any) -> str:
    return _text(value) or "".join(_text(part.get("text")) for part in _objects(value))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
