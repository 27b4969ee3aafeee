"""Callers. Each kind makes one call at a time, and checks its reply."""

import asyncio
import itertools
import json
import time
from dataclasses import dataclass

import aiohttp
import uvloop

from tests.bench.speed import mock

QUESTION = "How long do I have to return an order, and who pays for the shipping?"


class Caller:
    #: How often the mock is called for each of its calls.
    calls = 1
    #: A round has a multiple of this many calls for each caller.
    turns = 1

    def __init__(self, side, session):
        self.side, self.session = side, session

    async def open(self):
        pass

    async def post(self, path, body, headers=None):
        async with self.session.post(self.side.url + path, json=body, headers=headers) as response:
            text = await response.text()
        assert response.ok, f"{self.side.name} answered {response.status}: {text}"
        return response, text

    async def post_json(self, path, data):
        headers = {"Content-Type": "application/json"}
        async with self.session.post(self.side.url + path, data=data, headers=headers) as response:
            assert response.ok, f"{self.side.name} answered {response.status}: {await response.text()}"
            return json.loads(await response.read())


class Chat(Caller):
    prompt = QUESTION

    def body(self):
        return {"model": "fast", "messages": [{"role": "user", "content": self.prompt}]}

    async def call(self):
        _, text = await self.post("/v1/chat/completions", self.body())
        assert json.loads(text)["choices"][0]["message"]["content"] == mock.ANSWER, text


class PooledChat(Chat):
    def body(self):
        return {**super().body(), "model": "pool"}


class Stream(Chat):
    async def call(self):
        _, text = await self.post("/v1/chat/completions", {**self.body(), "stream": True})
        *events, last = _events(text)
        deltas = [choice["delta"] for event in map(json.loads, events) for choice in event["choices"]]
        assert ("".join(delta.get("content") or "" for delta in deltas), last) == (mock.ANSWER, "[DONE]"), (
            text
        )


class SlowStream(Stream):
    prompt = mock.SLOWLY


class AgentRun(Caller):
    async def call(self):
        _, text = await self.post("/api/v1/agents/agent/runs?wait=60", {"input": QUESTION})
        assert json.loads(text)["status"] == "succeeded", text


class SlowRun(Caller):
    async def call(self):
        await self.post("/api/v1/agents/agent/runs", {"input": mock.SLOWLY})


class Mcp(Caller):
    _ids = itertools.count()

    async def open(self):
        self._headers = {"Accept": "application/json, text/event-stream"}
        hello = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "bench", "version": "1"},
        }
        response, _ = await self._send("initialize", params=hello, id=next(self._ids))
        self._headers["MCP-Protocol-Version"] = hello["protocolVersion"]
        if session := response.headers.get("Mcp-Session-Id"):
            self._headers["Mcp-Session-Id"] = session
        await self._send("notifications/initialized")

    async def call(self):
        params = {"name": self.side.tool, "arguments": {"text": f"Call {(number := next(self._ids))}"}}
        _, text = await self._send("tools/call", params=params, id=number)
        reply = json.loads(text if text.startswith("{") else _events(text)[-1])
        assert reply.get("result", {}).get("content", [{}])[0].get("text") == f"Call {number}", text

    async def _send(self, method, **parts):
        return await self.post(
            self.side.mcp_path, {"jsonrpc": "2.0", "method": method, **parts}, self._headers
        )


class Workflow(Caller):
    """It only starts a run. The clock stops when none is left, and their outputs are checked after that."""

    calls = 5
    _numbers = itertools.count()

    async def call(self):
        _, text = await self.post(self.side.runs_path, {"input": {"number": (number := next(self._numbers))}})
        return json.loads(text)["id"], number + 5


@dataclass
class Address:
    """Stands for a side, to call it with another key."""

    url: str
    key: str
    name: str = "SOIT"
    headers = {}


@dataclass
class Load:
    seconds: float
    latencies: list
    results: list


def load(side, kind, count, at_once, pause=0):
    """`count` calls in all."""
    return uvloop.run(loading(side, kind, count, at_once, pause))


async def loading(side, kind, count, at_once, pause=0):
    turns, latencies, results = iter(range(count)), [], []

    async def keep_calling(caller):
        # In a conversation the later turns are larger, so each caller goes through whole ones.
        for _ in turns if kind.turns == 1 else range(count // at_once):
            began = time.perf_counter()
            results.append(await caller.call())
            latencies.append(time.perf_counter() - began)
            if pause:
                await asyncio.sleep(pause)

    options = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout(600)}
    async with aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {side.key}", **side.headers}, **options
    ) as session:
        callers = [kind(side, session) for _ in range(at_once)]
        for caller in callers:
            await caller.open()
        began = time.perf_counter()
        await asyncio.gather(*map(keep_calling, callers))
        while kind is Workflow and side.has_runs_left():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return Load(time.perf_counter() - began, latencies, results)


def _events(text):
    return [line[5:].strip() for line in text.splitlines() if line.startswith("data:")]
