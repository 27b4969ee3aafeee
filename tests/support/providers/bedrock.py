"""Amazon Bedrock: signatures, Claude through InvokeModel, Converse, embeddings and event streams."""

import base64
import json
import re
import struct
import zlib
from functools import cache
from urllib.parse import unquote

from tests.support.furniture import MODEL_KEY
from tests.support.providers import anthropic, issuers, media
from tests.support.providers.common import Asked, as_makers, betas_at, check_name, events_in, halves, require
from tests.support.upstream import Answer

EVENT_STREAM = {"Content-Type": "application/vnd.amazon.eventstream"}
#: Those of Anthropic's API that its guide to Bedrock does not have.
_NOT_HERE = ("model", "stream", "service_tier", "inference_geo", "cache_control", "container", "mcp_servers")


def frame(name, payload, kind="event"):
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in {f":{kind}-type": name, ":message-type": kind}.items()
    )
    body = json.dumps({**payload, "p": "abcdefgh"} if kind == "event" else payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def chunk(event):
    return frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


def refusal(refused):
    return Answer({"message": refused.message}, refused.status)


def check(provider, request):
    """Returns what writes a `Turn` as its answer."""
    if request.headers["Authorization"] != f"Bearer {MODEL_KEY}":
        issuers.check_signature(request, "bedrock", provider.issuer.aws_keys)
    if request.method == "GET":
        return None
    found = re.fullmatch(
        r"/model/([^/:]+)/(invoke|invoke-with-response-stream|converse-stream|converse)", request.path
    )
    require(found, "UnknownOperationException", status=404)
    model, route = unquote(found[1]), found[2]
    model = provider.deployments.get(model, model)
    if route == "converse-stream":
        _check_converse(model, request.json)
        cannot_stream = "toolConfig" in request.json and re.search(r"meta\.|mistral\.|writer\.", model)
        require(not cannot_stream, "This model doesn't support tool use in streaming mode.")
        return _converse
    if route == "converse":
        _check_converse(model, request.json)
        return _whole
    if claude := re.search(r"anthropic\.(claude.*?)(-v\d(:\d)?)?$", model):
        return _claude(provider, request, claude[1], streams=route != "invoke")
    require("embed" in model and route == "invoke", "The provided model identifier is invalid.")
    return _embeddings(model, request.json)


def _claude(provider, request, model, *, streams):
    body = request.json
    require(body.pop("anthropic_version", None) == "bedrock-2023-05-31", "anthropic_version: Field required")
    require(set(body.pop("anthropic_beta", ())) <= betas_at("bedrock"), "invalid beta flag")
    for name in _NOT_HERE:
        require(name not in body, f"{name}: Extra inputs are not permitted")
    require(
        '"scope"' not in json.dumps(body.get("system")), "cache_control.scope: Extra inputs are not permitted"
    )
    anthropic.check(asked := Asked(provider, as_makers(request, {**body, "model": model, "stream": streams})))

    def write(turn):
        answer = anthropic.answer(asked, turn)
        return Answer(b"".join(map(chunk, events_in(answer))), headers=EVENT_STREAM) if streams else answer

    return write


@cache
def _converse_shape():
    import botocore.session

    service = botocore.session.Session().get_service_model("bedrock-runtime")
    return service.operation_model("ConverseStream").input_shape


def _check_converse(model, body):
    from botocore.validate import ParamValidator

    report = ParamValidator().validate({"modelId": model, **body}, _converse_shape())
    require(not report.has_errors(), report.generate_report())
    require(body.get("inferenceConfig", {}).get("temperature", 0) <= 1, "temperature must be at most 1.")
    media.check_converse(body)
    require(body["messages"], "A conversation must start with a user message.")
    roles = [message["role"] for message in body["messages"]]
    require(
        roles == (["user", "assistant"] * len(roles))[: len(roles)], "A conversation must alternate roles."
    )
    unanswered = set()
    for blocks in (message["content"] for message in body["messages"]):
        require(all(block.get("text", "-").strip() for block in blocks), "The text field is blank.")
        results = {block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block}
        require(results == unanswered, "Expected toolResult blocks for each toolUse, and no others.")
        unanswered = {block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block}
        require("toolConfig" in body or not unanswered, "The toolConfig field must be defined.")
    for tool in body.get("toolConfig", {}).get("tools", []):
        require("toolSpec" in tool or "nova" not in model, "extraneous key [cachePoint] is not permitted")
        check_name(tool["toolSpec"]["name"], "toolSpec.name")
    require("nova" in model or "cachePoint" not in json.dumps(body), "You invoked an unsupported model.")


def _whole(turn):
    uses = (
        {"toolUseId": f"tooluse_{at}", "name": name, "input": given}
        for at, (name, given) in enumerate(turn.calls)
    )
    content = [*([{"text": turn.text}] if turn.text else []), *({"toolUse": one} for one in uses)]
    ending = {
        "stopReason": "tool_use" if turn.calls else "end_turn",
        "usage": {"inputTokens": 100, "outputTokens": 10},
    }
    return Answer({"output": {"message": {"role": "assistant", "content": content}}, **ending})


def _converse(turn):
    frames = [frame("messageStart", {"role": "assistant"})]
    blocks = [(None, [{"text": piece} for piece in halves(turn.text)])] if turn.text else []
    for number, (name, arguments) in enumerate(turn.calls):
        start = {"toolUse": {"toolUseId": f"tooluse_{number}", "name": name}}
        blocks.append((start, [{"toolUse": {"input": piece}} for piece in halves(json.dumps(arguments))]))
    for index, (start, deltas) in enumerate(blocks):
        where = {"contentBlockIndex": index}
        frames += [frame("contentBlockStart", {**where, "start": start})] if start else []
        frames += [frame("contentBlockDelta", {**where, "delta": delta}) for delta in deltas]
        frames.append(frame("contentBlockStop", where))
    reason = "max_tokens" if turn.cut_off else "tool_use" if turn.calls else "end_turn"
    usage = {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110}
    frames += [frame("messageStop", {"stopReason": reason}), frame("metadata", {"usage": usage})]
    return Answer(b"".join(frames), headers=EVENT_STREAM)


def _embeddings(model, body):
    """A text's vector is its length and 1, and it has two tokens."""
    if "cohere" in model:
        require(len(body["texts"]) <= 96 and "input_type" in body, "Malformed input request.")
        texts = body["texts"]
        answer = {
            "embeddings": {kind: [[len(one), 1.0] for one in texts] for kind in body["embedding_types"]}
        }
    elif "nova" in model:
        texts = [body["singleEmbeddingParams"]["text"]["value"]]
        answer = {"embeddings": [{"embeddingType": "TEXT", "embedding": [len(texts[0]), 1.0]}]}
    else:
        require(body.keys() <= {"inputText", "dimensions"}, "Malformed input request: extraneous key.")
        require(isinstance(body["inputText"], str), "Malformed input request: expected type: String.")
        texts = [body["inputText"]]
        answer = {"embedding": [len(texts[0]), 1.0], "inputTextTokenCount": 2}
    return lambda turn: Answer(answer, headers={"X-Amzn-Bedrock-Input-Token-Count": 2 * len(texts)})
