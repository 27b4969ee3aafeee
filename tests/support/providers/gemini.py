"""Gemini's generateContent and batchEmbedContents."""

import base64
import json
import re

from pydantic import ValidationError

from tests.support.providers import media
from tests.support.providers.common import Refusal, require, stream

_WANTS_SIGNATURES = re.compile(r"gemini-[3-9]")
#: Google documents this stand-in for a call that another model made.
_STAND_IN = base64.b64encode(b"skip_thought_signature_validator").decode()


def check(asked):
    from google.genai import types

    expected = {
        "contents": types.Content,
        "system_instruction": types.Content,
        "tools": types.Tool,
        "toolConfig": types.ToolConfig,
        "generationConfig": types.GenerationConfig,
    }
    for name, value in asked.body.items():
        require(name in expected, f'Invalid JSON payload received. Unknown name "{name}".')
        for one in value if isinstance(value, list) else [value]:
            try:
                expected[name].model_validate_json(json.dumps(one))
            except ValidationError as error:
                raise Refusal(f"Invalid JSON payload received at '{name}': {error}") from None
    media.check_gemini(asked)
    config, contents = asked.body.get("generationConfig", {}), asked.body["contents"]
    most = asked.facts.get("max_output_tokens", 10**9)
    require(config.get("max_output_tokens", 1) <= most, f"maxOutputTokens must be at most {most}.")
    require(
        not ("responseMimeType" in config and "tools" in asked.body and re.match("gemini-[12]", asked.model)),
        "Function calling with a response mime type: 'application/json' is unsupported",
    )
    for turn, following in zip(contents, [*contents[1:], {"parts": []}], strict=True):
        calls = [part for part in turn["parts"] if "function_call" in part]
        results = [part for part in following["parts"] if "function_response" in part]
        require(len(calls) == len(results), "The number of function responses must equal that of the calls.")
        signatures = {part["thoughtSignature"] for part in turn["parts"] if "thoughtSignature" in part}
        for signature in signatures - {_signature(asked), _STAND_IN}:
            require(asked.has_scripted(signature), "Corrupted thought signature.")
        if calls and _WANTS_SIGNATURES.match(asked.model):
            require("thoughtSignature" in calls[0], "Function call is missing a thought_signature.")


def check_embeddings(asked):
    require(len(asked.body["requests"]) <= 100, "At most 100 requests can be in one batch.")


def _signature(asked):
    return base64.b64encode(asked.sign("thought").encode()).decode()


def answer(asked, turn):
    said = [{"text": turn.text}] if turn.text else []
    said += [{"functionCall": {"name": name, "args": arguments}} for name, arguments in turn.calls]
    if turn.thinking and said:
        said[-len(turn.calls) or -1]["thoughtSignature"] = _signature(asked)
    parts = [*([{"text": turn.thinking, "thought": True}] if turn.thinking else []), *said]
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}]} for part in parts]
    chunks[-1]["candidates"][0]["finishReason"] = "MAX_TOKENS" if turn.cut_off else "STOP"
    chunks[-1]["usageMetadata"] = {
        "promptTokenCount": 100,
        "candidatesTokenCount": 10,
        "totalTokenCount": 110,
    }
    return stream(chunks)
