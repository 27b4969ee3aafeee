"""Reads a chat answer as it arrives."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any

import httpx

from apps.core.documents import read_json
from apps.core.errors import Invalid
from apps.core.event_stream import EventReader
from apps.core.limits import MAX_REPLY_BYTES, MAX_STREAM_BYTES
from apps.egress.replies import ReplyTooLarge, chunks_of, parsed
from apps.llm import failures
from apps.llm.completions import Completion
from apps.llm.dialects.openai import ChunkReader
from apps.llm.models import Model

DONE = object()
#: How long a finished stream gets to close, so that its connection can be used again.
_CLOSING_SECONDS = 0.05


async def read_answer(
    model: Model, response: httpx.Response, reader: ChunkReader, show: Callable[[str], None]
) -> Completion:
    async with aclosing(completing(model, response, reader, completion := Completion())) as texts:
        async for text in texts:
            show(text)
    return completion


async def completing(
    model: Model, response: httpx.Response, reader: ChunkReader, completion: Completion
) -> AsyncGenerator[str]:
    """Adds each chunk to `completion`, and yields its text."""
    is_whole = False
    async with aclosing(chunks_in(response)) as chunks:
        async for chunk in chunks:
            if is_whole := chunk is DONE:
                await let_close(chunks)
                break
            yield completion.add(_translated(model, chunk, reader, completion))
            if completion.size > MAX_REPLY_BYTES:
                raise ReplyTooLarge
    if not completion.has_choice or not (is_whole or completion.finish_reason):
        raise failures.unfinished(model)


async def let_close(chunks: AsyncGenerator[Any]) -> None:
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(_CLOSING_SECONDS):
            await anext(chunks, None)


def is_stream(response: httpx.Response) -> bool:
    return "event-stream" in response.headers.get("Content-Type", "").lower()


async def chunks_in(response: httpx.Response) -> AsyncGenerator[Any]:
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


def _translated(model: Model, chunk: Any, reader: ChunkReader, completion: Completion) -> dict[str, Any]:
    if isinstance(chunk, dict) and chunk.get("error"):
        raise failures.reported(model, chunk, has_begun=bool(completion.size))
    if isinstance(chunk, dict):
        with suppress(Exception):
            return reader(chunk)
    raise failures.garbled(model, chunk, has_begun=bool(completion.size))
