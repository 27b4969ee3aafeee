"""Sends requests along a `Route` that the guard has approved, and nowhere else. Replies come scrubbed."""

import asyncio
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import cache, lru_cache, partial
from typing import Any

import httpcore
import httpx
from django.conf import settings

from apps.core.scope import current_workspace_id
from apps.core.telemetry import tracing
from apps.egress import proxy, replies
from apps.egress.guard import Route
from apps.egress.keepalive import CONNECT_SECONDS, IDLE_SECONDS, KeepAliveTransport
from apps.egress.verdicts import EgressDenied, Verdict
from apps.secrets.resolver import NOTHING, scrubber_for
from apps.secrets.scrubber import Scrubber

#: An extension that marks a request, such as a handshake, which does none of the call's work.
PRELIMINARY = "soit_preliminary"


class _CheckedAddresses(httpcore.AsyncNetworkBackend):
    """Dials the route's addresses instead of looking the name up again. TLS still verifies the name."""

    def __init__(self, route: Route, dialler: httpcore.AsyncNetworkBackend) -> None:
        self._route = route
        self._dialler = dialler

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,  # noqa: ASYNC109
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        *others, last = self._route.addresses
        port = self._route.destination.port
        share = (timeout or CONNECT_SECONDS) / (min(len(others), 2) + 1)
        for address in others:
            try:
                return await self._dialler.connect_tcp(str(address), port, share)
            except (httpcore.ConnectError, httpcore.ConnectTimeout):
                continue
        return await self._dialler.connect_tcp(str(last), port, share)


class RouteTransport(httpx.AsyncHTTPTransport):
    def __init__(self, route: Route, dialler: httpcore.AsyncNetworkBackend | None = None) -> None:
        # httpx takes no network backend, so this builds the pool that its own __init__ would have built.
        self._route = route
        trust, dialler = _trust(settings.SOIT_CA_BUNDLE), dialler or httpcore.AnyIOBackend()
        self._pool = httpcore.AsyncConnectionPool(
            ssl_context=trust,
            proxy=proxy.configured(trust) if route.via_proxy else None,
            max_connections=None,
            keepalive_expiry=IDLE_SECONDS,
            network_backend=dialler if route.via_proxy else _CheckedAddresses(route, dialler),
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self._route.require(request.url)
        return await super().handle_async_request(request)


#: Idle transports, each with the time when it became idle, oldest first. Used on the event loop only.
#: A client has one to itself, since the cost of httpcore's own pool grows with the square of its size.
_idle: dict[tuple[object, ...], deque[tuple[float, httpx.AsyncBaseTransport]]] = {}
_swept_at = 0.0


class Progress:
    """Tracks whether any byte of a request may have been sent. Until then, a failure had no effect."""

    def __init__(self, last_check: Callable[[], None] = lambda: None) -> None:
        """`last_check` runs after connecting and before sending, and may raise to stop the request."""
        self.request_left = False
        #: All of the request has gone, and only the answer is outstanding.
        self.awaits_answer = False
        self._last_check = last_check

    def watch(self, request: httpx.Request) -> None:
        if not request.extensions.get(PRELIMINARY):
            request.extensions |= {"trace": self._note, "leaving": self._leave}

    def _leave(self) -> None:
        if not self.request_left:
            self._last_check()
        self.request_left = True

    async def _note(self, event: str, info: dict[str, Any]) -> None:
        # Asking a proxy for a tunnel sends nothing to the upstream.
        if event.endswith("send_request_headers.started") and info["request"].method != b"CONNECT":
            self._leave()
        self.awaits_answer |= self.request_left and event.endswith("send_request_body.complete")


class _ScrubbingTransport(httpx.AsyncBaseTransport):
    """Stands between a `Client` and the network, so that no reply reaches a caller with a secret in it."""

    def __init__(self, transport: httpx.AsyncBaseTransport, scrubber: Scrubber) -> None:
        self._transport, self._scrubber = transport, scrubber

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        with replies.scrubbed_errors(self._scrubber):
            return replies.protect(await self._transport.handle_async_request(request), self._scrubber)


class Client:
    """An HTTP client for one attempt. It follows no redirect and reads no environment variable."""

    def __init__(self, transport: httpx.AsyncBaseTransport, progress: Progress, scrubber: Scrubber) -> None:
        self._transport, self._progress = _ScrubbingTransport(transport, scrubber), progress
        self._headers = {
            "Accept": "*/*",
            "Accept-Encoding": "identity",
            "Connection": "keep-alive",
            "User-Agent": f"soit/{settings.SOIT_VERSION}",
            **tracing.headers(),
        }

    @asynccontextmanager
    async def stream(
        self, method: str, url: str | httpx.URL, *, headers: Mapping[str, str] | None = None, **options: Any
    ) -> AsyncIterator[httpx.Response]:
        """Like httpx's `stream`, without its work for cookies, redirects and authentication."""
        given = dict(headers.raw if isinstance(headers, httpx.Headers) else headers or {})
        names = set(map(str.lower, headers or ()))
        usual = [pair for pair in self._headers.items() if pair[0].lower() not in names]
        request = httpx.Request(method, _parsed(str(url)), headers=[*usual, *given.items()], **options)
        request.extensions["timeout"] = _TIMEOUTS
        self._progress.watch(request)
        response = await self._transport.handle_async_request(request)
        response.request = request
        try:
            yield response
        finally:
            await response.aclose()

    def for_others(self) -> httpx.AsyncClient:
        """A full `httpx.AsyncClient` on the same transport, for code that needs one."""

        async def watch(request: httpx.Request) -> None:
            self._progress.watch(request)

        return httpx.AsyncClient(
            transport=self._transport,
            trust_env=False,
            timeout=httpx.Timeout(**_TIMEOUTS),
            headers=self._headers,
            event_hooks={"request": [watch]},
        )


_TIMEOUTS = httpx.Timeout(None, connect=CONNECT_SECONDS).as_dict()
_parsed = lru_cache(maxsize=256)(httpx.URL)


@asynccontextmanager
async def open_client(
    route: Route | None, progress: Progress, *, fresh: bool, owner: str = "", scrubber: Scrubber | None = None
) -> AsyncIterator[Client]:
    """Opens a client that reaches only `route`, or nothing if that is None.

    `fresh` gives it a connection of its own. A server may close an idle connection just as it is reused,
    and for a write that would look like an unknown outcome. Other connections are shared only with the same
    `owner` in the same workspace.

    Replies are scrubbed of the workspace's secrets for the route's host. A caller that has resolved those may
    pass their `scrubber`, which saves a query.
    """
    if route is None:
        yield Client(httpx.MockTransport(_refuse), progress, NOTHING.scrubber)
        return
    if not (route.addresses or route.via_proxy):
        raise httpx.ConnectError("The name could not be looked up.")
    if scrubber is None:
        scrubber = await scrubber_for(route.destination.host)
    await scrubber.prepare()
    if fresh:
        async with RouteTransport(route) as own:
            yield Client(own, progress, scrubber)
        return
    await _close_idle_transports()
    # With the addresses in the key, a connection is reused only if this call's own check covered it.
    place = route.destination, frozenset(route.addresses), route.via_proxy, settings.SOIT_CA_BUNDLE
    key = asyncio.get_running_loop(), current_workspace_id(), owner, *place
    transport = spare.pop()[1] if (spare := _idle.get(key)) else _shared_transport(route)
    try:
        yield Client(transport, progress, scrubber)
    finally:
        _idle.setdefault(key, deque()).append((time.monotonic(), transport))


def _shared_transport(route: Route) -> httpx.AsyncBaseTransport:
    if route.via_proxy:
        return RouteTransport(route)
    return KeepAliveTransport(route, partial(_trust, settings.SOIT_CA_BUNDLE))


def _refuse(request: httpx.Request) -> httpx.Response:
    raise EgressDenied(Verdict.NOT_LISTED, request.url.host)


async def _close_idle_transports() -> None:
    global _swept_at
    if (now := time.monotonic()) - _swept_at < 1:
        return
    _swept_at, stale = now, []
    for key, spare in list(_idle.items()):
        while spare and spare[0][0] < now - IDLE_SECONDS:
            stale.append(spare.popleft()[1])
        if not spare:
            del _idle[key]
    for transport in stale:
        await transport.aclose()


def new_ssl_context(bundle: str) -> ssl.SSLContext:
    context = httpx.create_ssl_context(trust_env=False)
    if bundle:
        context.load_verify_locations(bundle)
    return context


_trust = cache(new_ssl_context)
