import re
from collections.abc import Callable, Iterable

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponseBase

from apps.core.errors import Invalid, SoitError
from apps.core.ids import new_id
from apps.core.redaction import is_sensitive
from apps.core.requests import request_id
from apps.core.responses import error_response

Handler = Callable[[HttpRequest], HttpResponseBase]

_CALLERS_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)


def screen_requests(get_response: Handler) -> Handler:
    """Gives each request an id, and refuses the ones that no route should see."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        given = request.headers.get("X-Request-Id", "")
        identifier = given if _CALLERS_ID.fullmatch(given) else new_id("req")
        token = request_id.set(identifier)
        try:
            _screen(request)
        except SoitError as error:
            response: HttpResponseBase = error_response(request, error)
        else:
            response = get_response(request)
        finally:
            request_id.reset(token)
        response["X-Request-Id"] = identifier
        return response

    return middleware


def refuse_keys_in_query(names: Iterable[str]) -> None:
    for name in names:
        if is_sensitive(name) or name.lower() == "key":
            raise Invalid(
                {name: "A key in a query string ends up in logs. Send it as 'Authorization: Bearer <key>'."}
            )


def _screen(request: HttpRequest) -> None:
    # Probes reach a process by its address, not by its public name.
    if not request.path.startswith("/health/"):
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
