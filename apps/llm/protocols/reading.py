"""Reads a chat request or its answer for people, in any protocol. No I/O.

It adds to `views.Message` what only a reader needs: reasoning, attachments and the tools' descriptions.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from apps.core.data import cache_marks
from apps.core.data.parts import Parts
from apps.core.data.redaction import redact
from apps.llm.completions import REASONING_FIELDS
from apps.llm.protocols import CHAT, views
from apps.llm.protocols.base import Protocol
from apps.llm.protocols.views import ASSISTANT, INSTRUCTING, Message
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of

#: Stands for the text of a compaction, which is opaque.
COMPACTED = "[Earlier turns, as the provider compacted them]"
_INSTRUCTION_FIELDS = ("system", "instructions")
#: What to call a block that is not text, by a word in its type.
_ATTACHMENTS = {"image": "an image", "audio": "a recording", "file": "a file", "document": "a document"}


@dataclass(frozen=True)
class Said(Message):
    reasoning: str = ""
    attachments: Sequence[str] = ()

    @property
    def is_instruction(self) -> bool:
        return self.role in INSTRUCTING


class OfferedTool(NamedTuple):
    name: str
    description: str
    parameters: Any


def is_chat(protocol: Protocol | None, request: Object) -> bool:
    return protocol is not None or isinstance(request.get("messages"), list)


def said_in_request(protocol: Protocol | None, request: Object) -> list[Said]:
    """A request's instructions and messages. With no `protocol`, it is one that SOIT made."""
    fields = ((next(filter(_is_a_name, reversed(part.path))), part.value) for part in Parts(request, b""))
    return joined(said for name, value in fields for said in said_in_part(protocol, str(name), value))


def said_in_part(protocol: Protocol | None, field: str, value: Any) -> list[Said]:
    """`field` is the request's field that the part is from."""
    if field == "tools":
        return []
    if field in _INSTRUCTION_FIELDS:
        return [_read(CHAT, {"role": "system", "content": value})]
    items = value if isinstance(value, list) else [value]
    return [_read(protocol or CHAT, object_of(cache_marks.as_message(item))) for item in items]


def said_in_answer(protocol: Protocol | None, result: Object) -> Said:
    if protocol is None:
        calls = [{"id": call.get("id"), "function": call} for call in objects_of(result.get("tool_calls"))]
        messages = [{**result, "content": result.get("text"), "tool_calls": calls}]
    else:
        messages = protocol.messages_in(result)
    said = (replace(_read(protocol or CHAT, message), role=ASSISTANT) for message in messages)
    return next(iter(joined(said)), Said(ASSISTANT))


def joined(messages: Iterable[Said]) -> list[Said]:
    """Makes one message of an answer that came as several in a row, as in the Responses API."""
    found: list[Said] = []
    for said in messages:
        if found and said.role == (last := found[-1]).role == ASSISTANT:
            found[-1] = Said(
                ASSISTANT,
                _paragraphs([last.text, said.text]),
                [*last.tool_calls, *said.tool_calls],
                reasoning=_paragraphs([last.reasoning, said.reasoning]),
                attachments=[*last.attachments, *said.attachments],
            )
        else:
            found.append(said)
    return found


def tools_in(tools: Any, namespace: str = "") -> Iterator[OfferedTool]:
    for tool in objects_of(tools):
        declared = object_of(tool.get("function") or tool.get("custom")) or tool
        name = text_of(declared.get("name")) or text_of(tool.get("type"))
        if tool.get("type") == "namespace":
            yield from tools_in(tool.get("tools"), name)
        else:
            schema = declared.get("parameters", declared.get("input_schema"))
            yield OfferedTool(views.qualified(namespace, name), text_of(declared.get("description")), schema)


def _read(protocol: Protocol, message: Object) -> Said:
    plain = protocol.view(_with_blocks_redacted(message))
    blocks = [*objects_of(message.get("content")), *objects_of(message.get("output"))]
    inner = [one for block in blocks for one in objects_of(block.get("content"))]
    kinds = [text_of(block.get("type")) for block in (*blocks, *inner)]
    return Said(
        plain.role,
        COMPACTED if message.get("type") == "compaction" else plain.text,
        plain.tool_calls,
        plain.tool_results,
        _reasoning_in(message, blocks),
        [name for kind in kinds for word, name in _ATTACHMENTS.items() if word in kind.split("_")],
    )


def _with_blocks_redacted(message: Object) -> Object:
    """JSON in a block of text is redacted by its keys, which cannot be done once the blocks are joined."""
    redacted = dict(message)
    for name in ("content", "output"):
        # A tool's result is a block that has blocks of its own.
        if blocks := [_with_blocks_redacted(block) for block in objects_of(message.get(name))]:
            redacted[name] = blocks
        if len(blocks) > 1:
            redacted[name] = [
                {**one, "text": redact(one["text"])} if "text" in one else one for one in blocks
            ]
    return redacted


def _reasoning_in(message: Object, blocks: list[Object]) -> str:
    if message.get("type") == "reasoning":
        return _paragraphs(text_of(one.get("text")) for one in blocks or objects_of(message.get("summary")))
    plain = next(filter(None, (text_of(message.get(name)) for name in REASONING_FIELDS)), "")
    blocks = [*blocks, *objects_of(message.get("thinking_blocks"))]
    return plain or _paragraphs(text_of(block.get("thinking")) for block in blocks)


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def _is_a_name(step: str | int) -> bool:
    return isinstance(step, str)
