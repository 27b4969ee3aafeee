"""Reads the events of a provider's answer as they arrive."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import httpx

from apps.core.limits import MAX_STREAM_BYTES
from apps.egress.replies import Events, parsed
from apps.llm.upstream import aws_events

DONE = object()
#: How long a finished stream gets to close, so that its connection can be used again.
_CLOSING_SECONDS = 0.05


async def wait_for_close(chunks: AsyncGenerator[Any]) -> None:
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(_CLOSING_SECONDS):
            await anext(chunks, None)


def is_stream(response: httpx.Response) -> bool:
    content_type = response.headers.get("Content-Type", "").lower()
    return "event-stream" in content_type or aws_events.CONTENT_TYPE in content_type


async def events_in(response: httpx.Response) -> AsyncGenerator[Any]:
    if not is_stream(response):
        # Some servers ignore `stream`.
        yield await parsed(response)
        yield DONE
        return
    is_binary = aws_events.CONTENT_TYPE in response.headers["Content-Type"].lower()
    events = Events(response, aws_events.AwsEventReader() if is_binary else None)
    async for event in events.each(MAX_STREAM_BYTES):
        yield _or_done(event)
    for event in await events.rest():
        yield _or_done(event)


def _or_done(event: Any) -> Any:
    return DONE if isinstance(event, str) and event.strip() == "[DONE]" else event


def is_error(event: dict[str, Any]) -> bool:
    """Whether an event, or a whole response body, reports an error in any of the protocols."""
    return event.get("type") in ("error", "response.failed") or bool(event.get("error"))
