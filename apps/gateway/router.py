"""Routes a request to its gateway entry point, and passes any other request on to Django."""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.http import bodies
from apps.core.http.asgi import Application, Message, Receive, Send
from apps.core.http.instrumentation import note_route
from apps.core.http.middleware import bind_request_context, screen
from apps.core.http.responses import error_response, internal_error
from apps.core.scope import in_workspace
from apps.gateway import cors, errors
from apps.gateway.ag_ui import endpoint as ag_ui
from apps.gateway.exchanges import Exchange
from apps.gateway.mcp import transport as mcp
from apps.gateway.v1 import catalogue, ignored, model_calls, stored_responses
from apps.llm.protocols import CHAT, MESSAGES

logger = logging.getLogger(__name__)

#: Takes the exchange, the actor and the path's named parts.
Handler = Callable[..., Awaitable[None]]


@dataclass(frozen=True)
class EntryPoint:
    path: str
    handlers: dict[str, Handler]
    shape: errors.Shape = errors.as_openai
    refuses_other_origins: bool = False
    #: Under /v1, the query's parameters that it reads. Anthropic's SDKs mark their beta methods with `beta`.
    parameters: tuple[str, ...] = ("beta",)
    #: Decides whether a request to this path should go to Django instead.
    is_for_django: Callable[[Exchange], Awaitable[bool]] | None = None


ENTRY_POINTS = [
    EntryPoint("/v1/chat/completions", {"POST": partial(model_calls.converse, CHAT)}),
    EntryPoint("/v1/messages", {"POST": partial(model_calls.converse, MESSAGES)}, errors.as_anthropic),
    EntryPoint("/v1/messages/count_tokens", {"POST": model_calls.count_tokens}, errors.as_anthropic),
    EntryPoint("/v1/responses", {"POST": model_calls.respond}),
    EntryPoint("/v1/responses/compact", {"POST": model_calls.compact}),
    EntryPoint("/v1/responses/input_tokens", {"POST": model_calls.count_input_tokens}),
    EntryPoint(
        "/v1/responses/(?P<name>[^/]+)",
        {"GET": stored_responses.show, "DELETE": stored_responses.forget},
        parameters=("stream",),
    ),
    EntryPoint(
        "/v1/responses/(?P<name>[^/]+)/input_items",
        {"GET": stored_responses.show_input},
        parameters=("order",),
    ),
    EntryPoint("/v1/embeddings", {"POST": model_calls.embed}),
    EntryPoint("/v1/images/generations", {"POST": model_calls.draw}),
    EntryPoint("/v1/models", {"GET": catalogue.index}),
    EntryPoint("/v1/models/(?P<name>.+)", {"GET": catalogue.show}),
    EntryPoint("/v1(/.*)?", {}),
    EntryPoint(
        "/mcp(/(?P<server>[^/]*))?", {"POST": mcp.serve}, errors.as_json_rpc, refuses_other_origins=True
    ),
    EntryPoint(
        "/api/v1/responses",
        {"POST": ag_ui.serve},
        errors.as_api,
        refuses_other_origins=True,
        is_for_django=ag_ui.is_plain,
    ),
]
_ROUTES = [(re.compile(entry_point.path), entry_point) for entry_point in ENTRY_POINTS]
_PREFIXES = ("/v1", "/mcp", "/api/v1/responses")


def in_front_of(django: Application) -> Application:
    async def application(scope: Message, receive: Receive, send: Send) -> None:
        entry_point, parts = _route(scope)
        if entry_point is None:
            return await django(scope, receive, send)
        return await _serve(entry_point, Exchange(scope, receive, send), parts, django)

    return application


async def refuse(scope: Message, send: Send, error: SoitError) -> None:
    """Answers a request that no route has answered, in the form that its client expects."""
    entry_point, exchange = _route(scope)[0], Exchange(scope, bodies.unread(), send)
    with bind_request_context(exchange.request) as request_id:
        exchange.reply_headers["X-Request-Id"] = request_id
        if entry_point is not None:
            cors.admit(exchange, refuses_others=False)
            await errors.answer(exchange, error, entry_point.shape)
        elif scope["path"].startswith("/api/"):
            await errors.answer(exchange, error, errors.as_api)
        else:
            await exchange.answer_with_page(error_response(exchange.request, error))


def authenticates_first(scope: Message) -> bool:
    """Whether the request is for an entry point that checks its credential before it reads the body."""
    entry_point = _route(scope)[0]
    return entry_point is not None and entry_point.is_for_django is None


def _route(scope: Message) -> tuple[EntryPoint | None, dict[str, Any]]:
    for pattern, entry_point in _ROUTES if scope["path"].startswith(_PREFIXES) else ():
        if match := pattern.fullmatch(scope["path"]):
            note_route(scope, entry_point.path)
            return entry_point, match.groupdict()
    return None, {}


async def _serve(
    entry_point: EntryPoint, exchange: Exchange, parts: dict[str, Any], django: Application
) -> None:
    with bind_request_context(exchange.request) as request_id:
        # Each SDK reads one of these.
        exchange.reply_headers |= dict.fromkeys(["X-Request-Id", "Request-Id"], request_id)
        try:
            await _enter(entry_point, exchange, parts, django)
            return
        except SoitError as refusal:
            error = refusal
        except outages.ERRORS:
            error = outages.unavailable()
        except Exception:
            logger.exception("Request %s failed", request_id)
            error = internal_error()
        if not exchange.has_begun:
            await errors.answer(exchange, error, entry_point.shape)


async def _enter(
    entry_point: EntryPoint, exchange: Exchange, parts: dict[str, Any], django: Application
) -> None:
    screen(exchange.request)
    cors.admit(exchange, refuses_others=entry_point.refuses_other_origins)
    if exchange.method == "OPTIONS" and "Origin" in exchange.headers:
        return await cors.answer_preflight(exchange)
    if entry_point.is_for_django and await entry_point.is_for_django(exchange):
        return await exchange.pass_to(django)
    actor = await exchange.authenticate()
    if not entry_point.handlers:
        raise SoitError(
            Code.NOT_FOUND, "There is nothing at this address. Console > Connect your app has the base URLs."
        )
    if (handler := entry_point.handlers.get(exchange.method)) is None:
        exchange.reply_headers["Allow"] = ", ".join(entry_point.handlers)
        raise SoitError(
            Code.METHOD_NOT_ALLOWED, f"This address takes only {' and '.join(entry_point.handlers)}."
        )
    if entry_point.path.startswith("/v1"):
        ignored.note_envelope(exchange, entry_point.parameters)
    with in_workspace(actor.workspace.id):
        return await handler(exchange, actor, **parts)
