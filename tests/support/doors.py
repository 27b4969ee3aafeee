"""The real SDKs with their default settings, given only a base URL and a key. Each is imported when used."""

import asyncio
import json
from contextlib import ExitStack, asynccontextmanager
from functools import cached_property

import httpx

from tests.support.api import http_client

HELLO = [{"role": "user", "content": "Hello"}]
#: The least that each door takes.
BODIES = {
    "chat/completions": {"model": "fast", "messages": HELLO},
    "responses": {"model": "fast", "input": "Hello"},
    "messages": {"model": "fast", "max_tokens": 50, "messages": HELLO},
}


class Doors(ExitStack):
    def __init__(self, api):
        super().__init__()
        self.url, self.token = api.url, api.token
        self.authorization = {"Authorization": f"Bearer {api.token}"}
        no_idling = httpx.Limits(max_keepalive_connections=0)
        self.http = self.enter_context(http_client(api.url, headers=self.authorization, limits=no_idling))

    @cached_property
    def openai(self):
        from openai import OpenAI

        return self.enter_context(OpenAI(base_url=f"{self.url}/v1", api_key=self.token))

    @cached_property
    def anthropic(self):
        from anthropic import Anthropic

        return self.enter_context(Anthropic(base_url=self.url, api_key=self.token))

    def post(self, door, headers=None, **fields):
        body = json.dumps({**BODIES.get(door, {}), **fields})
        return self.http.post(f"/v1/{door}", content=body, headers=headers)

    def stream(self, door, **fields):
        return self.http.stream("POST", f"/v1/{door}", json={**BODIES[door], "stream": True, **fields})

    def rpc(self, method, headers=None, path="/mcp", **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.http.post(path, json=message, headers=headers)

    def tool(self, name, headers=None, **arguments):
        return self.rpc("tools/call", headers, name=name, arguments=arguments).json()["result"]

    def ag_ui(self, *messages, agent="support", **fields):
        body = {"threadId": "t", "runId": "r", "messages": messages or [said("Hello")], **fields}
        return self.http.post("/api/v1/responses", params={"agent": agent}, json=body)

    def with_mcp(self, work, **options):
        """What `work` returns, given the SDK's client."""

        async def connected():
            async with self._mcp(**options) as client:
                return await work(client)

        return asyncio.run(connected())

    @asynccontextmanager
    async def _mcp(self, **options):
        import httpx2
        from mcp import Client
        from mcp.client.streamable_http import streamable_http_client

        async with (
            httpx2.AsyncClient(headers=self.authorization, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(f"{self.url}/mcp", http_client=http), **options) as client,
        ):
            yield client


def said(text, name="m1"):
    return {"id": name, "role": "user", "content": text}


def events_in(response):
    """As they arrive. `[DONE]` stays text."""
    for line in response.iter_lines():
        if line.startswith("data: "):
            yield line[6:] if line == "data: [DONE]" else json.loads(line[6:])


def run_of(api, response):
    return api.get(f"/runs/{response.headers['X-Soit-Run-Id']}?wait=50")


def error_of(response):
    return response.status_code, response.json()["error"]["code"]


def text_of(result):
    return " ".join(block["text"] for block in result["content"])
