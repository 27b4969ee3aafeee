"""Anthropic's Messages API."""

import json
import re
import secrets

from tests.support.providers import media, sdk_types
from tests.support.providers.common import halves, require, stream, subschemas
from tests.support.upstream import Answer

_BINDS_THINKING = re.compile(r"claude-[a-z]+-(5-[5-9]|[6-9])")
_SCHEMA_KEYWORDS = {
    *("type", "title", "description", "properties", "required", "additionalProperties", "items", "minItems"),
    *("enum", "const", "format", "anyOf", "allOf", "$ref", "$defs", "definitions"),
}


def check(asked):
    from anthropic.types.beta.message_create_params import MessageCreateParamsBase

    body = {name: value for name, value in asked.body.items() if name != "stream"}
    require(len(asked.request.body) <= 32 * 2**20, "Request exceeds the maximum size", status=413)
    sdk_types.check(body, MessageCreateParamsBase, also=asked.new_fields)
    asked.check_limit("max_tokens", least=0)
    _check_turns(asked, body["messages"])
    media.check_anthropic(asked)
    _check_tools(asked, body)
    _check_thinking(asked, body)
    markers = json.dumps(body).count('"cache_control": {')
    require(markers <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {markers}.")
    schemas = list(subschemas((body.get("output_config") or {}).get("format", {}).get("schema")))
    optional = sum(len(one.get("properties", {}).keys() - set(one.get("required", []))) for one in schemas)
    require(optional <= 24, "format.schema: Too many optional parameters (limit: 24).")
    unions = sum("anyOf" in one or isinstance(one.get("type"), list) for one in schemas)
    require(unions <= 16, "format.schema: Too many parameters with union types (limit: 16).")
    for schema in schemas:
        require(not schema.keys() >= {"anyOf", "type"}, "format.schema: 'anyOf' cannot be used with 'type'.")
        require(
            schema.keys() <= _SCHEMA_KEYWORDS,
            f"format.schema: {schema.keys() - _SCHEMA_KEYWORDS} not supported",
        )
        is_closed = schema.get("type") != "object" or schema.get("additionalProperties") is False
        require(is_closed, "format.schema: For 'object' type, 'additionalProperties' must be set to false")


def check_count(asked):
    from anthropic.types.beta import MessageCountTokensParams

    sdk_types.check(asked.body, MessageCountTokensParams, also=asked.new_fields)


def _blocks(message):
    content = message.get("content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _check_turns(asked, messages):
    require(messages, "messages: at least one message is required")
    unanswered, ids = set(), []
    for number, message in enumerate([*messages, {"role": "assistant"}]):
        blocks = _blocks(message)
        require(
            all(block.get("text", "-").strip() for block in blocks),
            f"messages.{number}: text must be non-empty",
        )
        if message["role"] == "system":
            require(
                not asked.facts or asked.facts.get("supports_mid_conversation_system"),
                'Unexpected role "system".',
            )
        results = {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}
        require(
            results <= unanswered,
            f"messages.{number}: unexpected `tool_use_id` found in `tool_result` blocks",
        )
        require(
            results == unanswered,
            f"messages.{number}: `tool_use` ids were found without `tool_result` blocks",
        )
        require(
            all(block["type"] == "tool_result" for block in blocks[: len(results)]),
            f"messages.{number}: `tool_result` blocks must come immediately after their `tool_use`",
        )
        unanswered = {block["id"] for block in blocks if block["type"] == "tool_use"}
        ids += [block["id"] for block in blocks if block["type"] == "tool_use"]
    require(len(ids) == len(set(ids)), "`tool_use` ids must be unique")
    require(
        all(re.fullmatch(r"[a-zA-Z0-9_-]+", one) for one in ids), "tool_use.id: String should match pattern"
    )


def _check_tools(asked, body):
    tools = [tool for tool in body.get("tools", []) if "input_schema" in tool]
    require(len(tools) == len({tool["name"] for tool in tools}), "tools: Tool names must be unique.")
    for tool in tools:
        schema = tool["input_schema"]
        require(
            re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool["name"]), "tools.name: String should match pattern"
        )
        require(schema.get("type") == "object", "input_schema.type: Field required")
        require(
            not schema.keys() & {"anyOf", "oneOf", "allOf"},
            "input_schema does not support anyOf at the top level",
        )
        for name in schema.get("properties", {}):
            require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), "Property keys should match pattern")
    require(
        "tool_choice" not in body or body.get("tools"),
        "tool_choice may only be specified while providing tools",
    )
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        require(
            asked.facts.get("supports_forced_tool_use", True), "tool_choice: not supported for this model."
        )
        require(
            body.get("thinking", {}).get("type") != "enabled",
            "Thinking may not be enabled when tool_choice forces tool use.",
        )


def _check_thinking(asked, body):
    facts, thinking = asked.facts, body.get("thinking", {})
    kind = thinking.get("type")
    if facts:
        is_adaptive_only = facts.get("supports_adaptive_thinking") and not facts.get(
            "supports_legacy_thinking"
        )
        require(
            kind != "enabled" or not is_adaptive_only,
            '"thinking.type.enabled" is not supported for this model.',
        )
        is_prefilled = body["messages"][-1]["role"] == "assistant"
        require(
            not is_prefilled or facts.get("supports_assistant_prefill"),
            "This model does not support prefill.",
        )
        require(
            kind != "adaptive" or facts.get("supports_adaptive_thinking"),
            "adaptive thinking is not supported on this model",
        )
        require(
            kind != "disabled" or not facts.get("thinking_always_on"),
            '"thinking.type.disabled" is not supported',
        )
        effort = body.get("output_config", {}).get("effort")
        require(
            not effort or facts.get("supports_output_config"),
            "This model does not support the effort parameter.",
        )
    for name in ("temperature", "top_p", "top_k"):
        require(
            name not in body or facts.get("supports_sampling_params", True),
            f"`{name}` is deprecated for this model.",
        )
    require(
        not ("temperature" in body and "top_p" in body), "`temperature` and `top_p` cannot both be specified."
    )
    if kind in ("enabled", "adaptive"):
        require(
            body.get("temperature", 1) == 1, "`temperature` may only be set to 1 when thinking is enabled."
        )
    edits = json.dumps(body.get("context_management", {}))
    require(
        "clear_thinking" not in edits or _thinks(asked),
        "`clear_thinking` strategy requires `thinking` to be enabled",
    )
    answers = [
        (place, _blocks(one)) for place, one in enumerate(body["messages"]) if one["role"] == "assistant"
    ]
    if kind == "enabled":
        require(
            1024 <= thinking["budget_tokens"] < body["max_tokens"],
            "`max_tokens` must be greater than `budget_tokens`.",
        )
        if answers and any(block["type"] == "tool_use" for block in answers[-1][1]):
            require("thinking" in answers[-1][1][0]["type"], "Expected `thinking`, but found `tool_use`.")
    for place, blocks in answers:
        for number, block in enumerate(blocks):
            if "thinking" in block["type"] and not asked.has_scripted(block.get("signature")):
                signed, _, prefix = (block.get("signature") or block.get("data", "")).partition(".")
                where = f"messages.{place}.content.{number}: Invalid `signature` in `thinking` block."
                require(signed == asked.sign(block.get("thinking")), where)
                require(
                    prefix == _prefix(asked, place),
                    f"{where} The block is bound to a different conversation.",
                )


def _thinks(asked):
    by_default = asked.facts.get("thinking_always_on") or asked.facts.get("thinking_on_by_default")
    return (
        asked.body.get("thinking", {"type": "adaptive" if by_default else "disabled"})["type"] != "disabled"
    )


def _prefix(asked, place):
    """What the thinking in the message at this place is bound to."""
    if not _BINDS_THINKING.match(asked.model):
        return ""
    body = asked.body
    before = [[one["role"], _blocks(one)] for one in body["messages"][:place]]
    return asked.sign(_unmarked([_blocks({"content": body.get("system", [])}), body.get("tools"), before]))


def _unmarked(value):
    if isinstance(value, dict):
        return {name: _unmarked(one) for name, one in value.items() if name != "cache_control"}
    return list(map(_unmarked, value)) if isinstance(value, list) else value


def answer(asked, turn):
    blocks = []
    if turn.thinking and _thinks(asked):
        signature = f"{asked.sign(turn.thinking)}.{_prefix(asked, len(asked.body['messages']))}"
        blocks.append({"type": "thinking", "thinking": turn.thinking, "signature": signature})
    blocks += [{"type": "text", "text": turn.text}] if turn.text else []
    for name, arguments in turn.calls:
        blocks.append(
            {"type": "tool_use", "id": f"toolu_{secrets.token_hex(6)}", "name": name, "input": arguments}
        )
    ending = {"stop_reason": "max_tokens" if turn.cut_off else "tool_use" if turn.calls else "end_turn"}
    message = {
        "id": f"msg_{secrets.token_hex(6)}",
        "type": "message",
        "role": "assistant",
        "model": asked.model,
    }
    usage = {"input_tokens": 100, "output_tokens": 10, "service_tier": "standard", "inference_geo": "global"}
    if not asked.body.get("stream"):
        return Answer({**message, "content": blocks, **ending, "usage": usage})
    return stream(
        [
            {
                "type": "message_start",
                "message": {**message, "content": [], "usage": {**usage, "output_tokens": 1}},
            },
            {"type": "ping"},
            *(event for index, block in enumerate(blocks) for event in _events_of(index, block)),
            {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 10}},
            {"type": "message_stop"},
        ]
    )


def _events_of(index, block):
    if block["type"] == "tool_use":
        start = {**block, "input": {}}
        deltas = [
            {"type": "input_json_delta", "partial_json": one} for one in halves(json.dumps(block["input"]))
        ]
    else:
        kind = block["type"]
        start = {name: value if name == "type" else "" for name, value in block.items()}
        deltas = [{"type": f"{kind}_delta", kind: piece} for piece in halves(block[kind])]
        deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}
