"""The first thing that every HTTP request meets. It bounds what one caller can cost the others."""

import asyncio

from django.urls import Resolver404, resolve

from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.http import bodies, load, request_context
from apps.core.http.asgi import Application, Message, Receive, Send
from apps.core.http.request_context import Client
from apps.core.http.responses import SCIM_PREFIX
from apps.core.limits import MAX_PUBLIC_BODY_BYTES
from apps.gateway import callers, router
from apps.observe.runs import sockets
from apps.tenancy.pages import SCOPED_PREFIXES

#: These count apart, so that strangers behind the same proxy cannot make a probe fail.
_PROBES = ("/health/", "/metrics")


def guarded(application: Application) -> Application:
    async def intake(scope: Message, receive: Receive, send: Send) -> None:
        has_begun = False

        async def sending(message: Message) -> None:
            nonlocal has_begun
            if not has_begun and message["status"] == Code.REQUEST_TIMEOUT.status:
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            if not has_begun and message["status"] == Code.UNAUTHORIZED.status:
                callers.forget(callers.headers_of(scope))
            has_begun = True
            await send(message)

        try:
            await _take_in(application, scope, receive, sending)
            return
        except SoitError as refusal:
            error = refusal
        except outages.ERRORS:
            error = outages.unavailable()
        except asyncio.CancelledError:
            # Only a server that is stopping cancels a request.
            message = "The server stopped before it could answer. Check whether your request took effect."
            error = SoitError(Code.SERVICE_UNAVAILABLE, message)
        if not has_begun:
            await router.refuse(scope, sending, error)

    return intake


def guarded_sockets(application: Application) -> Application:
    """Counts a websocket as a request of its caller's for as long as it is open."""

    async def intake(scope: Message, receive: Receive, send: Send) -> None:
        try:
            name = await _name_of(scope, headers := callers.headers_of(scope))
            async with load.request_of(name or _stranger(scope, headers), is_signed_in=bool(name)):
                await application(scope, receive, send)
        except SoitError as refusal:
            await sockets.refuse(send, refusal)
        except outages.ERRORS:
            await sockets.refuse(send, outages.unavailable())

    return intake


async def _take_in(application: Application, scope: Message, receive: Receive, send: Send) -> None:
    path, headers = scope["path"], callers.headers_of(scope)
    if path.startswith(_PROBES):
        async with load.request_of(f"probe {_stranger(scope, headers)}"):
            return await application(scope, bodies.unread(), send)
    name = await _name_of(scope, headers)
    async with load.request_of(name or _stranger(scope, headers), is_signed_in=bool(name)):
        if name is None and not router.authenticates_first(scope):
            limit = _limit_for_a_stranger(path)
        else:
            limit = bodies.limit_for(path, headers.get(b"content-type", b""))
        if limit is None:
            # The route is about to refuse the request, in its own words.
            return await application(scope, bodies.unread(), send)
        with load.counted_body() as body:
            declared = headers.get(b"content-length", b"").strip()
            bounded = bodies.bounded(receive, declared=declared, limit=limit, body=body)
            return await application(scope, bounded, send)


def _needs_identifying(scope: Message, headers: callers.Headers, *, is_remembered: bool) -> bool:
    if not is_remembered:
        return callers.has_credential(headers) and not scope["path"].startswith("/static/")
    # The credential may have been revoked since.
    if callers.claim_due_check(headers):
        return True
    declared = headers.get(b"content-length", b"0").strip()
    is_large = b"transfer-encoding" in headers or int(declared) > MAX_PUBLIC_BODY_BYTES
    return is_large and not router.authenticates_first(scope)


def _stranger(scope: Message, headers: callers.Headers) -> str:
    return callers.stranger_at(callers.address_of(scope, headers))


async def _name_of(scope: Message, headers: callers.Headers) -> str | None:
    """The name of a caller who is signed in, or None."""
    remembered = callers.remembered(headers)
    if not _needs_identifying(scope, headers, is_remembered=remembered is not None):
        return remembered
    address = callers.address_of(scope, headers)
    async with load.request_of(remembered or f"unchecked {callers.stranger_at(address)}"):
        # A key notes where it was last used from.
        with request_context.setting(request_context.client, Client(address)):
            return await callers.identify(headers, scope["path"])


def _limit_for_a_stranger(path: str) -> bodies.Limit | None:
    """None if the route needs a sign-in."""
    if path.startswith((*SCOPED_PREFIXES, SCIM_PREFIX)):
        return None
    if not path.startswith("/api/"):
        return bodies.Limit.of(MAX_PUBLIC_BODY_BYTES)
    try:
        view = getattr(resolve(path).func, "cls", None)
    except Resolver404:
        return None
    most = getattr(view, "max_public_body_bytes", None)
    return bodies.Limit.of(most) if most else None
