"""The scripted providers refuse what the real ones do. Otherwise the tests that use them prove nothing."""

import pytest

from tests.support.api import http_client
from tests.support.providers import Provider

HELLO = [{"role": "user", "content": "Hello"}]
FUNCTION = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
CALLED = [
    *HELLO,
    {
        "role": "assistant",
        "tool_calls": [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "a", "content": "Yes"},
]
PICTURE_FROM_A_TOOL = [
    *CALLED[:2],
    {**CALLED[2], "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]},
]
TEXT_BEFORE_A_RESULT = [
    *HELLO,
    {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
    {
        "role": "user",
        "content": [{"type": "text", "text": "See"}, {"type": "tool_result", "tool_use_id": "a"}],
    },
]
CHAT, GPT = "/chat/completions", {"model": "gpt-6.2-sol", "messages": HELLO}
CLAUDE = {"model": "claude-sonnet-5-5", "max_tokens": 10, "messages": HELLO}
THOUGHT = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hmm", "signature": "made up"}]}
GEMINI = "/models/gemini-3.8-flash:streamGenerateContent"
UNSIGNED = [
    {"role": "model", "parts": [{"function_call": {"name": "f"}}]},
    {"role": "user", "parts": [{"function_response": {"name": "f"}}]},
]


@pytest.mark.parametrize(
    ("kind", "path", "body", "words"),
    [
        ("openai", CHAT, {**GPT, "tools": [FUNCTION]}, "use /v1/responses"),
        ("openai", CHAT, {**GPT, "model": "gpt-5.5-pro"}, "only supported in v1/responses"),
        ("openai", CHAT, {**GPT, "temperature": 0}, "'temperature'"),
        ("openai", CHAT, {**GPT, "stop": ["x"]}, "'stop'"),
        ("openai", CHAT, {**GPT, "max_tokens": 5}, "'max_tokens'"),
        ("openai", CHAT, {**GPT, "top_k": 5}, "top_k: Extra inputs"),
        ("openai", CHAT, {**GPT, "messages": [{**HELLO[0], "state": {}}]}, "messages.0.state: Extra inputs"),
        ("openai", CHAT, {**GPT, "messages": CALLED[:2]}, "no response messages"),
        ("openai", CHAT, {**GPT, "messages": PICTURE_FROM_A_TOOL}, "messages.2.content.0"),
        ("qwen", CHAT, {"model": "m", "messages": PICTURE_FROM_A_TOOL}, "messages.2.content.0"),
        ("anthropic", "/messages", {**CLAUDE, "messages": TEXT_BEFORE_A_RESULT}, "immediately after"),
        ("openai", "/responses", {"model": "gpt-6.2-sol", "input": "Hi", "tools": [FUNCTION]}, "tools.0"),
        (
            "openai",
            "/responses",
            {"model": "gpt-6.2-sol", "input": "Hi", "reasoning": {"effort": "none"}},
            "'none'",
        ),
        (
            "openai",
            "/responses",
            {"model": "m", "input": [{"type": "reasoning", "summary": [], "encrypted_content": "x"}]},
            "verified",
        ),
        ("openai", "/embeddings", {"model": "m", "input": ["a"] * 2049}, "2048"),
        ("deepseek", CHAT, {"model": "deepseek-v4-pro", "messages": CALLED}, "reasoning_content"),
        ("openrouter", CHAT, {"model": "m", "messages": CALLED}, "thought_signature"),
        (
            "ollama",
            CHAT,
            {"model": "m", "messages": [*HELLO, {"role": "system", "content": "x"}]},
            "beginning",
        ),
        ("anthropic", "/messages", {**CLAUDE, "max_tokens": 128_001}, "max_tokens"),
        ("anthropic", "/messages", {**CLAUDE, "temperature": 0}, "temperature"),
        ("anthropic", "/messages", {**CLAUDE, "messages": [*HELLO, THOUGHT, *HELLO]}, "Invalid `signature`"),
        (
            "anthropic",
            "/messages",
            {**CLAUDE, "output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}},
            "additionalProperties",
        ),
        ("gemini", GEMINI, {"contents": [{"parts": [{"words": "Hi"}]}]}, "Invalid JSON payload"),
        ("gemini", GEMINI, {"contents": UNSIGNED}, "thought_signature"),
    ],
)
def test_a_request_that_breaks_a_published_rule_is_refused(kind, path, body, words):
    with Provider(kind) as provider, http_client(provider.url) as client:
        assert client.post(path, json=body).is_client_error

    assert words in provider.refusals[0]
