"""HTTP/1.1 over a connection that is kept for the next request. llhttp parses, and nothing is sent twice.

httpcore takes five times the processor time. aiohttp repeats some requests by itself, and drops what it has
received when a connection breaks.
"""

import asyncio
import re
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import httptools
import httpx

from apps.egress.guard import Route

CONNECT_SECONDS = 10
IDLE_SECONDS = 4
#: The most that is read ahead of the reader, and the most that may come with no body in it.
BUFFER_BYTES = 256 * 1024

#: A function with the signature of asyncio's `loop.create_connection`.
Dialler = Callable[..., Awaitable[tuple[Any, Any]]]

_HEAD = re.compile(rb"[A-Z]+ [!-~]+ HTTP/1\.1\r\n(?:[\w!#$%&'*+.^`|~-]+: [^\0\r\n]*\r\n)+\r\n")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_FOLD = re.compile(rb"\r?\n[ \t]+")
_LENGTH = re.compile(rb"(?i)(?<=\n)content-length: *(\d+) *\r?\n")
_FRAMING = (b"content-length", b"transfer-encoding")


class KeepAliveTransport(httpx.AsyncBaseTransport):
    """Dials the route's addresses instead of looking the name up again. TLS still verifies the name."""

    def __init__(
        self, route: Route, trust: Callable[[], ssl.SSLContext], dial: Dialler | None = None
    ) -> None:
        self._route, self._trust, self._dial = route, trust, dial
        self._last: _Connection | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self._route.require(request.url)
        data = _encoded(request, await request.aread())
        limits = request.extensions.get("timeout", {})
        connection, self._last = self._last, None
        if connection is None or not connection.is_reusable():
            if connection is not None:
                connection.disown()
            connection = await self._connect(limits.get("connect"))
        await self.aclose()
        self._last = connection
        reply = _Reply(connection, limits.get("read"), has_body=request.method != "HEAD")
        try:
            if leaving := request.extensions.get("leaving"):
                leaving()
            connection.send(data, reply)
            return await reply.response()
        except BaseException:
            connection.close()
            raise

    async def aclose(self) -> None:
        if self._last is not None:
            self._last.disown()

    async def _connect(self, seconds: float | None) -> "_Connection":
        to, addresses = self._route.destination, self._route.addresses
        tls = {"ssl": self._trust(), "server_hostname": to.host} if to.scheme == "https" else {}
        dial: Dialler = self._dial or asyncio.get_running_loop().create_connection
        failure: httpx.TransportError = httpx.ConnectError("It has no address.")
        for address in addresses:
            try:
                async with asyncio.timeout((seconds or CONNECT_SECONDS) / min(len(addresses), 3)):
                    connection: _Connection = (await dial(_Connection, str(address), to.port, **tls))[1]
                return connection
            except TimeoutError:
                failure = httpx.ConnectTimeout("")
            except OSError as error:
                failure = httpx.ConnectError(str(error))
        raise failure


def _encoded(request: httpx.Request, body: bytes) -> bytes:
    headers = request.headers.raw
    lines = [b"%s: %s\r\n" % pair for pair in headers if pair[0].lower() not in _FRAMING]
    if body or len(lines) < len(headers):
        lines.append(b"Content-Length: %d\r\n" % len(body))
    head = b"%s %s HTTP/1.1\r\n%s\r\n" % (request.method.encode(), request.url.raw_path, b"".join(lines))
    if head.count(b"\n") != len(lines) + 2 or not _HEAD.fullmatch(head):
        raise httpx.LocalProtocolError("A header has a character that it cannot carry.")
    return head + body


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        #: The reply that is being received, if any.
        self.reply: _Reply | None = None
        self.idle_since = time.monotonic()
        self.is_owned = self._is_open = True

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def is_reusable(self) -> bool:
        if self.reply is None and time.monotonic() - self.idle_since > IDLE_SECONDS:
            self.close()
        return self._is_open and self.reply is None

    def send(self, data: bytes, reply: "_Reply") -> None:
        if not self._is_open or self.transport.is_closing():
            raise httpx.WriteError("The connection was closed.")
        self.reply = reply
        self.transport.write(data)

    def data_received(self, data: bytes) -> None:
        if self.reply is None:
            self.close()
        else:
            self.reply.feed(data)

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_open = False
        if self.reply is not None:
            self.reply.cut_off(exc)

    def disown(self) -> None:
        """Closes the connection, as soon as any reply in progress has ended."""
        self.is_owned = False
        if self.reply is None:
            self.close()

    def close(self) -> None:
        self._is_open = False
        self.transport.abort()


class _Reply(httpx.AsyncByteStream):
    """One response and its body stream. The parser calls the `on_` methods."""

    def __init__(self, connection: _Connection, read_timeout: float | None, *, has_body: bool) -> None:
        self._connection, self._read_timeout, self._has_body = connection, read_timeout, has_body
        self._parser: Any = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._status, self._headers = 0, list[tuple[bytes, bytes]]()
        self._head: bytes | None = b""
        self._pieces: list[bytes] = []
        self._unread = self._since_body = 0
        self._is_whole = self._may_be_kept = False
        self._error: httpx.TransportError | None = None
        self._changed = asyncio.Event()

    def feed(self, data: bytes) -> None:
        self._since_body += len(data)
        self._unread += len(data)
        try:
            self._parser.feed_data(data if self._head is None else self._once_head_is_whole(data))
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            # The parser's own message may quote the response.
            self._may_be_kept = False
            return self._end(httpx.RemoteProtocolError("The answer is not valid HTTP."))
        if self._is_whole:
            return self._end(None)
        if self._since_body > BUFFER_BYTES:
            return self._end(httpx.RemoteProtocolError("The answer's headers are too long."))
        if self._unread > BUFFER_BYTES and self._pieces:
            self._connection.transport.pause_reading()
        return self._changed.set()

    def _once_head_is_whole(self, data: bytes) -> bytes:
        """Buffers the head and mends what only llhttp refuses: folded lines and a repeated Content-Length."""
        self._head = data = (self._head or b"") + data
        if (end := _END_OF_HEAD.search(data)) is None and b"HTTP/".startswith(data[:5]):
            return b""
        self._head, cut = None, end.end() if end else 0
        head = _FOLD.sub(b" ", data[:cut])
        if len(lengths := _LENGTH.findall(head)) > 1 and len(set(lengths)) == 1:
            head = _LENGTH.sub(b"", head, count=len(lengths) - 1)
        return head + data[cut:]

    def on_message_begin(self) -> None:
        if self._is_whole:
            raise ValueError("A second answer")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:
            self._headers.append((name, value.strip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            return self._headers.clear()
        self._status, self._is_whole = status, not self._has_body
        return None

    def on_body(self, piece: bytes) -> None:
        self._since_body = 0
        if self._has_body:
            self._pieces.append(piece)

    def on_message_complete(self) -> None:
        if self._status:
            self._is_whole, self._may_be_kept = True, self._has_body and self._parser.should_keep_alive()

    def cut_off(self, cause: Exception | None) -> None:
        has_no_length = not any(name.lower() in _FRAMING for name, _ in self._headers)
        self._is_whole = bool(self._status) and has_no_length and cause is None
        message = "The server hung up before its answer was complete."
        self._end(httpx.ReadError(str(cause)) if cause else httpx.RemoteProtocolError(message))

    async def response(self) -> httpx.Response:
        while not self._status:
            await self._wait()
        return httpx.Response(self._status, headers=self._headers, stream=self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._pieces or not self._is_whole:
            if not self._pieces:
                await self._wait()
                continue
            pieces, self._pieces = self._pieces, []
            if self._unread > BUFFER_BYTES and self._parser is not None:
                self._connection.transport.resume_reading()
            self._unread = 0
            yield b"".join(pieces)

    async def aclose(self) -> None:
        self._end(httpx.ReadError("The answer was closed."))

    async def _wait(self) -> None:
        if self._error is not None:
            raise self._error
        self._changed.clear()
        try:
            await asyncio.wait_for(self._changed.wait(), self._read_timeout)
        except TimeoutError:
            raise httpx.ReadTimeout("") from None

    def _end(self, error: httpx.TransportError | None) -> None:
        if self._parser is None:
            return
        connection, self._parser = self._connection, None
        self._error = None if self._is_whole else error
        connection.reply, connection.idle_since = None, time.monotonic()
        # An answer may come before all of its request has gone.
        if not (self._may_be_kept and connection.is_owned) or connection.transport.get_write_buffer_size():
            connection.close()
        self._changed.set()
