"""Refuses an oversized request body. Django would first read all of it to disk."""

import json
import re
from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from typing import Any

from apps.core.errors import Code, SoitError
from apps.core.http.responses import error_body
from apps.core.ids import new_id
from apps.core.limits import MAX_BODY_BYTES, MAX_DOCUMENT_BYTES, MAX_MODEL_REQUEST_BYTES, MIB

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]


#: The routes that take file uploads, which Django keeps on disk.
_TAKES_DOCUMENTS = re.compile(r"/api/v1/knowledge-bases/[^/]+/documents|/console/knowledge/[^/]+/")
_TAKES_MODEL_REQUESTS = re.compile(r"/api/v1/models/[^/]+/invoke")
#: The gateway counts a body by itself, to refuse it in its client's protocol.
GATEWAY_PREFIX = "/v1/"


def limit_body(application: Application) -> Application:
    async def limited(scope: Message, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(GATEWAY_PREFIX):
            return await application(scope, receive, send)
        is_multipart = dict(scope["headers"]).get(b"content-type", b"").startswith(b"multipart/form-data")
        is_upload = is_multipart and _TAKES_DOCUMENTS.fullmatch(scope["path"])
        usual = MAX_MODEL_REQUEST_BYTES if _TAKES_MODEL_REQUESTS.fullmatch(scope["path"]) else MAX_BODY_BYTES
        most = MAX_DOCUMENT_BYTES + MIB if is_upload else usual
        error = document_too_large if is_upload else partial(too_large, most)
        declared = dict(scope["headers"]).get(b"content-length", b"").strip()
        if declared.isdigit() and int(declared) > most:
            return await _refuse(send, error())
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > most:
                await _refuse(send, error())
                return {"type": "http.disconnect"}
            return message

        return await application(scope, counting, send)

    return limited


def too_large(most: int = MAX_BODY_BYTES) -> SoitError:
    return SoitError(
        Code.TOO_LARGE,
        f"The request body is over {most // MIB} MiB. Send less at a time.",
        {"field": "body", "limit_bytes": most},
    )


def document_too_large() -> SoitError:
    return SoitError(
        Code.TOO_LARGE,
        f"The file is too large: it is over {MAX_DOCUMENT_BYTES // MIB} MiB. Send less at a time.",
        {"field": "file", "limit_bytes": MAX_DOCUMENT_BYTES},
    )


async def _refuse(send: Send, error: SoitError) -> None:
    body = json.dumps({**error_body(error), "request_id": new_id("req")}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": error.code.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
