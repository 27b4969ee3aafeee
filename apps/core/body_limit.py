"""Refuses an oversized request body. Django would first read all of it to disk."""

import json
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from apps.core.errors import Code, SoitError
from apps.core.ids import new_id
from apps.core.limits import MAX_BODY_BYTES, MIB
from apps.core.responses import error_body

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]


def limit_body(application: Application) -> Application:
    async def limited(scope: Message, receive: Receive, send: Send) -> None:
        declared = dict(scope["headers"]).get(b"content-length", b"").strip()
        if declared.isdigit() and int(declared) > MAX_BODY_BYTES:
            return await _refuse(send)
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                await _refuse(send)
                return {"type": "http.disconnect"}
            return message

        return await application(scope, counting, send)

    return limited


def too_large() -> SoitError:
    return SoitError(
        Code.TOO_LARGE,
        f"The request body is over {MAX_BODY_BYTES // MIB} MiB. Send less at a time.",
        {"field": "body", "limit_bytes": MAX_BODY_BYTES},
    )


async def _refuse(send: Send) -> None:
    error = too_large()
    body = json.dumps({**error_body(error), "request_id": new_id("req")}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": error.code.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
