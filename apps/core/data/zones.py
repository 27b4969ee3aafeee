"""The names of time zones, and times as people read them."""

from contextlib import suppress
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from django.utils import timezone


@cache
def zones() -> list[str]:
    # `localtime` would mean something else on each machine.
    return sorted((available_timezones() | {"UTC"}) - {"localtime"})


def time_in_words(time: datetime, zone: str = "", *, with_seconds: bool = False) -> str:
    """As in `4 Jan 2027, 12:03 CET`. The default zone is the reader's on a page, and UTC elsewhere."""
    # The first and last days of the calendar cannot be moved to every zone.
    with suppress(OverflowError):
        time = time.astimezone(ZoneInfo(zone) if zone else timezone.get_current_timezone())
    return f"{time:%-d %b %Y, %H:%M}{f':{time:%S}' if with_seconds else ''} {time:%Z}"
