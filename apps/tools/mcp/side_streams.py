"""The GET stream on which a session-based server sends unprompted messages, often requests for input.

Such a request names no call. So it goes to the session's one call in flight, and is canceled if there are
several.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from weakref import WeakKeyDictionary

import httpx

from apps.egress.replies import ReplyTooLarge
from apps.tools.mcp import transport
from apps.tools.mcp.transport import Endpoint, Message, Refused, Session

#: An open stream keeps many servers from shutting down, so an idle one is closed soon.
IDLE_SECONDS = 5
#: Some servers hold their headers back until they have something to say.
OPENING_SECONDS = 1
MAX_STREAMS = 200

Opener = Callable[[], AbstractAsyncContextManager[Endpoint]]


class _SideStream:
    def __init__(self) -> None:
        self.inboxes: list[asyncio.Queue[Message | Exception]] = []
        self.reader: asyncio.Task[None] | None = None
        self.is_open = asyncio.Event()
        self.is_offered = True


_sides: WeakKeyDictionary[Session, _SideStream] = WeakKeyDictionary()
_readers: set[asyncio.Task[None]] = set()


async def alongside(
    session: Session, open_endpoint: Opener, own: AsyncGenerator[Message]
) -> AsyncGenerator[Message]:
    """Yields a call's `own` messages, merged with the side stream's requests for input."""
    side = _sides.setdefault(session, _SideStream())
    if side.is_offered and (side.reader is None or side.reader.done()) and len(_readers) < MAX_STREAMS:
        side.is_open.clear()
        reader = asyncio.create_task(_keep_open(side, session, open_endpoint))
        _readers.add(reader)
        reader.add_done_callback(_readers.discard)
        side.reader = reader
    if side.reader is not None and not side.is_open.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(OPENING_SECONDS):
                await side.is_open.wait()
        side.is_open.set()
    inbox = asyncio.Queue[Message | Exception]()
    side.inboxes.append(inbox)
    pump = asyncio.create_task(_pump(own, inbox))
    try:
        while not isinstance(item := await inbox.get(), Exception):
            yield item
            if "method" not in item:
                return
        raise item
    finally:
        side.inboxes.remove(inbox)
        pump.cancel()
        await asyncio.wait([pump])


async def _pump(messages: AsyncGenerator[Message], inbox: asyncio.Queue[Message | Exception]) -> None:
    try:
        async with aclosing(messages):
            async for message in messages:
                inbox.put_nowait(message)
    except Exception as error:
        inbox.put_nowait(error)


async def _keep_open(side: _SideStream, session: Session, open_endpoint: Opener) -> None:
    reading = asyncio.create_task(_read(side, session, open_endpoint))
    try:
        while not reading.done() and (side.inboxes or time.monotonic() - session.used_at < IDLE_SECONDS):
            await asyncio.wait([reading], timeout=IDLE_SECONDS)
    finally:
        reading.cancel()
        side.is_open.set()


async def _read(side: _SideStream, session: Session, open_endpoint: Opener) -> None:
    try:
        async with (
            open_endpoint() as endpoint,
            aclosing(transport.listen(endpoint, session, side.is_open.set)) as requests,
        ):
            async for request in requests:
                if len(side.inboxes) == 1:
                    side.inboxes[0].put_nowait(request)
                else:
                    await transport.cancel(endpoint, session, request)
    except Refused as refusal:
        side.is_offered = refusal.status in (401, 409, 429) or refusal.status > 501
    except (httpx.HTTPError, ReplyTooLarge):
        return
