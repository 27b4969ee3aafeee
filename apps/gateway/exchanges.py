"""One ASGI request to a gateway entry point, and its response."""

import asyncio
import io
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from django.core.handlers.asgi import ASGIRequest

from apps.core.data.documents import decode, read_json
from apps.core.data.text import storable
from apps.core.db import outages
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http.body_limit import GATEWAY_PREFIX, Application, Message, Receive, Send, too_large
from apps.core.limits import MAX_BODY_BYTES, MAX_MODEL_REQUEST_BYTES
from apps.tenancy import identity
from apps.tenancy.actors import Actor

RUN_ID = "X-Soit-Run-Id"
#: How often an open stream's credential is rechecked, and how many silent rechecks precede a keep-alive.
RECHECK_SECONDS = 2
KEEP_ALIVE_TICKS = 5
#: How long a client gets to read a stream's last events.
ENDING_SECONDS = 30

_SMALL_BYTES = 64_000


class Exchange:
    def __init__(self, scope: Message, receive: Receive, send: Send, django: Application) -> None:
        self.scope, self._receive, self._send, self._django = scope, receive, send, django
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
        self._body: bytes | None = None
        self._quiet_ticks = 0

    async def authenticate(self) -> Actor:
        """Returns the actor. Anthropic's clients send X-Api-Key, some beside an unrelated Authorization."""
        key, authorization = self.headers.get("X-Api-Key", "").strip(), self.headers.get("Authorization", "")
        if key.startswith(f"{identity.KEY_PREFIX}_") or (key and not authorization):
            authorization = f"Bearer {key}"
        workspace = storable(self.headers.get("X-Workspace", "").strip())
        return (await identity.read_authorization(authorization, workspace)).require_actor()

    async def json(self) -> Any:
        body = await self._read()
        if len(body) < _SMALL_BYTES:
            return read_json(decode(body))
        return await asyncio.to_thread(lambda: read_json(decode(body)))

    async def json_object(self) -> dict[str, Any]:
        if not isinstance(body := await self.json(), dict):
            raise Invalid({"": "Send a JSON object."})
        return body

    async def answer(self, body: Any, status: int = 200) -> None:
        await self.answer_with(
            b"" if body is None else json.dumps(body, separators=(",", ":")).encode(), status
        )

    async def answer_with(self, data: bytes, status: int = 200) -> None:
        """Responds with JSON that is already encoded."""
        await self._begin(status, {"Content-Type": "application/json"} if data else {}, len(data))
        await self._send({"type": "http.response.body", "body": data})

    async def write(self, data: Any, name: str = "") -> None:
        """Sends one server-sent event. Waits while the client is behind."""
        text = data if isinstance(data, str) else json.dumps(data, separators=(",", ":"))
        is_fit = name.isascii() and name.isprintable()
        await self._write((f"event: {name}\n" if name and is_fit else "") + f"data: {text}\n\n")

    @asynccontextmanager
    async def ending(self) -> AsyncIterator[None]:
        """Wraps a stream's last writes, then closes it.

        A client that does not read them in time is cut off.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(ENDING_SECONDS):
                yield
                await self._send({"type": "http.response.body", "body": b""})

    @asynccontextmanager
    async def watching(self, actor: Actor | None = None) -> AsyncIterator[None]:
        """Sets `is_gone` when the client leaves, or the actor's credential ends. Read the body first."""
        watchers = [
            asyncio.create_task(self._await_disconnect()),
            asyncio.create_task(self._recheck_and_keep_alive(actor)),
        ]
        try:
            yield
        except asyncio.CancelledError:
            self.is_gone.set()
            raise
        finally:
            for watcher in watchers:
                watcher.cancel()

    async def pass_to_django(self) -> None:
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

        await self._django(self.scope, receive, send)

    async def _read(self) -> bytes:
        pieces, size, declared = [], 0, self.headers.get("Content-Length", "").strip()
        most = MAX_MODEL_REQUEST_BYTES if self.scope["path"].startswith(GATEWAY_PREFIX) else MAX_BODY_BYTES
        if declared.isdecimal() and int(declared) > most:
            raise too_large(most)
        while self._body is None:
            if (message := await self._receive())["type"] == "http.disconnect":
                raise SoitError(Code.CANCELED, "The client left before its request was complete.")
            pieces.append(piece := message.get("body", b""))
            if (size := size + len(piece)) > most:
                raise too_large(most)
            if not message.get("more_body"):
                self._body = b"".join(pieces)
        return self._body

    async def _begin(self, status: int, headers: Mapping[str, str], length: int | None = None) -> None:
        self.has_begun = True
        sized = {} if length is None or status == 204 else {"Content-Length": str(length)}
        sent = _encoded({**self.reply_headers, **headers, **sized})
        await self._send({"type": "http.response.start", "status": status, "headers": sent})

    async def _write(self, text: str) -> None:
        self._quiet_ticks = 0
        if not self.has_begun:
            await self._begin(200, {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": True})

    async def _await_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.is_gone.set()

    async def _recheck_and_keep_alive(self, actor: Actor | None) -> None:
        while not self.is_gone.is_set():
            await asyncio.sleep(RECHECK_SECONDS)
            with suppress(*outages.ERRORS):
                if actor is not None and await identity.arecheck(actor) is None:
                    self.has_lost_access = True
                    self.is_gone.set()
            self._quiet_ticks += 1
            if self.has_begun and self._quiet_ticks >= KEEP_ALIVE_TICKS:
                # A slow client must not delay the next check of its credential.
                with suppress(TimeoutError):
                    async with asyncio.timeout(RECHECK_SECONDS / 2):
                        await self._write(": waiting\n\n")


def _encoded(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode(), value.encode("latin-1")) for name, value in headers.items()]
