"""The names of time zones."""

from functools import cache
from zoneinfo import available_timezones


@cache
def zones() -> list[str]:
    # `localtime` would mean something else on each machine.
    return sorted((available_timezones() | {"UTC"}) - {"localtime"})
