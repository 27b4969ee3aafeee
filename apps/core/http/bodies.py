"""Bounds a request's body in size and in time, while it is being received."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from apps.core.errors import Code, SoitError
from apps.core.http import load
from apps.core.http.asgi import Message, Receive
from apps.core.limits import (
    MAX_ATTACHED_BYTES,
    MAX_BODY_BYTES,
    MAX_DOCUMENT_BYTES,
    MAX_MODEL_REQUEST_BYTES,
    MIB,
)

#: A body has this long to arrive, and a second more for each `SLOWEST_BYTES_A_SECOND` that it has sent.
SECONDS_TO_SEND = 20
SLOWEST_BYTES_A_SECOND = 16 * 1024

#: The routes that take file uploads, which are kept on disk, encrypted.
_TAKES_DOCUMENTS = re.compile(r"/api/v1/knowledge-bases/[^/]+/documents|/console/knowledge/[^/]+/(add/)?")
_TAKES_MODEL_REQUESTS = re.compile(r"/v1/.*|/api/v1/models/[^/]+/invoke")
_TAKES_ATTACHMENTS = re.compile(r"/api/v1/(agents/[^/]+/(runs|test)|responses)|/console/(chat|agents)/[^/]+/")


@dataclass(frozen=True)
class Limit:
    most: int
    error: Callable[[], SoitError]

    @classmethod
    def of(cls, most: int) -> "Limit":
        return cls(most, partial(too_large, most))


def limit_for(path: str, content_type: bytes) -> Limit:
    """The limit for someone who is signed in."""
    if content_type.startswith(b"multipart/form-data") and _TAKES_DOCUMENTS.fullmatch(path):
        return Limit(MAX_DOCUMENT_BYTES + MIB, document_too_large)
    if _TAKES_ATTACHMENTS.fullmatch(path):
        return Limit(MAX_MODEL_REQUEST_BYTES, attachments_too_large)
    return Limit.of(MAX_MODEL_REQUEST_BYTES if _TAKES_MODEL_REQUESTS.fullmatch(path) else MAX_BODY_BYTES)


def bounded(receive: Receive, *, declared: bytes, limit: Limit, body: load.Body) -> Receive:
    """Wraps `receive`, so that it raises for a body that is too large or too slow, or that has no room."""
    is_whole, began = False, 0.0

    async def receive_within_bounds() -> Message:
        nonlocal is_whole, began
        if is_whole:
            return await receive()
        if declared.isdigit() and int(declared) > limit.most:
            raise limit.error()
        began = began or asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout_at(began + SECONDS_TO_SEND + body.size / SLOWEST_BYTES_A_SECOND):
                message = await receive()
        except TimeoutError:
            raise too_slow() from None
        if body.size + (more := len(message.get("body", b""))) > limit.most:
            raise limit.error()
        body.grow(more)
        is_whole = not message.get("more_body")
        if is_whole and body.size > load.LARGE_BODY_BYTES:
            await load.wait_with_a_large_body()
        return message

    return receive_within_bounds


def unread() -> Receive:
    """A `receive` whose body seems empty, so that none of the real one is asked for."""
    messages: list[Message] = [{"type": "http.request", "body": b""}]

    async def receive_nothing() -> Message:
        return messages.pop() if messages else await asyncio.Future()

    return receive_nothing


def too_large(most: int) -> SoitError:
    size = f"{most // MIB} MiB" if most >= MIB else f"{most // 1024} KiB"
    return SoitError(
        Code.TOO_LARGE,
        f"The request body is over {size}. Send less at a time.",
        {"field": "body", "limit_bytes": most},
    )


def too_slow() -> SoitError:
    return SoitError(
        Code.REQUEST_TIMEOUT,
        "The request's body came too slowly, or is shorter than its Content-Length. Send it again.",
    )


def attachments_too_large() -> SoitError:
    return SoitError(
        Code.TOO_LARGE,
        f"The message is too large. Its files may have {MAX_ATTACHED_BYTES // MIB} MiB in all. Attach less "
        "at a time, or put long documents in a knowledge base.",
        {"field": "attachments", "limit_bytes": MAX_ATTACHED_BYTES},
    )


def document_too_large() -> SoitError:
    return SoitError(
        Code.TOO_LARGE,
        f"The file is too large: it is over {MAX_DOCUMENT_BYTES // MIB} MiB. Send less at a time.",
        {"field": "file", "limit_bytes": MAX_DOCUMENT_BYTES},
    )
