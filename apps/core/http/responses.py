"""Errors as HTTP responses: the API's shape for programs, a page for people."""

import logging
import sys
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.http import url_has_allowed_host_and_scheme

from apps.core import full_disk
from apps.core.data.text import storable
from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.form_errors import message_for_a_page
from apps.core.http.request_context import request_id

logger = logging.getLogger(__name__)

SCIM_PREFIX, SCIM_TYPE = "/scim/", "application/scim+json"

_SCIM_TYPES = {Code.VALIDATION_ERROR: {"scimType": "invalidValue"}, Code.CONFLICT: {"scimType": "uniqueness"}}
_TITLES = {403: "Not allowed", 404: "Not found", 429: "Too many attempts"}


def error_body(error: SoitError) -> dict[str, Any]:
    return {"success": False, **error.as_json(), "request_id": request_id.get()}


def scim_error_response(error: SoitError) -> HttpResponse:
    """The error as RFC 7644 has it."""
    body = {
        "schemas": ["urn:ietf:params:scim:api:messages:2.0:Error"],
        "status": str(error.code.status),
        "detail": error.message,
        **_SCIM_TYPES.get(error.code, {}),
    }
    headers = {"Retry-After": str(seconds)} if (seconds := error.details.get("retry_after")) else {}
    if error.code is Code.UNAUTHORIZED:
        headers["WWW-Authenticate"] = 'Bearer realm="soit"'
    return JsonResponse(body, status=error.code.status, content_type=SCIM_TYPE, headers=headers)


class ErrorPage(HttpResponse):
    """An error on a page that needs no database. For a member, the console adds its menu around it."""

    def __init__(self, request: HttpRequest, error: SoitError) -> None:
        self.error = error
        headers = {"Retry-After": str(seconds)} if (seconds := error.details.get("retry_after")) else {}
        content = render_to_string("error.html", error_context(request, error))
        super().__init__(content, status=error.code.status, headers=headers)


def error_context(request: HttpRequest, error: SoitError) -> dict[str, Any]:
    return {
        "title": _TITLES.get(error.code.status, "That did not work"),
        "status": error.code.status,
        "message": storable(message_for_a_page(error)),
        "request_id": request_id.get(),
        "back": _previous_page(request),
    }


def _previous_page(request: HttpRequest) -> str:
    """The path of the page of this site that led here, or "" if there is none."""
    site = f"{request.scheme}://{request.headers.get('Host', '')}"
    referrer = request.headers.get("Referer", "")
    path = referrer.removeprefix(site) if referrer.startswith(f"{site}/") else ""
    is_this_page = request.method == "GET" and path == request.get_full_path()
    return path if url_has_allowed_host_and_scheme(path, None) and not is_this_page else ""


def error_response(request: HttpRequest, error: SoitError) -> HttpResponse:
    if request.path.startswith("/api/"):
        return JsonResponse(error_body(error), status=error.code.status)
    if request.path.startswith(SCIM_PREFIX):
        return scim_error_response(error)
    return ErrorPage(request, error)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    message = "The request is malformed, or has too many fields. Correct it and try again."
    return error_response(request, SoitError(Code.VALIDATION_ERROR, message))


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    message = "Your role in this workspace does not allow this. An owner can change it under Admin > Members."
    return error_response(request, SoitError(Code.FORBIDDEN, message))


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    message = (
        "This form is out of date, or did not come from this site. Go back, reload the page and try again."
    )
    return error_response(request, SoitError(Code.FORBIDDEN, message))


def missing(request: HttpRequest, exception: Exception) -> HttpResponse:
    message = "There is nothing at this address."
    if request.path.startswith("/api/"):
        message += " Routes have no trailing slash, and /api/v1/openapi.json lists them."
    return error_response(request, SoitError(Code.NOT_FOUND, message))


def server_error(request: HttpRequest) -> HttpResponse:
    # Here, because middleware such as the session's may be what meets the outage.
    if isinstance(sys.exception(), outages.ERRORS):
        return error_response(request, outages.unavailable())
    logger.error("Request %s failed", request_id.get())
    return error_response(request, internal_error())


def internal_error() -> SoitError:
    if full_disk.caused(sys.exception()):
        return full_disk.refusal()
    message = "Something went wrong on the server. Its log has the details, under this request's id."
    return SoitError(Code.INTERNAL_ERROR, message)
