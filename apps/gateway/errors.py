"""Our errors in the shapes, and with the statuses, that each protocol's clients expect."""

import re
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from django.conf import settings

from apps.authserver import discovery
from apps.core.errors import Code, SoitError
from apps.core.http.request_context import request_id
from apps.core.http.responses import error_body
from apps.gateway.exchanges import RUN_ID, Exchange
from apps.llm.failures import error_in
from apps.llm.response_fields import text_of

Shape = Callable[[SoitError], dict[str, Any]]

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
#: Provider statuses that mean the same to our caller. A provider's 401 is not about the caller's key.
_PASSED_ON = (400, 413, 422, 429, 503, 529)
_CLAUDE_CODE_ACTS_ON = re.compile("prompt is too long|exceed context limit")
_RETRYABLE = (Code.RATE_LIMITED, Code.SERVICE_UNAVAILABLE, Code.PROVIDER_ERROR, Code.INTERNAL_ERROR)


async def answer(exchange: Exchange, error: SoitError, shape: Shape) -> None:
    headers, status = exchange.reply_headers, status_of(error)
    if run_id := error.details.get("run_id"):
        headers[RUN_ID] = run_id
    if seconds := error.details.get("retry_after"):
        headers["Retry-After"] = str(seconds)
    if not _is_retryable(error):
        headers["X-Should-Retry"] = "false"
    if status == HTTPStatus.UNAUTHORIZED:
        headers["WWW-Authenticate"] = discovery.challenge_for(exchange.request)
    is_anthropic = shape is as_openai and "Anthropic-Version" in exchange.headers
    await exchange.answer((as_anthropic if is_anthropic else shape)(error), status)


def status_of(error: SoitError) -> int:
    theirs = _providers_status(error)
    return theirs if theirs in _PASSED_ON else error.code.status


def as_openai(error: SoitError) -> dict[str, Any]:
    described, theirs = _described(error), _providers_error(error)
    is_too_long = error.code is Code.CONTEXT_EXCEEDED
    keeps_type = is_too_long or _providers_status(error) in (*_PASSED_ON, HTTPStatus.PAYMENT_REQUIRED)
    if keeps_type and text_of(theirs.get("type")) not in ("", "error"):
        described["type"] = theirs["type"]
    provider_code = "context_length_exceeded" if is_too_long else text_of(theirs.get("code")) or None
    param = error.details.get("field") or text_of(theirs.get("param")) or None
    return {"error": {**described, "provider_code": provider_code, "param": param}}


def as_anthropic(error: SoitError) -> dict[str, Any]:
    described = _described(error)
    if error.code is Code.CONTEXT_EXCEEDED and not _CLAUDE_CODE_ACTS_ON.search(described["message"]):
        described["message"] = f"prompt is too long: {described['message']}"
    return {"type": "error", "error": described, "request_id": request_id.get()}


def as_json_rpc(error: SoitError) -> dict[str, Any]:
    code = -32603 if error.code.status >= HTTPStatus.INTERNAL_SERVER_ERROR else -32600
    return {
        "jsonrpc": "2.0",
        "id": None,
        "error": {"code": code, "message": error.message, "data": {"code": error.code}},
    }


def as_api(error: SoitError) -> dict[str, Any]:
    return error_body(error)


def link_for(error: SoitError) -> str:
    """The URL of the console page where a person can unblock the call, or "" if it waits for nobody."""
    places = {
        Code.APPROVAL_REQUIRED: ("approvals", "approval_id"),
        Code.TOOL_CALL_IN_DOUBT: ("in-doubt", "tool_call_id"),
        Code.INPUT_REQUIRED: ("runs", "run_id"),
    }
    page, name = places.get(error.code, ("", ""))
    return page_of(page, error.details[name]) if name in error.details else ""


def page_of(kind: str, row_id: str) -> str:
    return f"{settings.SOIT_PUBLIC_URL}/console/{kind}/{row_id}/"


def _described(error: SoitError) -> dict[str, Any]:
    status, link = status_of(error), link_for(error)
    kind = _TYPES.get(
        status, "invalid_request_error" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "api_error"
    )
    said, details = _providers_error(error).get("message"), error.details
    if error.code is Code.PROVIDER_ERROR and "status" not in details:
        # It is part of an answer, and may have tool calls that no gate has judged.
        details = {name: value for name, value in details.items() if name != "body"}
    if said and (error.code is Code.CONTEXT_EXCEEDED or error.details.get("request_at_fault")):
        # Clients match the provider's own words, to shorten a prompt or to do without a feature.
        return {
            "type": kind,
            "code": error.code,
            "message": said,
            "details": {**details, "hint": error.message},
        }
    message = " ".join(filter(None, [error.message, link and f"See {link}", said and f"It said: {said}"]))
    return {"type": kind, "code": error.code, "message": message, "details": details}


def _providers_error(error: SoitError) -> dict[str, Any]:
    return error_in(error.details["body"]) if error.details.get("body") else {}


def _providers_status(error: SoitError) -> int | None:
    return (
        error.details.get("amounts_to", error.details.get("status"))
        if error.code is Code.PROVIDER_ERROR
        else None
    )


def _is_retryable(error: SoitError) -> bool:
    theirs = _providers_status(error)
    return error.code in _RETRYABLE and (theirs is None or theirs in (408, 429) or theirs >= 500)
