"""Request ids, early checks of a request, and the content security policy."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponseBase

from apps.core.data.redaction import is_sensitive
from apps.core.data.text import clip
from apps.core.errors import Invalid, SoitError
from apps.core.http.instrumentation import note_route
from apps.core.http.request_context import Client, client, client_address, request_id, setting
from apps.core.http.responses import error_response
from apps.core.ids import new_id

Handler = Callable[[HttpRequest], HttpResponseBase]

_CALLERS_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)

_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'{scripts}; style-src 'self'{styles}; img-src 'self' data:; "
    "font-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_STRICT = _CONTENT_POLICY.format(scripts="", styles="")
# Browsers apply `form-action` to every redirect that follows a form, an app's own included.
_FOR_CONSENT = _STRICT.replace("form-action 'self'; ", "")
# The admin's theme is built on Alpine, which evaluates its attributes, and it sets its colours inline.
_FOR_THE_ADMIN = _CONTENT_POLICY.format(scripts=" 'unsafe-eval'", styles=" 'unsafe-inline'")


def screen_requests(get_response: Handler) -> Handler:
    """Notes each request's id and client, and refuses the ones that no route should see."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        _assume_tls(request)
        with bind_request_context(request) as identifier:
            try:
                screen(request)
            except SoitError as error:
                response: HttpResponseBase = error_response(request, error)
            else:
                response = get_response(request)
        if request.resolver_match is not None:
            note_route(getattr(request, "scope", {}), request.resolver_match.route)
        response["X-Request-Id"] = identifier
        response["Content-Security-Policy"] = _content_policy_for(request.path)
        return response

    return middleware


def _content_policy_for(path: str) -> str:
    if path.startswith("/admin/"):
        return _FOR_THE_ADMIN
    return _FOR_CONSENT if path == "/oauth/authorize" else _STRICT


@contextmanager
def bind_request_context(request: HttpRequest) -> Iterator[str]:
    """Sets the request's id and client in the request context, and yields the id."""
    given = request.headers.get("X-Request-Id", "")
    identifier = given if _CALLERS_ID.fullmatch(given) else new_id("req")
    with setting(request_id, identifier), setting(client, _client_of(request)):
        yield identifier


def refuse_keys_in_query(names: Iterable[str]) -> None:
    for name in names:
        if is_sensitive(name) or name.lower() == "key":
            raise Invalid(
                {name: "A key in a query string ends up in logs. Send it as 'Authorization: Bearer <key>'."}
            )


def _client_of(request: HttpRequest) -> Client:
    peer, forwarded_for = request.META.get("REMOTE_ADDR") or "", request.headers.get("X-Forwarded-For", "")
    address = client_address(peer, forwarded_for, settings.SOIT_TRUSTED_PROXIES)
    return Client(address, clip(request.headers.get("User-Agent", ""), 256))


def _assume_tls(request: HttpRequest) -> None:
    """TLS ends at the operator's proxy. Redirecting when that does not state the scheme would loop."""
    request.META["soit.stated_scheme"] = request.scheme
    if settings.SECURE_SSL_REDIRECT:
        request.META.setdefault("HTTP_X_FORWARDED_PROTO", "https")


def screen(request: HttpRequest) -> None:
    # Probes and scrapers reach a process by its address, not by its public name.
    if not request.path.startswith(("/health/", "/metrics")):
        try:
            request.get_host()
        except DisallowedHost:
            raise Invalid(
                {"Host": "This instance has another name. Set SOIT_PUBLIC_URL to use this one."}
            ) from None
    if "\x00" in request.path:
        raise Invalid({"path": "Remove the NUL character."})
    refuse_keys_in_query(request.GET)
    for name, values in request.GET.lists():
        if "\x00" in name + "".join(values):
            raise Invalid({name: "Remove the NUL character."})
