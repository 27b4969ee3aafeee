"""Gives each HTTP request its source and its span, counts it, and logs it. A path may hold a token, so only
its route is ever named."""

import re
import time
from collections.abc import MutableMapping
from functools import cache
from typing import Any

from apps.core.http import request_context
from apps.core.http.request_context import Source
from apps.core.telemetry import metrics, tracing
from apps.core.telemetry.logs import activity

_SOURCES = {
    "/v1": Source.GATEWAY,
    "/mcp": Source.MCP,
    "/api/v1/responses": Source.AG_UI,
    "/api/v1/hooks/": Source.TRIGGER,
    "/api/": Source.API,
    "/admin": Source.ADMIN,
}
_UNWATCHED = ("/health/", "/static/", "/metrics")
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_ROUTE = "soit.route"


def note_route(scope: MutableMapping[str, Any], pattern: str) -> None:
    scope[_ROUTE] = _readable(pattern)


def observed(inner: Any) -> Any:
    async def application(scope: dict[str, Any], receive: Any, send: Any) -> None:
        if (path := scope["path"]).startswith(_UNWATCHED):
            return await inner(scope, receive, send)  # type: ignore[no-any-return]
        source = next((one for prefix, one in _SOURCES.items() if path.startswith(prefix)), Source.CONSOLE)
        started, head = time.monotonic(), {"status": 499, "headers": []}

        async def noting_the_head(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                head.update(message)
            await send(message)

        trace, parent = request_context.parent_in(_header(scope, b"traceparent"))
        with (
            request_context.setting(request_context.source, source.value),
            tracing.span("soit.request", "SERVER", trace=trace, parent=parent) as span,
        ):
            try:
                return await inner(scope, receive, noting_the_head)  # type: ignore[no-any-return]
            finally:
                _report(scope, head, span, time.monotonic() - started)

    return application


def _report(scope: dict[str, Any], head: dict[str, Any], span: tracing.Span, seconds: float) -> None:
    method = scope["method"] if scope["method"] in _METHODS else "_OTHER"
    source, status, route = request_context.source.get(), head["status"], scope.get(_ROUTE, "")
    metrics.REQUESTS.labels(source, f"{status // 100}xx").inc()
    metrics.REQUEST_SECONDS.labels(source).observe(seconds)
    request_id = _header(head, b"x-request-id")
    span.set(
        {
            "http.request.method": method,
            "http.route": route,
            "http.response.status_code": status,
            "url.scheme": scope["scheme"],
            "soit.source": source,
            "soit.request.id": request_id,
        }
    )
    if status >= 500:
        span.fail(str(status))
    facts = {"method": method, "route": route, "status": status, "duration_ms": round(seconds * 1000, 1)}
    activity.info("request", extra={"facts": {**facts, "request_id": request_id}})


def _header(message: dict[str, Any], wanted: bytes) -> str:
    return next((value.decode("latin-1") for name, value in message["headers"] if name.lower() == wanted), "")


@cache
def _readable(pattern: str) -> str:
    named = re.sub(r"\(\?P<(\w+)>[^)]*\)|<(?:\w+:)?(\w+)>", lambda part: f"{{{part[1] or part[2]}}}", pattern)
    return "/" + re.sub(r"[$^]|\(/[^)]*\)\?", "", named).lstrip("/")
