"""A message as every protocol has it, for code that need not know which protocol it came in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from apps.core.data.documents import read_loosely
from apps.core.data.parts import QUICK_BYTES
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of

ASSISTANT = "assistant"
INSTRUCTING = ("system", "developer")
#: A tool in this namespace is treated as having no namespace.
_DEFAULT_NAMESPACE = "functions"


class ToolUse(NamedTuple):
    id: str
    name: str
    #: Parsed, unless the model wrote something that is not JSON, or over 512 KiB of it.
    arguments: Any


class ToolResult(NamedTuple):
    call_id: str
    text: str
    #: Only Anthropic's protocol, and some of OpenAI's own tools, can say so.
    is_error: bool = False


@dataclass(frozen=True)
class Message:
    role: str
    text: str = ""
    tool_calls: Sequence[ToolUse] = ()
    tool_results: Sequence[ToolResult] = ()


def of_chat_message(message: Object) -> Message:
    role, text = text_of(message.get("role")), _text_in(message.get("content"))
    if role in ("tool", "function"):
        return Message("tool", tool_results=[ToolResult(text_of(message.get("tool_call_id")), text)])
    calls = [
        _tool_use(call.get("id"), object_of(call.get("function") or call.get("custom")))
        for call in objects_of(message.get("tool_calls"))
    ]
    if older := object_of(message.get("function_call")):
        calls.append(_tool_use("", older))
    return Message(role, text or text_of(message.get("refusal")), calls)


def of_anthropic_message(message: Object) -> Message:
    blocks = objects_of(message.get("content"))
    calls = [_tool_use(one.get("id"), one) for one in blocks if one.get("type") == "tool_use"]
    results = [
        ToolResult(text_of(one.get("tool_use_id")), _text_in(one.get("content")), one.get("is_error") is True)
        for one in blocks
        if one.get("type") == "tool_result"
    ]
    return Message(text_of(message.get("role")), _text_in(message.get("content")), calls, results)


def of_response_item(item: Object) -> Message:
    kind = text_of(item.get("type"))
    if role := text_of(item.get("role")):
        return Message(role, _text_in(item.get("content")))
    if kind.endswith(("_output", "_response")):
        result = ToolResult(
            text_of(item.get("call_id")), _text_in(item.get("output")), item.get("status") == "failed"
        )
        return Message("tool", tool_results=[result])
    if "call_id" in item:
        return Message(
            ASSISTANT, tool_calls=[_tool_use(item["call_id"], {**item, "name": name_of_item(item)})]
        )
    # Reasoning, or a tool that the provider ran. A compaction stands for all that came before it.
    return Message(ASSISTANT, text_of(item.get("encrypted_content")) if kind == "compaction" else "")


def name_of_item(call: Object) -> str:
    """The name of the tool that an item of the Responses API calls. OpenAI's own tools have only a type."""
    name = text_of(call.get("name")) or text_of(call.get("type")).removesuffix("_call")
    return qualified(text_of(call.get("namespace")), name)


def qualified(namespace: str, name: str) -> str:
    return name if namespace in ("", _DEFAULT_NAMESPACE) else f"{namespace}__{name}"


def _tool_use(call_id: Any, call: Object) -> ToolUse:
    arguments: Any = call.get("arguments", call.get("input"))
    is_to_parse = isinstance(arguments, str) and len(arguments) <= QUICK_BYTES
    parsed = read_loosely(arguments or "{}") if is_to_parse else arguments
    return ToolUse(text_of(call_id), text_of(call.get("name")), parsed)


def _text_in(content: Any) -> str:
    texts = (text_of(block.get("text") or block.get("refusal")) for block in objects_of(content))
    return text_of(content) or "\n".join(filter(None, texts))
