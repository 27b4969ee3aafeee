"""Errors as HTTP responses: the API's shape for programs, a page for people."""

import logging
import sys
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string

from apps.core.data.text import storable
from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.http.request_context import request_id

logger = logging.getLogger(__name__)


def error_body(error: SoitError) -> dict[str, Any]:
    return {"success": False, **error.as_json(), "request_id": request_id.get()}


def error_response(request: HttpRequest, error: SoitError) -> HttpResponse:
    status = error.code.status
    if request.path.startswith("/api/"):
        return JsonResponse(error_body(error), status=status)
    context = {"status": status, "message": storable(error.message), "request_id": request_id.get()}
    headers = {"Retry-After": str(seconds)} if (seconds := error.details.get("retry_after")) else {}
    return HttpResponse(render_to_string("error.html", context), status=status, headers=headers)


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
    message = "Something went wrong on the server. Its log has the details, under this request's id."
    return SoitError(Code.INTERNAL_ERROR, message)
