"""Finds the door for a request, and passes any other request on to Django."""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.http.body_limit import Application, Message, Receive, Send
from apps.core.http.instrumentation import note_route
from apps.core.http.middleware import noting, screen
from apps.core.http.responses import internal_error
from apps.core.scope import in_workspace
from apps.gateway import cors, errors
from apps.gateway.ag_ui import endpoint as ag_ui
from apps.gateway.exchanges import Exchange
from apps.gateway.mcp import transport as mcp
from apps.gateway.v1 import catalogue, model_calls, stored_responses
from apps.llm.protocols import CHAT, MESSAGES

logger = logging.getLogger(__name__)

#: Takes the exchange, the actor and the path's named parts.
Handler = Callable[..., Awaitable[None]]


@dataclass(frozen=True)
class Door:
    path: str
    handlers: dict[str, Handler]
    shape: errors.Shape = errors.as_openai
    refuses_other_origins: bool = False
    #: Whether a request to its path is for Django after all.
    leaves: Callable[[Exchange], Awaitable[bool]] | None = None


DOORS = [
    Door("/v1/chat/completions", {"POST": partial(model_calls.converse, CHAT)}),
    Door("/v1/messages", {"POST": partial(model_calls.converse, MESSAGES)}, errors.as_anthropic),
    Door("/v1/messages/count_tokens", {"POST": model_calls.count_tokens}, errors.as_anthropic),
    Door("/v1/responses", {"POST": model_calls.respond}),
    Door("/v1/responses/compact", {"POST": model_calls.compact}),
    Door("/v1/responses/input_tokens", {"POST": model_calls.count_input_tokens}),
    Door("/v1/responses/(?P<name>[^/]+)", {"GET": stored_responses.show, "DELETE": stored_responses.forget}),
    Door("/v1/responses/(?P<name>[^/]+)/input_items", {"GET": stored_responses.show_input}),
    Door("/v1/embeddings", {"POST": model_calls.embed}),
    Door("/v1/images/generations", {"POST": model_calls.draw}),
    Door("/v1/models", {"GET": catalogue.index}),
    Door("/v1/models/(?P<name>.+)", {"GET": catalogue.show}),
    Door("/v1(/.*)?", {}),
    Door("/mcp(/(?P<server>[^/]*))?", {"POST": mcp.serve}, errors.as_json_rpc, refuses_other_origins=True),
    Door(
        "/api/v1/responses",
        {"POST": ag_ui.serve},
        errors.as_api,
        refuses_other_origins=True,
        leaves=ag_ui.is_plain,
    ),
]
_ROUTES = [(re.compile(door.path), door) for door in DOORS]
_PREFIXES = ("/v1", "/mcp", "/api/v1/responses")


def in_front_of(django: Application) -> Application:
    async def application(scope: Message, receive: Receive, send: Send) -> None:
        for pattern, door in _ROUTES if scope["path"].startswith(_PREFIXES) else ():
            if match := pattern.fullmatch(scope["path"]):
                note_route(scope, door.path)
                return await _serve(door, Exchange(scope, receive, send, django), match.groupdict())
        return await django(scope, receive, send)

    return application


async def _serve(door: Door, exchange: Exchange, parts: dict[str, Any]) -> None:
    with noting(exchange.request) as request_id:
        # Each SDK reads one of these.
        exchange.reply_headers |= dict.fromkeys(["X-Request-Id", "Request-Id"], request_id)
        try:
            await _enter(door, exchange, parts)
            return
        except SoitError as refusal:
            error = refusal
        except outages.ERRORS:
            error = outages.unavailable()
        except Exception:
            logger.exception("Request %s failed", request_id)
            error = internal_error()
        if not exchange.has_begun:
            await errors.answer(exchange, error, door.shape)


async def _enter(door: Door, exchange: Exchange, parts: dict[str, Any]) -> None:
    screen(exchange.request)
    cors.admit(exchange, refuses_others=door.refuses_other_origins)
    if exchange.method == "OPTIONS" and "Origin" in exchange.headers:
        return await cors.answer_preflight(exchange)
    if door.leaves and await door.leaves(exchange):
        return await exchange.pass_to_django()
    actor = await exchange.authenticate()
    if not door.handlers:
        raise SoitError(
            Code.NOT_FOUND, "There is nothing at this address. Console > Connect your app has the base URLs."
        )
    if (handler := door.handlers.get(exchange.method)) is None:
        exchange.reply_headers["Allow"] = ", ".join(door.handlers)
        raise SoitError(Code.METHOD_NOT_ALLOWED, f"This address takes only {' and '.join(door.handlers)}.")
    with in_workspace(actor.workspace.id):
        return await handler(exchange, actor, **parts)
