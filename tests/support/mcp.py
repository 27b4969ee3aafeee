"""MCP servers on loopback: one that a test scripts, and one built on the official Python SDK."""

import asyncio
import json
import socket
import threading
from collections import Counter, deque
from typing import Annotated

import uvicorn

from tests.support.network import eventually, free_port
from tests.support.upstream import Answer, Upstream

MODERN, WITH_SESSIONS = ERAS = "2026-07-28", "2025-11-25"


def tool(name, **parts):
    return {"name": name, "description": f"Does {name}.", "inputSchema": {"type": "object"}, **parts}


def text(value, **parts):
    return {"content": [{"type": "text", "text": value}], **parts}


def form(message="Which colour?", **properties):
    properties = properties or {"colour": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def asks(state="s1", **requests):
    return {"resultType": "input_required", "inputRequests": requests or {"q": form()}, "requestState": state}


class Scripted(Upstream):
    """Speaks the sessionless revision. `results` are for its next calls: results, or whole `Answer`s."""

    def __init__(self):
        super().__init__()
        self.tools, self.page_size, self.results = [tool("look"), tool("change")], 100, deque()
        self.default = self.serve
        self.endpoint = f"{self.url}/mcp"

    @property
    def calls(self):
        return [one for one in self.received if one.headers["Mcp-Method"] == "tools/call"]

    def serve(self, request):
        if request.path != "/mcp":
            return Answer(status=404)
        match request.json["method"]:
            case "server/discover":
                result = {"supportedVersions": [MODERN], "capabilities": {"tools": {}}}
            case "tools/list":
                end = (start := int(request.json["params"].get("cursor", 0))) + self.page_size
                result = {
                    "tools": self.tools[start:end],
                    "nextCursor": str(end) if self.tools[end:] else None,
                }
            case _:
                result = self.results.popleft() if self.results else text("Fine.")
        if isinstance(result, Answer):
            return result
        return Answer({"jsonrpc": "2.0", "id": request.json["id"], "result": result})


class SdkServer:
    """With the older era, it answers the newer one's requests as a server from before that does."""

    def __init__(self, era):
        self.era, self.port = era, free_port()
        self.host = f"127.0.0.1:{self.port}"
        self.endpoint = f"http://{self.host}/mcp"
        self.writes, self.stopped, self.sessions = [], [], set()
        #: What the client has sent, as it came.
        self.bodies = []
        #: What its tool `report` gives next, each in the protocol's own JSON.
        self.results = deque()
        self.is_slow, self.has_waited_enough = False, threading.Event()

    def _application(self):
        # Here, since importing it takes a second.
        from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
        from mcp_types import CallToolResult, ToolAnnotations
        from pydantic import BaseModel

        server, counts = MCPServer("test", log_level="CRITICAL"), Counter()

        class Colour(BaseModel):
            colour: str

        @server.tool(annotations=ToolAnnotations(read_only_hint=True))
        def add(a: int, b: int) -> dict[str, int]:
            return {"sum": a + b}

        @server.tool(structured_output=False)
        def count(context: Context) -> str:
            counts[session := context.headers.get("mcp-session-id")] += 1
            return str(counts[session])

        @server.tool(structured_output=False)
        def picture() -> Image:
            return Image(data=b"pixels", format="png")

        @server.tool()
        def report() -> CallToolResult:
            return CallToolResult.model_validate(self.results.popleft())

        @server.tool()
        def greet() -> str:
            return 'Hello,\n"you"'

        @server.tool()
        def fail() -> str:
            raise ValueError

        @server.tool(structured_output=False)
        async def write(note: str) -> str:
            self.writes.append(note)
            try:
                await asyncio.sleep(60 * self.is_slow)
            except asyncio.CancelledError:
                self.stopped.append(note)
                raise
            return "Written."

        def ask() -> Elicit[Colour]:
            return Elicit("Which colour?", Colour)

        @server.tool(structured_output=False)
        def paint(chosen: Annotated[Colour, Resolve(ask)]) -> str:
            self.writes.append(chosen.colour)
            return f"Painted {chosen.colour}."

        @server.tool(structured_output=False)
        async def hurry(context: Context) -> str:
            asking = asyncio.create_task(context.elicit("Which colour?", Colour))
            await asyncio.to_thread(self.has_waited_enough.wait, 30)
            asking.cancel()
            return "Went ahead."

        inner = server.streamable_http_app()

        async def application(scope, receive, send):
            async def noting():
                message = await receive()
                self.bodies.append(message.get("body", b""))
                return message

            headers = dict(scope.get("headers", []))
            if self.era == MODERN or headers.get(b"mcp-protocol-version") != MODERN.encode():
                self.sessions |= {headers.get(b"mcp-session-id")} - {None}
                return await inner(scope, noting, send)
            error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": "Missing session ID"}}
            await send({"type": "http.response.start", "status": 400})
            return await send({"type": "http.response.body", "body": json.dumps(error).encode()})

        return application

    def __enter__(self):
        config = uvicorn.Config(self._application(), log_config=None, timeout_graceful_shutdown=0.01)
        self._server, listener = uvicorn.Server(config), socket.create_server(("127.0.0.1", self.port))

        async def serve():
            self._loop = asyncio.get_running_loop()
            await self._server.serve([listener])

        self._thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def __exit__(self, *exception):
        """As a crash does, it cuts every connection."""

        def crash():
            self._server.should_exit = True
            for connection in list(self._server.server_state.connections):
                connection.transport.abort()

        self._loop.call_soon_threadsafe(crash)
        self._thread.join(30)

    def restart(self):
        self.__exit__()
        self.__enter__()


def allow(api, *hosts):
    api.apply(egress={"allow_private": [*{*api.get("/egress")["allow_private"], *hosts}]})


def install(api, upstream, name="crm", **fields):
    allow(api, upstream.host)
    return api.post("/mcp-servers", {"name": name, "url": upstream.endpoint, **fields})


def call(api, name, server="crm", key=None, **arguments):
    """The body of the answer to a direct call."""
    headers = {"Idempotency-Key": key} if key else {}
    path = f"/tools/mcp_tool:{server}:{name}/invoke"
    return api.send("POST", path, {"arguments": arguments}, headers=headers).json()


def code_of(answer):
    return answer.get("code") or (answer.get("error") or {}).get("code")
