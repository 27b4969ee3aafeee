"""Cron expressions in a time zone. No I/O."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from apps.core.data.text import suggest
from apps.core.data.zones import zones

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_SOME_TIME = datetime(2000, 1, 1, tzinfo=UTC)


def spelled_out(cron: str) -> str:
    return _SHORTHANDS.get(cron, cron)


def times_after(cron: str, zone: str, after: datetime) -> Iterator[datetime]:
    """Yields the firing times after `after`, in UTC.

    A fixed time of day that daylight saving skips or repeats fires once.
    """
    with suppress(OverflowError):
        for time in CronSim(spelled_out(cron), after.astimezone(ZoneInfo(zone))):
            # From within a repeated hour, the first of its two passes would come again.
            if (time := time.astimezone(UTC)) > after:
                yield (after := time)


def problem_with_cron(cron: str) -> str:
    if cron not in _SHORTHANDS and len(cron.split()) != 5:
        return (
            "Give five fields: minute, hour, day of the month, month and day of the week, as in 0 8 * * 1-5."
        )
    try:
        return "" if next(times_after(cron, "UTC", _SOME_TIME), None) else "That day never comes."
    except CronSimError as error:
        return f"{error}. The fields are minute, hour, day of the month, month and day of the week."
    except ValueError:
        return "This is no cron expression. Give one such as 0 8 * * 1-5."


def problem_with_zone(zone: str) -> str:
    if zone in zones():
        return ""
    return f"There is no time zone {zone!r}.{suggest(zone, zones()) or ' Give one such as Europe/Berlin.'}"


def described(cron: str) -> str:
    return CronSim(spelled_out(cron), _SOME_TIME).explain()
