"""What every page of the console and the admin does, so that no view can forget it."""

import json

from django.contrib import messages
from django.http import HttpRequest, HttpResponseBase
from django.utils.cache import add_never_cache_headers

from apps.console import confirmations
from apps.console.frames import framed, nearest_section
from apps.console.presenters import stuck
from apps.core.errors import Code, SoitError
from apps.core.http.middleware import Handler
from apps.core.http.responses import ErrorPage, error_context
from apps.core.scope import in_workspace
from apps.tenancy.pages import actor_of, credential_of
from apps.tenancy.roles import Action

#: The menu needs the database, which may be the very thing that has failed.
_UNFRAMED = (Code.INTERNAL_ERROR, Code.SERVICE_UNAVAILABLE)
_ONLY_A_BUTTON = "This address takes only a form. Go back, and use the page's button."


def frame_errors(get_response: Handler) -> Handler:
    """Shows a member's error inside the console or the admin, with a way on. The status stays."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        if response.status_code < 400 or (error := _error_for_a_member(request, response)) is None:
            return response
        if error.code in _UNFRAMED:
            return response
        with in_workspace(actor_of(request).workspace.id):
            context = {**error_context(request, error), "section": nearest_section(request)}
            page = framed(request, "frame/error.html", context, response.status_code)
        for name in ("Allow", "Retry-After"):
            if name in response.headers:
                page[name] = response[name]
        add_never_cache_headers(page)
        return page

    return middleware


def _error_for_a_member(request: HttpRequest, response: HttpResponseBase) -> SoitError | None:
    if request.path.startswith("/api/"):
        return _error_of_a_download(request, response)
    if not hasattr(request, "actor"):
        return None
    if response.status_code == Code.METHOD_NOT_ALLOWED.status:
        return SoitError(Code.METHOD_NOT_ALLOWED, _ONLY_A_BUTTON)
    return response.error if isinstance(response, ErrorPage) else None


def _error_of_a_download(request: HttpRequest, response: HttpResponseBase) -> SoitError | None:
    """Pages link to the API for files. A signed-in browser that follows such a link gets a page."""
    is_a_link = request.method == "GET" and request.headers.get("Accept", "").startswith("text/html")
    is_json = response.get("Content-Type", "").startswith("application/json")
    if not (is_a_link and is_json) or "Authorization" in request.headers or response.status_code >= 500:
        return None
    if (credential := credential_of(request)) is None:
        return None
    try:
        request.actor = credential.require_actor()  # type: ignore[attr-defined]
    except SoitError:
        return None
    return SoitError.from_json(json.loads(response.getvalue()))


def report_consequences(get_response: Handler) -> Handler:
    """Shows a view's question as a page, and warns of whatever a submitted form has left stuck."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        if (
            request.method != "POST"
            or not hasattr(request, "actor")
            or not actor_of(request).can(Action.READ)
        ):
            return get_response(request)
        before = stuck.because_of_settings(actor_of(request))
        response = get_response(request)
        if response.status_code < 400 and not hasattr(request, "changed_nothing"):
            for notice in stuck.new_since(before, actor_of(request)):
                messages.warning(request, str(notice))
        return response

    def process_exception(request: HttpRequest, exception: Exception) -> HttpResponseBase | None:
        if not isinstance(exception, confirmations.Unconfirmed):
            return None
        if not hasattr(request, "actor"):
            return confirmations.page(request, exception)
        with in_workspace(actor_of(request).workspace.id):
            return confirmations.page(request, exception)

    middleware.process_exception = process_exception  # type: ignore[attr-defined]
    return middleware
