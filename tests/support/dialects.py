"""Answers in each provider's own protocol, for a `FarSide`."""

import json

from tests.support import openai
from tests.support.far_side import Answer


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
    api.patch("/providers/local", {"kind": kind, "base_url": model.url})
    api.patch("/models/fast", changes)
    model.default = DIALECTS[kind].says("Done.")
    return DIALECTS[kind]
