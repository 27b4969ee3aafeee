"""Reads a chat answer as it arrives."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any

import httpx

from apps.core.documents import read_json
from apps.core.errors import Code, Invalid, SoitError
from apps.core.event_stream import EventReader
from apps.core.limits import MAX_REPLY_BYTES, MAX_STREAM_BYTES
from apps.egress.replies import ReplyTooLarge, chunks_of, parsed
from apps.ledger.entries import Ending
from apps.llm.completions import Completion
from apps.llm.models import Provider
from apps.ports import Failure

_DONE = object()
#: How long a finished stream gets to close, so that its connection can be used again.
_CLOSING_SECONDS = 0.05


async def read_answer(
    provider: Provider, response: httpx.Response, show: Callable[[str], None]
) -> Completion:
    completion, is_whole = Completion(), False
    async with aclosing(_chunks(response)) as chunks:
        async for chunk in chunks:
            if is_whole := chunk is _DONE:
                with suppress(TimeoutError, httpx.HTTPError):
                    async with asyncio.timeout(_CLOSING_SECONDS):
                        await anext(chunks, None)
                break
            _check(provider, chunk, completion)
            show(completion.add(chunk))
            if completion.size > MAX_REPLY_BYTES:
                raise ReplyTooLarge
    if not completion.has_choice or not (is_whole or completion.finish_reason):
        raise _broken(provider, Ending.UNKNOWN, "ended its answer before it was complete. Try again.", None)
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


def _check(provider: Provider, chunk: Any, completion: Completion) -> None:
    """Until some of the answer has come, nothing was generated, and so nothing is charged."""
    if not isinstance(chunk, dict):
        ending = Ending.UNKNOWN if completion.size else Ending.REJECTED
        raise _broken(provider, ending, "did not answer in its kind's format. Check its base URL.", chunk)
    if chunk.get("error"):
        ending = Ending.UNKNOWN if completion.size else Ending.ERRORED
        raise _broken(provider, ending, "reported an error while answering. The step's output has it.", chunk)


def _broken(provider: Provider, ending: Ending, what: str, body: Any) -> Failure:
    return Failure(
        ending, SoitError(Code.PROVIDER_ERROR, f"The provider {provider.name} {what}", {"body": body})
    )
