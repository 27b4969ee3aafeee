"""OpenAI's Responses API."""

import json
import secrets

from tests.support.providers import media, sdk_types
from tests.support.providers.common import halves, require, stream
from tests.support.providers.openai_chat import check_format, check_function
from tests.support.upstream import Answer

#: Codex sends the first, and the API does without the others, although the SDK declares them as required.
_BEYOND_THE_SDK = ("client_metadata", "strict", "status", "annotations", "detail", "id")
#: The Codex release under test sends these, which are newer than the SDK.
_FROM_CODEX = ("search_content_types", "internal_chat_message_metadata_passthrough")


def check(asked):
    from openai.types.responses.response_create_params import ResponseCreateParamsBase

    body = {name: value for name, value in asked.body.items() if name != "stream"}
    _check_types(asked, body, ResponseCreateParamsBase)
    effort = (body.get("reasoning") or {}).get("effort")
    media.check_openai(asked)
    asked.check_effort(effort)
    asked.check_sampling(effort)
    asked.check_limit("max_output_tokens", least=16)
    if "reasoning.encrypted_content" in (body.get("include") or []) and asked.facts:
        require(asked.facts.get("supports_reasoning"), "Encrypted content is not supported with this model.")
    check_format((body.get("text") or {}).get("format") or {})
    for tool in body.get("tools", []):
        if tool["type"] == "function":
            check_function(tool)
    if isinstance(items := body.get("input"), list):
        _check_reasoning(asked, items)
        if not body.get("previous_response_id"):
            _check_calls(items)


def check_compaction(asked):
    from openai.types.responses import ResponseCompactParams

    _check_types(asked, asked.body, ResponseCompactParams)


def check_count(asked):
    from openai.types.responses import InputTokenCountParams

    _check_types(asked, asked.body, InputTokenCountParams)


def _check_types(asked, body, expected):
    if isinstance(items := body.get("input"), list):
        # Codex writes null for what a reasoning item lacks, and has an item of its own between its agents.
        body = {
            **body,
            "input": [
                {name: one for name, one in item.items() if one is not None}
                for item in items
                if item.get("type") != "agent_message"
            ],
        }
    sdk_types.check(body, expected, also=[*_BEYOND_THE_SDK, *_FROM_CODEX, *asked.new_fields])


def _check_calls(items):
    calls = [one["call_id"] for one in items if one.get("type", "").endswith("_call") and "call_id" in one]
    outputs = [one["call_id"] for one in items if one.get("type", "").endswith("_output")]
    require(
        set(calls) <= set(outputs), f"No tool output found for function call {set(calls) - set(outputs)}."
    )
    require(set(outputs) <= set(calls), f"No tool call found for output {set(outputs) - set(calls)}.")
    require(all(len(one) <= 64 for one in calls), "Invalid 'call_id': string too long.")


def _check_reasoning(asked, items):
    """An item that followed reasoning has an id that ends in the reasoning's."""
    reasonings = {item.get("id", "").removeprefix("rs_") for item in items if item.get("type") == "reasoning"}
    for item, following in zip(items, [*items[1:], {}], strict=True):
        name = item.get("id", "")
        if item.get("type") != "reasoning":
            needed = name.partition("_after_")[2]
            require(
                not needed or needed in reasonings,
                f"Item '{name}' was provided without its required 'reasoning' item.",
            )
        elif encrypted := item.get("encrypted_content"):
            require(
                encrypted == asked.sign("reasoning"),
                "The encrypted content could not be verified.",
                code="invalid_encrypted_content",
            )
            is_followed = following.get("id", "").endswith(f"_after_{name.removeprefix('rs_')}")
            require(
                # With no id, nothing ties it to an item.
                is_followed or not name,
                f"Item '{name}' of type 'reasoning' was provided without its required following item.",
            )
        else:
            message = (
                f"Item with id '{name}' not found. Items are not persisted when `store` is set to false."
            )
            is_known = name.endswith(asked.sign("id")[:6]) or asked.has_scripted(name)
            require(is_known and asked.body.get("store") is not False, message, status=404)


def answer(asked, turn):
    body, items, after = asked.body, [], ""
    if turn.thinking and asked.reasons_at((body.get("reasoning") or {}).get("effort")):
        name = secrets.token_hex(4) + asked.sign("id")[:6]
        is_wanted = "reasoning.encrypted_content" in (body.get("include") or [])
        encrypted = {"encrypted_content": asked.sign("reasoning")} if is_wanted else {}
        items.append({"type": "reasoning", "id": f"rs_{name}", "summary": [], **encrypted})
        after = f"_after_{name}"
    if turn.text:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{secrets.token_hex(4)}{after}", "role": "assistant"}
        phase = "commentary" if turn.calls else "final_answer"
        items.append({**message, "status": "completed", "phase": phase, "content": content})
    for name, arguments in turn.calls:
        namespace, _, name = name.rpartition(".")
        call = {
            "call_id": f"call_{secrets.token_hex(4)}",
            "name": name,
            **({"namespace": namespace} if namespace else {}),
        }
        if isinstance(arguments, str):
            call |= {
                "type": "custom_tool_call",
                "id": f"ctc_{secrets.token_hex(4)}{after}",
                "input": arguments,
            }
        else:
            call |= {
                "type": "function_call",
                "id": f"fc_{secrets.token_hex(4)}{after}",
                "arguments": json.dumps(arguments),
            }
        items.append({**call, "status": "completed"})
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 10,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 110,
    }
    begun = {"id": f"resp_{secrets.token_hex(8)}", "object": "response", "model": asked.model, "output": []}
    done = {**begun, "status": "completed", "output": items, "usage": usage, "service_tier": "default"}
    if turn.cut_off:
        done |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    if not body.get("stream"):
        return Answer(done)
    events = [event for place, item in enumerate(items) for event in _events_of(place, item)]
    opening = {"type": "response.created", "response": {**begun, "status": "in_progress"}}
    return stream([opening, *events, {"type": f"response.{done['status']}", "response": done}])


def _events_of(index, item):
    place, kind = {"output_index": index, "item_id": item["id"]}, item["type"]
    empty = {
        "message": {"content": []},
        "function_call": {"arguments": ""},
        "custom_tool_call": {"input": ""},
    }
    yield {
        "type": "response.output_item.added",
        "output_index": index,
        "item": {**item, **empty.get(kind, {})},
    }
    if kind == "message":
        [part], place = item["content"], {**place, "content_index": 0}
        yield {"type": "response.content_part.added", **place, "part": {**part, "text": ""}}
        for piece in halves(part["text"]):
            yield {"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []}
        yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
    for piece in halves(item["arguments"]) if kind == "function_call" else ():
        yield {"type": "response.function_call_arguments.delta", **place, "delta": piece}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}
