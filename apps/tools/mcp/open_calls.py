"""Keeps a call's stream open while a session-based server waits for a person's input.

The answer is a request of its own, which any process can send. But the result comes on the call's first
stream. So the run parks, while a listener keeps that stream and leaves what comes next for the next attempt.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import httpx

from apps.core.db import outages
from apps.core.loop import in_database
from apps.ledger.actions import questions
from apps.ports import Attempt
from apps.tools.mcp.transport import Message, UnreadableReply

LONGEST_WAIT_SECONDS = 3600
LOOK_SECONDS = 1
MAX_LISTENERS = 500

_LOST: Message = {"lost": True}
_listeners: set[asyncio.Task[None]] = set()


def has_room() -> bool:
    return len(_listeners) < MAX_LISTENERS


def keep_listening(
    attempt: Attempt,
    messages: AsyncGenerator[Message],
    request: Message,
    cancel: Callable[[Message], Awaitable[Any]],
    keep_late: Callable[[Message], Awaitable[None]],
) -> None:
    listener = asyncio.create_task(_listen(attempt, messages, request, cancel, keep_late))
    _listeners.add(listener)
    listener.add_done_callback(_listeners.discard)


async def next_message(question_id: str, send_answer: Callable[[], Awaitable[None]]) -> Message:
    """Sends the answer, unless the server has already moved on, and returns the server's next message."""
    if (message := await in_database(questions.collect, question_id)) is None:
        await send_answer()
        while (message := await in_database(questions.collect, question_id)) is None:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    if message == _LOST:
        raise UnreadableReply
    return dict(message)


async def _listen(
    attempt: Attempt,
    messages: AsyncGenerator[Message],
    request: Message,
    cancel: Callable[[Message], Awaitable[Any]],
    keep_late: Callable[[Message], Awaitable[None]],
) -> None:
    number = attempt.number
    async with aclosing(messages):
        while "method" in request:
            if (message := await _next_while_wanted(messages, attempt.step_id, number)) is None:
                with suppress(httpx.HTTPError, TimeoutError):
                    async with asyncio.timeout(10):
                        await cancel(request)
                message = _LOST
            if "method" not in message and message is not _LOST:
                # The server finished without the answer, and the run may never resume to collect the result.
                with suppress(*outages.ERRORS):
                    if not await in_database(questions.has_attempt_in_flight, attempt.step_id):
                        await keep_late(message)
            request, number = message, await _deposit(attempt.step_id, number, message) + 1


async def _next_while_wanted(messages: AsyncGenerator[Message], step_id: str, number: int) -> Message | None:
    coming, until = asyncio.ensure_future(anext(messages)), time.monotonic() + LONGEST_WAIT_SECONDS
    while not (await asyncio.wait([coming], timeout=LOOK_SECONDS))[0]:
        with suppress(*outages.ERRORS):
            if time.monotonic() > until or not await in_database(questions.is_still_wanted, step_id, number):
                coming.cancel()
                await asyncio.wait([coming])
                return None
    return _LOST if coming.exception() else coming.result()


async def _deposit(step_id: str, number: int, message: Message) -> int:
    """Stores a message for the next attempt, retrying until its question has reached the ledger."""
    while True:
        with suppress(*outages.ERRORS):
            if not await in_database(questions.is_still_wanted, step_id, number):
                return number
            if (asked_in := await in_database(questions.deposit, step_id, number, message)) is not None:
                return asked_in
        await asyncio.sleep(0.2)
