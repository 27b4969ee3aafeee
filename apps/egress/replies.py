"""The one place where a reply is read: within a size limit, inflated, and with its host's secrets removed.

Every response of the egress client has been through `protect`. Its headers are scrubbed, and its raw body is
open only to this module. Its readers scrub what they decode. Whoever reads the response in httpx's own ways
gets scrubbed bytes.
"""

import re
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx

from apps.core.data.documents import read_json
from apps.core.errors import Invalid
from apps.core.http import load
from apps.core.http.event_stream import EventReader
from apps.core.limits import MAX_REPLY_BYTES, MAX_STREAM_BYTES
from apps.core.loop import in_turn
from apps.egress import bodies
from apps.secrets import in_files
from apps.secrets.scrubber import Scrubber
from apps.secrets.streams import marked, overwritten

T = TypeVar("T")

_BODY = "soit_body"
# Reading more than this on the event loop would hold up other calls.
_SMALL_CHARACTERS = 64_000
_INFLATED = ("gzip", "x-gzip", "deflate")
_NOT_INFLATED = re.compile(r"br|zstd|compress|gzip|deflate")
#: Headers that SOIT must understand, or send back as they came.
_PROTOCOL_HEADERS = (b"content-", b"transfer-encoding", b"retry-after", b"mcp-session-id")


class ReplyTooLarge(Exception):
    def __init__(self, limit: int = MAX_REPLY_BYTES) -> None:
        self.limit = limit


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response, scrubber: Scrubber) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._raw, self.scrubber = response.stream, scrubber
        self._encoding = response.headers.get("Content-Encoding", "").strip().lower()
        self._declared_length = response.headers.get("Content-Length", "")
        self._content_type = response.headers.get("Content-Type", "")
        self.on_data: Callable[[], None] = lambda: None

    async def unscrubbed(self, limit: int) -> AsyncIterator[bytes]:
        # Some servers compress even when asked not to. httpx would inflate each chunk without a bound.
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32) if self._encoding in _INFLATED else None
        if self._declared_length.isdecimal() and int(self._declared_length) > limit:
            raise ReplyTooLarge(limit)
        received = produced = 0
        with scrubbed_errors(self.scrubber):
            async for raw in self._raw:
                self.on_data()
                chunk = inflater.decompress(raw, limit - produced + 1) if inflater else raw
                received += len(raw)
                produced += len(chunk)
                if max(received, produced) > limit:
                    raise ReplyTooLarge(limit)
                yield chunk
        await self.aclose()

    async def scrubbed(self, limit: int) -> AsyncIterator[bytes]:
        self.require_inflated()
        stream = self.scrubber.distinctive.stream(self._cover)
        async for chunk in self.unscrubbed(limit):
            # In Latin-1 each byte is one character.
            yield (await _sized(chunk, stream.feed, chunk.decode("latin-1"))).encode("latin-1")
        yield stream.rest().encode("latin-1")

    def require_inflated(self) -> None:
        if self._encoding not in _INFLATED and _NOT_INFLATED.search(self._encoding):
            raise httpx.DecodingError("The answer is compressed in a way that was not asked for.")

    def _cover(self, removed: str, is_continued: bool) -> str:
        is_plain_text = bodies.TEXTUAL.match(self._content_type) and "\0" not in removed
        return (marked if is_plain_text else overwritten)(removed, is_continued)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self.scrubbed(MAX_STREAM_BYTES)

    async def aclose(self) -> None:
        await self._raw.aclose()


def protect(response: httpx.Response, scrubber: Scrubber) -> httpx.Response:
    """Changes a response that has just arrived, so that no way of reading it shows a secret."""
    response.stream = body = _Body(response, scrubber)
    reason = response.extensions.get("reason_phrase", b"")
    # The other extensions include the connection itself.
    response.extensions = {_BODY: body}
    if reason:
        response.extensions["reason_phrase"] = _in_bytes(scrubber, reason)
    headers = response.headers.raw
    if scrubber and scrubber.may_be_in(b"\n".join(map(b": ".join, headers)).decode("latin-1")):
        response.headers = httpx.Headers([_header(scrubber, name, value) for name, value in headers])
    # The body comes inflated.
    response.headers.pop("Content-Encoding", None)
    return response


@contextmanager
def scrubbed_errors(scrubber: Scrubber) -> Iterator[None]:
    """Scrubs the block's HTTP errors. A parser's error quotes the line that it could not read."""
    try:
        yield
    except httpx.TransportError as error:
        if (text := scrubber.text(str(error))) == str(error):
            raise
        raise type(error)(text) from None


def on_data(response: httpx.Response, callback: Callable[[], None]) -> None:
    """Calls back whenever some of the body arrives."""
    _body_of(response).on_data = callback


async def bytes_of(response: httpx.Response, limit: int = MAX_REPLY_BYTES) -> bytes:
    """The body as a file. Whatever is read out of a compressed format must be scrubbed again."""
    return b"".join([chunk async for chunk in _body_of(response).scrubbed(limit)])


async def text_or_bytes(response: httpx.Response, limit: int = MAX_REPLY_BYTES) -> str | bytes:
    """The body's text, or its bytes if it is a file."""
    body, text = _body_of(response), await _decoded(response, limit)
    if isinstance(text, bytes):
        body.require_inflated()
        return text
    return await _sized(text, body.scrubber.text, text)


async def parsed_or_bytes(response: httpx.Response, limit: int = MAX_REPLY_BYTES) -> Any:
    """Like `parsed`, but a file comes as its bytes, as from `bytes_of`."""
    body, text = _body_of(response), await _decoded(response, limit)
    if isinstance(text, bytes):
        body.require_inflated()
        return text
    return await _sized(text, _read, text, body.scrubber)


async def parsed(
    response: httpx.Response, limit: int = MAX_REPLY_BYTES, *, issued: tuple[str, ...] = ()
) -> Any:
    """The body's JSON, or else its text.

    `issued` names the fields in which the host hands out a credential. They are left as they came, so the
    caller must treat them as secrets.
    """
    if isinstance(text := await _decoded(response, limit), bytes):
        text = text.decode("utf-8", "replace")
    return await _sized(text, _read, text, _body_of(response).scrubber, issued)


class Events:
    """Reads a stream of server-sent events. Each comes as its data's JSON, or else as text.

    Each event is scrubbed by itself. Whoever joins texts from several must scrub the result.
    """

    def __init__(self, response: httpx.Response, reader: EventReader | None = None) -> None:
        self._body, self._reader = _body_of(response), reader or EventReader()
        self.bytes_read = 0

    async def each(self, limit: int = MAX_REPLY_BYTES) -> AsyncIterator[Any]:
        """`limit` is for the whole stream. No one event may be larger than a reply."""
        unfinished, seconds_worked = 0, 0.0
        async for chunk in self._body.unscrubbed(limit):
            self.bytes_read += len(chunk)
            events = self._reader.feed(chunk)
            if (unfinished := 0 if events else unfinished + len(chunk)) > MAX_REPLY_BYTES:
                raise ReplyTooLarge
            for data in filter(str.strip, events):
                if seconds_worked > load.SLICE_SECONDS:
                    seconds_worked = 0
                    await load.give_way()
                began = time.monotonic()
                yield await _sized(data, _read, data, self._body.scrubber)
                seconds_worked += time.monotonic() - began

    async def rest(self) -> list[Any]:
        """The last event, if the server left out the blank line after it."""
        events = filter(str.strip, self._reader.finish())
        return [await _sized(data, _read, data, self._body.scrubber) for data in events]


def _body_of(response: httpx.Response) -> _Body:
    body: _Body = response.extensions[_BODY]
    return body


async def _sized(data: str | bytes, work: Callable[..., T], *arguments: Any) -> T:
    return work(*arguments) if len(data) < _SMALL_CHARACTERS else await in_turn(work, *arguments)


def _read(text: str, scrubber: Scrubber, issued: tuple[str, ...] = ()) -> Any:
    try:
        value = read_json(text)
    except Invalid:
        return scrubber.text(text)
    if not scrubber.may_be_in(text):
        return value
    kept = {name: value[name] for name in issued if isinstance(value, dict) and name in value}
    return {**scrubber.message(value), **kept} if kept else scrubber.message(value)


async def _decoded(response: httpx.Response, limit: int) -> str | bytes:
    """The body's text, which is still to be scrubbed, or the scrubbed bytes of a file."""
    body, content_type = _body_of(response), response.headers.get("Content-Type", "")
    data = b"".join([chunk async for chunk in body.unscrubbed(limit)])
    if (text := bodies.plain_text_in(data, content_type)) is not None:
        return text
    # In the wrong charset a secret would turn into other characters, from which it could be restored.
    data = await in_turn(in_files.overwrite, data, body.scrubber)
    return data if (text := await in_turn(bodies.text_in, data, content_type)) is None else text


def _header(scrubber: Scrubber, name: bytes, value: bytes) -> tuple[bytes, bytes]:
    for_value = scrubber.distinctive if name.lower().startswith(_PROTOCOL_HEADERS) else scrubber
    return _in_bytes(scrubber.distinctive, name), _in_bytes(for_value, value)


def _in_bytes(scrubber: Scrubber, data: bytes) -> bytes:
    return scrubber.text(data.decode("latin-1")).encode("latin-1")
