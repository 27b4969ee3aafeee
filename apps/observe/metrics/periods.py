"""Divides a period into hours, days, weeks or months of one time zone. No I/O."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from apps.observe.costs.reading import next_month
from apps.observe.metrics.run_counts import FINEST, floored

HOUR, DAY = 3600, 86400
#: A step's usual length. A day with a clock change is longer or shorter, and so are most months.
WEEK, MONTH = 7 * DAY, 30 * DAY
NAMES = {
    "1h": "1 hour",
    "24h": "24 hours",
    "today": "Today",
    "7d": "7 days",
    "month": "This month",
    "30d": "30 days",
    "90d": "90 days",
}


@dataclass(frozen=True)
class Period:
    #: When each step begins, and last when the period ends. All are in UTC.
    bounds: list[datetime]
    step_seconds: int

    def as_one_step(self) -> "Period":
        """Only the shortest steps stay apart, since no longer rollup has their bounds."""
        return self if self.step_seconds == FINEST else Period([self.bounds[0], self.bounds[-1]], DAY)


def named(name: str, zone: tzinfo, now: datetime) -> Period:
    local = now.astimezone(zone)
    today = local.date()
    match name:
        case "1h":
            return _ending_with(floored(now, FINEST), FINEST, steps=12)
        case "24h":
            hour = local.replace(minute=0, second=0, microsecond=0)
            return _ending_with(hour.astimezone(UTC), HOUR, steps=24)
        case "today":
            return of_days(today, today, zone)
        case "month":
            return of_days(today.replace(day=1), next_month(today) - timedelta(days=1), zone)
    return of_days(today - timedelta(days=int(name.removesuffix("d")) - 1), today, zone)


def of_days(first: date, last: date, zone: tzinfo) -> Period:
    """Both days are included. The longer the period is, the longer are its steps."""
    days = [first + timedelta(days=number) for number in range((last - first).days + 1)]
    since, until = _midnight(first, zone), _midnight(last + timedelta(days=1), zone)
    if len(days) <= 2:
        seconds = range(0, int((until - since).total_seconds()), HOUR)
        step, starts = HOUR, [since + timedelta(seconds=one) for one in seconds]
    elif len(days) <= 92:
        step, starts = DAY, [_midnight(day, zone) for day in days]
    elif len(days) <= 366:
        step, starts = WEEK, [_midnight(day, zone) for day in days if day.weekday() == 0]
    else:
        step, starts = MONTH, [_midnight(day, zone) for day in days if day.day == 1]
    return Period(sorted({since, *starts, until}), step)


def _ending_with(start: datetime, seconds: int, *, steps: int) -> Period:
    return Period([start + timedelta(seconds=seconds * step) for step in range(1 - steps, 2)], seconds)


def _midnight(day: date, zone: tzinfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)
