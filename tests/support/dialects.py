"""Answers in each provider's own protocol, for an `Upstream`."""

import json

from tests.support import openai
from tests.support.providers import Turn
from tests.support.upstream import Answer


class OpenAI:
    key_header, key_prefix = "Authorization", "Bearer "
    says, calls = staticmethod(openai.says), staticmethod(openai.calls)

    @staticmethod
    def embeds(*vectors):
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return Answer({"data": data[::-1], "usage": {"prompt_tokens": 8, "total_tokens": 8}})


class Azure(OpenAI):
    key_header, key_prefix = "api-key", ""

    @staticmethod
    def says(*pieces):
        opening = {
            "choices": [],
            "prompt_filter_results": [{"prompt_index": 0, "content_filter_results": {}}],
        }
        return openai.streams(opening, *(openai.delta(content=piece) for piece in pieces), *openai.ending())


class Anthropic:
    key_header, key_prefix = "x-api-key", ""

    @staticmethod
    def events(*blocks, reason="end_turn", usage=None):
        """Each block is its start, then its deltas."""
        usage = dict(usage or {"input_tokens": 100, "output_tokens": 10})
        output = usage.pop("output_tokens")
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": [], "model": "m"}
        yield {"type": "message_start", "message": {**message, "usage": {**usage, "output_tokens": 1}}}
        yield {"type": "ping"}
        for index, (start, *deltas) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": output}}
        yield {"type": "message_stop"}

    @staticmethod
    def streams(events):
        return Answer(
            "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events),
            headers=openai.EVENT_STREAM,
        )

    @staticmethod
    def text(*pieces):
        return [{"type": "text", "text": ""}, *({"type": "text_delta", "text": piece} for piece in pieces)]

    @staticmethod
    def tool_use(number, name, arguments):
        text = json.dumps(arguments)
        start = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {}}
        return [start, *({"type": "input_json_delta", "partial_json": part} for part in (text[:5], text[5:]))]

    @classmethod
    def says(cls, *pieces, usage=None):
        return cls.streams(cls.events(cls.text(*pieces), usage=usage))

    @classmethod
    def calls(cls, *named_arguments, before=()):
        blocks = [cls.tool_use(number, *call) for number, call in enumerate(named_arguments)]
        return cls.streams(cls.events(*before, *blocks, reason="tool_use"))


class Gemini:
    key_header, key_prefix = "x-goog-api-key", ""

    @staticmethod
    def streams(*parts, usage=None):
        chunks = [
            {"candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}]} for part in parts
        ]
        chunks[-1]["candidates"][0]["finishReason"] = "STOP"
        chunks[-1]["usageMetadata"] = usage or {
            "promptTokenCount": 100,
            "candidatesTokenCount": 10,
            "totalTokenCount": 110,
        }
        return Answer(
            "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks), headers=openai.EVENT_STREAM
        )

    @classmethod
    def says(cls, *pieces, usage=None):
        return cls.streams(*({"text": piece} for piece in pieces), usage=usage)

    @classmethod
    def calls(cls, *named_arguments):
        parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in named_arguments]
        return cls.streams({**parts[0], "thoughtSignature": "c2lnbmVk"}, *parts[1:])

    @staticmethod
    def embeds(*vectors):
        return Answer({"embeddings": [{"values": vector} for vector in vectors]})


DIALECTS = {
    **dict.fromkeys(["openai", "openai_compatible", "deepseek", "qwen", "ollama"], OpenAI),
    "anthropic": Anthropic,
    "gemini": Gemini,
    "azure": Azure,
}


def use(api, model, kind, /, **changes):
    """Makes the workspace's provider one of `kind`, and returns what speaks for it."""
    speaks = "openai_compatible" if kind == "openrouter" else kind
    api.patch("/providers/local", {"kind": speaks, "base_url": model.url})
    api.patch("/models/fast", changes)
    model.kind = kind
    model.default = DIALECTS[speaks].says("Done.")
    return DIALECTS[speaks]


#: A model of each kind that its provider serves today.
CURRENT = {
    "openai": "gpt-6.2-sol",
    "azure": "gpt-6-luna",
    "anthropic": "claude-sonnet-5-5",
    "gemini": "gemini-3.8-flash",
    "deepseek": "deepseek-v4-pro",
    "qwen": "qwen3.8-max",
    "ollama": "qwen3:8b",
    "openrouter": "google/gemini-3.8-flash",
}


def use_current(api, provider, kind, /, **changes):
    """Like `use`, with a real model's name, and answers in whichever API it is asked."""
    use(api, provider, kind, **{"model": CURRENT[kind], **changes})
    provider.default = Turn("Done.")


def add_fallback(api, provider, kind, **changes):
    """Gives `fast` a fallback at another provider, with the agent published again."""
    provider.kind, provider.default = kind, Turn("Spare.")
    allowed = api.get("/egress")["allow_private"]
    api.ok("PUT", "/egress", {"allow_private": [*allowed, provider.host]})
    api.post("/providers", {"name": "other", "kind": kind, "base_url": provider.url})
    api.post("/models", {"name": "spare", "provider": "other", "model": CURRENT[kind], **changes})
    api.patch("/models/fast", {"fallbacks": ["spare"], "max_attempts": 1})
    api.post("/agents/support/publish")
