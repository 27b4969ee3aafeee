"""One ASGI request to a gateway entry point, and its response."""

import asyncio
import io
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any, TypeVar

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse

from apps.core.data.documents import read_body
from apps.core.data.json_writer import compact
from apps.core.data.parts import QUICK_BYTES, QUICK_VALUES
from apps.core.data.text import storable
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http.asgi import Application, Message, Receive, Send, cancel_when, note_disconnect
from apps.core.loop import offload_unless
from apps.gateway.callers import authorization_in
from apps.tenancy import identity, revocations
from apps.tenancy.actors import Actor
from apps.tenancy.levels import Level

T = TypeVar("T")

RUN_ID = "X-Soit-Run-Id"
#: A stream that is silent for this long gets a comment, so that proxies keep it open.
KEEP_ALIVE_SECONDS = 10
#: How long a client gets to read a stream's last events.
ENDING_SECONDS = 30
_MAX_UNSENT_BYTES = 16_384


class Exchange:
    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self.scope, self._receive, self._send = scope, receive, send
        self.request = ASGIRequest(scope, io.BytesIO())
        self.method = str(scope["method"])
        self.headers = self.request.headers
        #: Sent with whatever the answer is.
        self.reply_headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        #: The parts of the request that have no effect, by name.
        self.ignored: set[str] = set()
        self.has_begun = False
        #: Set once the client has left, or has lost its access.
        self.is_gone = asyncio.Event()
        self.has_lost_access = False
        #: Whether the body, once it has been read, is small enough to be worked on in the event loop.
        self.is_quick = False
        #: Breaks a silence while `watching`, once the response has begun or if it `is_waiting`.
        self.keep_alive: Callable[[], Awaitable[None]] | None = None
        self.is_waiting = False
        self._is_watching = False
        self._body: bytes | None = None
        self._written_at = time.monotonic()
        self._unsent = bytearray()
        self._sender: asyncio.Task[None] | None = None

    async def authenticate(self) -> Actor:
        key = self.headers.get("X-Api-Key", "").strip()
        authorization = authorization_in(self.headers.get("Authorization", ""), key)
        workspace = storable(self.headers.get("X-Workspace", "").strip())
        credential = await identity.read_authorization(authorization, workspace, path=self.request.path)
        actor = credential.require_actor()
        Level.WORKSPACE.require(actor.workspace)
        return actor

    async def json(self) -> Any:
        body = await self._read()
        self.is_quick = len(body) <= QUICK_BYTES and body.count(b",") <= QUICK_VALUES
        return await offload_unless(self.is_quick, read_body, body)

    async def json_object(self) -> dict[str, Any]:
        if not isinstance(body := await self.json(), dict):
            raise Invalid({"": "Send a JSON object."})
        return body

    async def answer(self, body: Any, status: int = 200) -> None:
        await self.answer_with(b"" if body is None else compact(body), status)

    async def answer_with(self, data: bytes, status: int = 200) -> None:
        """Responds with JSON that is already encoded."""
        if not self.has_begun:
            await self._begin(status, {"Content-Type": "application/json"} if data else {}, len(data))
        await self._send({"type": "http.response.body", "body": data})

    async def answer_with_page(self, page: HttpResponse) -> None:
        await self._begin(page.status_code, dict(page.items()), len(page.content))
        await self._send({"type": "http.response.body", "body": page.content})

    async def write(self, data: Any, name: str = "") -> None:
        """Sends one server-sent event. Waits while the client is behind."""
        text = data if isinstance(data, str) else _as_ascii_json(data)
        is_fit = name.isascii() and name.isprintable()
        await self._write((f"event: {name}\n" if name and is_fit else "") + f"data: {text}\n\n")

    async def write_comment(self) -> None:
        await self._write(": waiting\n\n")

    @asynccontextmanager
    async def keeping_alive(self, actor: Actor) -> AsyncIterator[None]:
        """Like `watching`, for a long wait. A response that is not a stream is kept alive with spaces.

        Its status is then 200, so an error can only cut the connection.
        """
        self.is_waiting = True
        if self._is_watching:
            yield
            return
        self.keep_alive, self._written_at = self._write_a_space, time.monotonic()
        async with self.watching(actor):
            yield

    @asynccontextmanager
    async def ending(self) -> AsyncIterator[None]:
        """Wraps a stream's last writes, then closes it.

        A client that does not read them in time is cut off.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(ENDING_SECONDS):
                yield
                if self._sender is not None:
                    await self._sender
                await self._send({"type": "http.response.body", "body": b""})

    @asynccontextmanager
    async def watching(self, actor: Actor | None = None) -> AsyncIterator[None]:
        """Sets `is_gone` when the client leaves, or the actor's credential ends. Read the body first."""
        watchers = [
            asyncio.create_task(note_disconnect(self._receive, self.is_gone)),
            asyncio.create_task(self._keep_alive()),
        ]
        self._is_watching = True
        try:
            with nullcontext() if actor is None else revocations.watching(actor, self._note_access):
                yield
        except asyncio.CancelledError:
            self.is_gone.set()
            raise
        finally:
            self._is_watching = False
            for watcher in watchers:
                watcher.cancel()

    async def until_gone(self, work: Coroutine[Any, Any, T]) -> T | None:
        """Returns the result of `work`, or cancels it and returns None once the client leaves."""
        async with self.watching():
            await cancel_when(self.is_gone, task := asyncio.create_task(work))
        return None if task.cancelled() else task.result()

    async def pass_to(self, django: Application) -> None:
        unread = [{"type": "http.request", "body": await self._read()}]

        async def receive() -> Message:
            return unread.pop() if unread else await self._receive()

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.has_begun = True
                shared = {
                    name: value
                    for name, value in self.reply_headers.items()
                    if name.startswith(("Access-", "Vary"))
                }
                message["headers"] = [*message["headers"], *_encoded(shared)]
            await self._send(message)

        await django(self.scope, receive, send)

    async def _read(self) -> bytes:
        pieces = []
        while self._body is None:
            if (message := await self._receive())["type"] == "http.disconnect":
                raise SoitError(Code.CANCELED, "The client left before its request was complete.")
            pieces.append(message.get("body", b""))
            if not message.get("more_body"):
                self._body = b"".join(pieces)
        return self._body

    async def _begin(self, status: int, headers: Mapping[str, str], length: int | None = None) -> None:
        self.has_begun = True
        sized = {} if length is None or status == 204 else {"Content-Length": str(length)}
        sent = _encoded({**self.reply_headers, **headers, **sized})
        await self._send({"type": "http.response.start", "status": status, "headers": sent})

    async def _write(self, text: str) -> None:
        self._written_at = time.monotonic()
        if not self.has_begun:
            await self._begin(200, {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        self._unsent += text.encode()
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_unsent())
        if len(self._unsent) > _MAX_UNSENT_BYTES:
            await asyncio.shield(self._sender)

    async def _write_a_space(self) -> None:
        self._written_at = time.monotonic()
        if not self.has_begun:
            await self._begin(200, {"Content-Type": "application/json", "X-Accel-Buffering": "no"})
        await self._send({"type": "http.response.body", "body": b" ", "more_body": True})

    async def _send_unsent(self) -> None:
        """Runs once the writer waits for something, so events that arrived together leave together."""
        while self._unsent:
            data, self._unsent = bytes(self._unsent), bytearray()
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    def _note_access(self, rights: object) -> None:
        if rights is None:
            self.has_lost_access = True
            self.is_gone.set()

    async def _keep_alive(self) -> None:
        while not self.is_gone.is_set():
            silence = time.monotonic() - self._written_at if self.has_begun or self.is_waiting else 0
            if silence >= KEEP_ALIVE_SECONDS:
                await (self.keep_alive or self.write_comment)()
            else:
                await asyncio.sleep(KEEP_ALIVE_SECONDS - silence)


def _as_ascii_json(value: Any) -> str:
    """Some clients would end an event's line at a character such as U+2028, so those are escaped."""
    data = compact(value)
    return data.decode() if data.isascii() else json.dumps(value, separators=(",", ":"))


def _encoded(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode(), value.encode("latin-1")) for name, value in headers.items()]
