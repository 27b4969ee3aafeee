"""The reader's time zone, which `static/soit/time-zone.js` reports in a cookie.

While a page is served, times are shown in it and typed times are read in it. The API never uses it.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from django.http import HttpRequest, HttpResponseBase
from django.utils import timezone
from rest_framework.exceptions import ValidationError
from rest_framework.fields import DateTimeField

from apps.core.data.text import as_utc
from apps.core.data.zones import zones
from apps.core.http.middleware import Handler

COOKIE = "soit_time_zone"
_PAGES = ("/admin/", "/console/", "/accounts/", "/invitations/", "/oauth/authorize", "/device")


def use_readers_zone(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        name = request.COOKIES.get(COOKIE, "")
        if not request.path.startswith(_PAGES) or name not in zones():
            return get_response(request)
        with timezone.override(ZoneInfo(name)):
            return get_response(request)

    return middleware


def query_for_the_api(filters: Mapping[str, str]) -> str:
    """A page's filters as a query string for the API, which would read a time with no zone as UTC."""
    exact = dict(filters)
    for name in exact.keys() & {"from", "to", "active_from"}:
        with suppress(ValidationError):
            exact[name] = as_utc(DateTimeField().run_validation(exact[name]))
    return urlencode(exact)


def _in_utc(self: DateTimeField, value: datetime) -> datetime:
    """Reads a time that names no zone in the active one, and gives every time in UTC."""
    try:
        return (value if timezone.is_aware(value) else timezone.make_aware(value)).astimezone(UTC)
    except OverflowError:
        self.fail("overflow")


# Pages use serializers too: for exports, revisions and audit records. Left alone, each would write times in
# the zone of whoever opened the page. Django REST framework has no setting for this.
DateTimeField.enforce_timezone = _in_utc  # type: ignore[method-assign]
