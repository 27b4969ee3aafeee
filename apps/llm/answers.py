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
from apps.ledger.outcomes import Ending
from apps.llm.completions import Completion
from apps.llm.dialects.openai import ChunkReader
from apps.llm.failures import broken, too_long
from apps.llm.models import Model

_DONE = object()
#: How long a finished stream gets to close, so that its connection can be used again.
_CLOSING_SECONDS = 0.05


async def read_answer(
    model: Model, response: httpx.Response, reader: ChunkReader, show: Callable[[str], None]
) -> Completion:
    completion, is_whole = Completion(), False
    async with aclosing(_chunks(response)) as chunks:
        async for chunk in chunks:
            if is_whole := chunk is _DONE:
                with suppress(TimeoutError, httpx.HTTPError):
                    async with asyncio.timeout(_CLOSING_SECONDS):
                        await anext(chunks, None)
                break
            show(completion.add(_translated(model, chunk, reader, completion)))
            if completion.size > MAX_REPLY_BYTES:
                raise ReplyTooLarge
    if not completion.has_choice or not (is_whole or completion.finish_reason):
        raise broken(model, Ending.UNKNOWN, "ended its answer before it was complete. Try again.")
    return completion


async def _chunks(response: httpx.Response) -> AsyncGenerator[Any]:
    if "event-stream" not in response.headers.get("Content-Type", "").lower():
        # Some servers ignore `stream`.
        yield await parsed(response)
        yield _DONE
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
        return _DONE if data.strip() == "[DONE]" else read_json(data)
    except Invalid:
        return data


def _translated(model: Model, chunk: Any, reader: ChunkReader, completion: Completion) -> dict[str, Any]:
    """Until some of the answer has come, nothing was generated, and so nothing is charged."""
    if isinstance(chunk, dict) and chunk.get("error"):
        ending = Ending.UNKNOWN if completion.size else Ending.ERRORED
        error = broken(model, ending, "reported an error while answering. The step's output has it.", chunk)
        raise (None if completion.size else too_long(model, chunk)) or error
    if isinstance(chunk, dict):
        with suppress(Exception):
            return reader(chunk)
    ending = Ending.UNKNOWN if completion.size else Ending.REJECTED
    raise broken(model, ending, "did not answer in its kind's format. Check its kind and base URL.", chunk)
