"""Reads the events of a provider's answer as they arrive."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import httpx

from apps.core.data.documents import read_json
from apps.core.errors import Invalid
from apps.core.http.event_stream import EventReader
from apps.core.limits import MAX_REPLY_BYTES, MAX_STREAM_BYTES
from apps.egress.replies import ReplyTooLarge, chunks_of, parsed

DONE = object()
#: How long a finished stream gets to close, so that its connection can be used again.
_CLOSING_SECONDS = 0.05


async def wait_for_close(chunks: AsyncGenerator[Any]) -> None:
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(_CLOSING_SECONDS):
            await anext(chunks, None)


def is_stream(response: httpx.Response) -> bool:
    return "event-stream" in response.headers.get("Content-Type", "").lower()


async def events_in(response: httpx.Response) -> AsyncGenerator[Any]:
    if not is_stream(response):
        # Some servers ignore `stream`.
        yield await parsed(response)
        yield DONE
        return
    reader, unfinished = EventReader(), 0
    async for piece in chunks_of(response, MAX_STREAM_BYTES):
        events = reader.feed(piece)
        if (unfinished := 0 if events else unfinished + len(piece)) > MAX_REPLY_BYTES:
            raise ReplyTooLarge
        for data in filter(str.strip, events):
            yield _read(data)
    for data in filter(str.strip, reader.finish()):
        yield _read(data)


def _read(data: str) -> Any:
    try:
        return DONE if data.strip() == "[DONE]" else read_json(data)
    except Invalid:
        return data


def is_error(event: dict[str, Any]) -> bool:
    """Whether an event, or a whole response body, reports an error in any of the protocols."""
    return event.get("type") in ("error", "response.failed") or bool(event.get("error"))
