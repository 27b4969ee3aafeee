"""The MCP server's streamable HTTP transport, for the sessionless revision and the earlier ones."""

import asyncio
from contextlib import suppress
from itertools import count
from typing import Any

from django.conf import settings

from apps.core.db import outages
from apps.core.errors import Invalid, SoitError
from apps.core.http.request_context import parent_in, span_id, trace_id
from apps.core.loop import in_database
from apps.gateway import errors
from apps.gateway.exchanges import Exchange
from apps.gateway.mcp import calls, offers
from apps.gateway.mcp.rpc import HEADER_MISMATCH, INVALID_REQUEST, PARSE_ERROR, RpcError
from apps.llm.response_fields import object_of, text_of
from apps.tenancy.actors import Actor
from apps.tenancy.identity import require_still
from apps.tools.mcp import sdk
from apps.tools.mcp.transport import INVALID_PARAMS, METHOD_NOT_FOUND, MODERN, WITH_SESSIONS, Message

MAX_BATCH = 50
PROGRESS_SECONDS = 1

_META = "io.modelcontextprotocol/"
_CAPABILITIES: dict[str, Any] = {"tools": {}}
_INSTRUCTIONS = (
    "Every call is checked and recorded. If one needs approval or is in doubt, tell the user, with its link, "
    "and later repeat it with the very same arguments."
)
#: What a caller may use can change at any moment, and differs between callers.
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


async def serve(exchange: Exchange, actor: Actor, server: str | None) -> None:
    try:
        body = await exchange.json()
    except Invalid as error:
        return await exchange.answer(_reply(None, error=RpcError(PARSE_ERROR, error.message).error), 400)
    version = exchange.headers.get("MCP-Protocol-Version", WITH_SESSIONS[-1])
    if not (isinstance(body, list) and 0 < len(body) <= MAX_BATCH and version in WITH_SESSIONS[-2:]):
        return await _answer_with_progress(exchange, actor, server or "", body)
    replies = [
        reply for message in body if (reply := (await _answer(exchange, actor, server or "", message))[0])
    ]
    return await exchange.answer(replies or None, 200 if replies else 202)


async def _answer_with_progress(exchange: Exchange, actor: Actor, server: str, message: Any) -> None:
    """Answers one message.

    If asked, sends progress meanwhile, so the client does not give up on a slow call.
    """
    token = object_of(object_of(object_of(message).get("params")).get("_meta")).get("progressToken")
    wants_progress = type(token) in (str, int) and message.get("method") == "tools/call"
    if not (wants_progress and "text/event-stream" in exchange.headers.get("Accept", "")):
        return await exchange.answer(*await _answer(exchange, actor, server, message))
    work = asyncio.create_task(_answer(exchange, actor, server, message))
    try:
        for ticks in count(1):
            if (await asyncio.wait([work], timeout=PROGRESS_SECONDS))[0]:
                break
            with suppress(*outages.ERRORS):
                await in_database(require_still, actor)
            progress = {"progressToken": token, "progress": ticks}
            await exchange.write(
                {"jsonrpc": "2.0", "method": "notifications/progress", "params": progress}, "message"
            )
        reply, status = work.result()
    except SoitError as error:
        exchange.is_gone.set()
        reply, status = {**errors.as_json_rpc(error), "id": message.get("id")}, error.code.status
    if exchange.has_begun:
        async with exchange.ending():
            await exchange.write(reply, "message")
    else:
        await exchange.answer(reply, status)
    # A call whose caller has lost its access is still settled.
    await asyncio.gather(work, return_exceptions=True)
    return None


async def _answer(exchange: Exchange, actor: Actor, server: str, message: Any) -> tuple[Message | None, int]:
    given_id = object_of(message).get("id")
    request_id = given_id if type(given_id) in (str, int) else None
    try:
        if object_of(message).get("jsonrpc") != "2.0" or ("id" in message and request_id is None):
            raise RpcError(INVALID_REQUEST, "Send one JSON-RPC 2.0 message.", status=400)
        if request_id is None or "method" not in message:
            return None, 202
        if not isinstance(message["method"], str) or not isinstance(message.get("params"), dict | None):
            raise RpcError(INVALID_REQUEST, "Give `method` as text, and `params` as an object.", status=400)
        return _reply(request_id, result=await _result(exchange, actor, server, message)), 200
    except RpcError as error:
        return _reply(request_id, error=error.error), error.status


async def _result(exchange: Exchange, actor: Actor, server: str, message: Message) -> Message:
    method, params = message["method"], message.get("params") or {}
    meta = object_of(params.get("_meta"))
    stated = exchange.headers.get("MCP-Protocol-Version")
    is_modern = f"{_META}protocolVersion" in meta or stated not in (None, *WITH_SESSIONS)
    if is_modern := is_modern and not (
        method == "initialize" and f"{_META}protocolVersion" not in meta and stated != MODERN
    ):
        await _check_envelope(exchange, message)
    trace, span = parent_in(text_of(meta.get("traceparent")))
    if trace and trace != trace_id.get():
        trace_id.set(trace)
        span_id.set(span)
    about = {"name": "soit", "version": settings.SOIT_VERSION}
    if method == "tools/call":
        may_ask = is_modern and "elicitation" in object_of(meta.get(f"{_META}clientCapabilities"))
        result = await calls.make(exchange, actor, server, params, is_modern=is_modern, may_ask=may_ask)
    elif method == "tools/list":
        if params.get("cursor") is not None:
            raise RpcError(INVALID_PARAMS, "The list has one page. Leave out the cursor.")
        listed = await in_database(offers.open_to, actor, server)
        result = {"tools": [offer.definition for offer in listed], **(_UNCACHED if is_modern else {})}
    elif is_modern and method == "server/discover":
        result = {
            "supportedVersions": [MODERN],
            "capabilities": _CAPABILITIES,
            "instructions": _INSTRUCTIONS,
            **_UNCACHED,
        }
    elif not is_modern and method == "initialize":
        await in_database(offers.all_in, actor, server)
        asked = params.get("protocolVersion")
        version = asked if asked in WITH_SESSIONS else WITH_SESSIONS[0]
        result = {
            "protocolVersion": version,
            "capabilities": _CAPABILITIES,
            "serverInfo": about,
            "instructions": _INSTRUCTIONS,
        }
    elif not is_modern and method == "ping":
        result = {}
    else:
        raise RpcError(
            METHOD_NOT_FOUND, "This server has tools, and nothing else.", status=404 if is_modern else 200
        )
    if not is_modern:
        return result
    return {
        "resultType": "complete",
        **result,
        "_meta": {**result.get("_meta", {}), f"{_META}serverInfo": about},
    }


async def _check_envelope(exchange: Exchange, message: Message) -> None:
    await sdk.load()
    raw = [
        (name.decode("latin-1"), value.decode("latin-1").strip(" \t"))
        for name, value in exchange.scope["headers"]
    ]
    if repeated := sdk.headers().find_duplicated_routing_header(raw):
        raise RpcError(HEADER_MISMATCH, f"Send the header {repeated} once.", status=400)
    RpcError.raise_for(
        sdk.headers().classify_inbound_request(message, headers=dict(raw), supported_modern_versions=[MODERN])
    )


def _reply(request_id: Any, **outcome: Any) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, **outcome}
