"""Chat completions and embeddings, as OpenAI, Azure, DeepSeek, Qwen, OpenRouter and others have them."""

import json
import re

from tests.support import openai
from tests.support.providers import media, sdk_types
from tests.support.providers.common import check_name, halves, require, subschemas
from tests.support.upstream import Answer

_FROM_5_6 = re.compile(r"gpt-(5\.[6-9]|[6-9])")
#: What each kind takes inside a request beyond OpenAI's types. Only OpenAI refuses a field at the top.
_EXTENSIONS = {
    "deepseek": ["reasoning_content"],
    "qwen": ["reasoning_content", "cache_control"],
    "ollama": ["reasoning"],
    "vertex": ["reasoning_content"],
    "openrouter": ["reasoning", "reasoning_details", "cache_control"],
    "openai_compatible": ["reasoning_content", "reasoning", "reasoning_details", "extra_content"],
}


def check(asked):
    from openai.types.chat.completion_create_params import CompletionCreateParamsBase as Params

    body = {name: value for name, value in asked.body.items() if name != "stream"}
    if not asked.is_openai:
        body = {name: value for name, value in body.items() if name in Params.__annotations__}
    sdk_types.check(body, Params, also=[*_EXTENSIONS.get(asked.kind, ()), *asked.new_fields])
    require(body["messages"], "Invalid 'messages': empty array.")
    require(asked.body.get("stream") or "stream_options" not in body, "stream_options needs stream.")
    require(body.get("tools") != [], "Invalid 'tools': empty array.")
    for name in ("tool_choice", "parallel_tool_calls"):
        require("tools" in body or name not in body, f"'{name}' is only allowed when 'tools' are specified.")
    _check_calls(body["messages"])
    media.check_openai(asked)
    for name in ("max_tokens", "max_completion_tokens"):
        asked.check_limit(name)
    if asked.is_openai:
        _check_openai(asked, body)
    else:
        _check_other(asked, body)


def _check_calls(messages):
    unanswered = set()
    for message in [*messages, {"role": "user"}]:
        if message["role"] == "tool":
            require(message["tool_call_id"] in unanswered, "A 'tool' message must answer a preceding call.")
            unanswered.remove(message["tool_call_id"])
        else:
            require(not unanswered, f"These tool_call_ids have no response messages: {sorted(unanswered)}")
            unanswered = {call["id"] for call in message.get("tool_calls") or []}


def _check_openai(asked, body):
    effort, functions = (
        body.get("reasoning_effort"),
        [t["function"] for t in body.get("tools", []) if "function" in t],
    )
    require(
        asked.facts.get("mode") != "responses",
        "This model is only supported in v1/responses and not in v1/chat/completions.",
        status=404,
    )
    require(
        not (functions and _FROM_5_6.match(asked.model) and asked.reasons_at(effort)),
        f"Function tools with reasoning_effort are not supported for {asked.model} in /v1/chat/completions. "
        "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    )
    asked.check_effort(effort)
    asked.check_sampling(effort)
    for name in ("max_tokens", "stop") if asked.facts.get("supports_reasoning") else ():
        require(name not in body, f"Unsupported parameter: '{name}' is not supported with this model.")
    for function in functions:
        check_function(function)
    check_format(body.get("response_format", {}).get("json_schema", {}))
    for call in (call for message in body["messages"] for call in message.get("tool_calls") or []):
        require(len(call["id"]) <= 40, "Invalid 'tool_calls.id': string too long.")


def check_format(shape):
    """The rules of strict mode."""
    schemas, invalid = (
        list(subschemas(shape.get("strict") and shape["schema"])),
        "Invalid schema for response_format",
    )
    require(sum(len(one.get("enum", [])) for one in schemas) <= 1000, f"{invalid}: too many enum values.")
    for schema in schemas:
        require(schema.keys().isdisjoint(("allOf", "oneOf", "not", "if")), f"{invalid}: not permitted.")
        require(schema.keys() & {"type", "anyOf", "$ref"}, f"{invalid}: schema must have a 'type' key.")
        require("$ref" not in schema or len(schema) == 1, f"{invalid}: $ref cannot have keywords.")
        if schema.get("type") == "object":
            require(
                schema.get("additionalProperties") is False,
                f"{invalid}: 'additionalProperties' must be false.",
            )
            is_whole = set(schema.get("required", [])) == set(schema.get("properties", {}))
            require(is_whole, f"{invalid}: 'required' must include every key in properties.")


def check_function(function):
    check_name(function["name"], "tools.name")
    for schema in subschemas(function.get("parameters")):
        require(
            schema.get("type") != "array" or "items" in schema, "Invalid schema: array schema missing items."
        )
        pattern = schema.get("pattern", "")
        require(
            not re.search(r"\(\?<?[=!]", pattern), "Invalid JSON schema: regex lookaround is not supported."
        )
        require("\\p{" not in pattern, f"Invalid schema: {pattern!r} is not a 'regex'.")


def _check_other(asked, body):
    messages = body["messages"]
    if asked.kind != "openrouter":
        # As the chat templates of open models have it.
        roles = [message["role"] for message in messages]
        require("developer" not in roles, "Unexpected message role.")
        require("system" not in roles[1:], "System message must be at the beginning.")
    if asked.kind in ("deepseek", "qwen", "ollama"):
        parts = [part for one in messages if isinstance(one.get("content"), list) for part in one["content"]]
        require(all(part["type"] != "file" for part in parts), "unknown variant `file`, expected `text`")
    if asked.kind == "deepseek":
        require(
            body.get("response_format", {}).get("type") != "json_schema",
            "This response_format type is unavailable now",
        )
        for message in messages if asked.facts.get("supports_reasoning") else ():
            require(
                not message.get("tool_calls") or "reasoning_content" in message,
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )
    if body.get("response_format", {}).get("type") == "json_object" and asked.kind in ("deepseek", "qwen"):
        require("json" in json.dumps(messages).lower(), "Prompt must contain the word 'json'.")
    if asked.kind == "openrouter":
        for message in messages:
            signatures = [one.get("data") for one in message.get("reasoning_details", []) if "data" in one]
            is_its_own = signatures == [asked.sign("details")]
            require(is_its_own or not signatures, "Corrupted thought signature.")
            require(
                is_its_own or not message.get("tool_calls"), "Function call is missing a thought_signature."
            )


def check_embeddings(asked):
    from openai.types import EmbeddingCreateParams

    if asked.is_openai:
        sdk_types.check(asked.body, EmbeddingCreateParams, also=asked.new_fields)
    texts = asked.body["input"]
    require(
        isinstance(texts, str) or len(texts) <= 2048, "Invalid 'input': array length must be 2048 or less."
    )


def answer(asked, turn):
    deltas = [{"role": "assistant", "content": ""}]
    if turn.thinking and asked.kind == "openrouter":
        for piece in halves(turn.thinking):
            detail = {"type": "reasoning.text", "text": piece, "format": "google-gemini-v1", "index": 0}
            deltas.append({"reasoning": piece, "reasoning_details": [detail]})
    elif turn.thinking and not asked.is_openai:
        field = "reasoning" if asked.kind == "ollama" else "reasoning_content"
        deltas += [{field: piece} for piece in halves(turn.thinking)]
    deltas += [{"content": piece} for piece in halves(turn.text) if piece]
    for index, (name, arguments) in enumerate(turn.calls):
        first, rest = halves(json.dumps(arguments))
        call = {"index": index, "id": f"call_{index}", "type": "function"}
        deltas.append({"tool_calls": [{**call, "function": {"name": name, "arguments": first}}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
    if asked.kind == "openrouter":
        signed = {"type": "reasoning.encrypted", "data": asked.sign("details"), "format": "google-gemini-v1"}
        deltas.append({"reasoning_details": [{**signed, "index": 0}]})
    reason = "length" if turn.cut_off else "tool_calls" if turn.calls else "stop"
    if asked.body.get("stream"):
        return openai.streams(*(openai.delta(**delta) for delta in deltas), *openai.ending(reason))
    calls = [
        {
            "id": f"call_{index}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for index, (name, arguments) in enumerate(turn.calls)
    ]
    message = {"role": "assistant", "content": turn.text or None, **({"tool_calls": calls} if calls else {})}
    if details := [detail for delta in deltas for detail in delta.get("reasoning_details", ())]:
        message["reasoning_details"] = details
    return Answer(
        {**openai.whole("").body, "choices": [{"index": 0, "message": message, "finish_reason": reason}]}
    )
