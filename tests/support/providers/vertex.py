"""Google's Vertex AI: its tokens and addresses, around the rules of Claude, Gemini and open models."""

import json
import re
from functools import partial

from tests.support.providers import anthropic, gemini, issuers, openai_chat
from tests.support.providers.common import Asked, as_makers, betas_at, require
from tests.support.upstream import Answer

_IN_THE_PROJECT = rf"/v1/projects/{issuers.PROJECT}/locations/{issuers.REGION}/(.*)"


def refusal(refused):
    return Answer({"error": {"code": refused.status, "message": refused.message}}, refused.status)


def check(provider, request):
    """Returns what writes a `Turn` as its answer."""
    provider.issuer.check_bearer(request)
    if request.method == "GET":
        return None
    require(within := re.fullmatch(_IN_THE_PROJECT, request.path), "Not found.", status=404)
    if within[1] == "endpoints/openapi/chat/completions":
        require("/" in request.json["model"], "The model must be <publisher>/<model>.")
        openai_chat.check(asked := Asked(provider, request))
        return partial(openai_chat.answer, asked)
    found = re.fullmatch(r"publishers/(\w+)/models/([^/:]+):(.*)", within[1])
    require(found, "Not found.", status=404)
    match found.groups():
        case "anthropic", model, ("rawPredict" | "streamRawPredict") as method:
            return _claude(provider, request, model, method)
        case "google", model, "streamGenerateContent?alt=sse":
            # Unlike the Gemini API, it has no ids for calls.
            calls = re.findall(r'"function_(?:call|response)": \{"id"', json.dumps(request.json))
            require(not calls, 'Unknown name "id": Cannot find field.')
            gemini.check(asked := Asked(provider, as_makers(request, {**request.json}, f"/models/{model}")))
            return partial(gemini.answer, asked)
        case "google", model, "predict":
            return _predictions(model, request.json["instances"])
        case "google", "gemini-embedding-2", "embedContent":
            [part] = request.json["content"]["parts"]
            body = {
                "embedding": {"values": [len(part["text"]), 1.0]},
                "usageMetadata": {"promptTokenCount": 2},
            }
            return lambda turn: Answer(body)
    return require(False, "Publisher model was not found.", status=404)


def _claude(provider, request, model, method):
    body = request.json
    require(body.pop("anthropic_version", None) == "vertex-2023-10-16", "anthropic_version: Field required")
    betas = set(filter(None, request.headers.get("anthropic-beta", "").split(",")))
    require(betas <= betas_at("vertex_ai"), "Unexpected value(s) for the `anthropic-beta` header.")
    if model == "count-tokens":
        anthropic.check_count(Asked(provider, as_makers(request, body)))
        return lambda turn: Answer({"input_tokens": 77})
    require("model" not in body, "model: Extra inputs are not permitted")
    require(bool(body.get("stream")) == (method == "streamRawPredict"), "stream does not match the method.")
    anthropic.check(asked := Asked(provider, as_makers(request, {**body, "model": model.partition("@")[0]})))
    return partial(anthropic.answer, asked)


def _predictions(model, instances):
    """A text's vector is its length and 1, and it has two tokens."""
    require(len(instances) <= (1 if "gemini" in model else 250), "Too many instances.")
    found = [{"values": [len(one["content"]), 1.0], "statistics": {"token_count": 2.0}} for one in instances]
    return lambda turn: Answer({"predictions": [{"embeddings": one} for one in found]})
