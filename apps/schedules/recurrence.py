"""The common kinds of schedule in plain terms, to and from cron. No I/O."""

import re
from dataclasses import dataclass

from apps.schedules import times

KINDS = {
    "minutes": "Every few minutes",
    "hours": "Every few hours",
    "daily": "Every day",
    "weekdays": "Every weekday",
    "weekly": "Every week",
    "monthly": "Every month",
}
#: Cron counts afresh each hour and each day, so only these intervals are even.
MINUTES, HOURS = (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30), (1, 2, 3, 4, 6, 8, 12)
DAYS = dict(
    zip(
        "1234560", ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"), strict=True
    )
)
LAST_DAY = "L"


@dataclass(frozen=True)
class Recurrence:
    kind: str
    #: Of minutes or hours.
    every: int = 1
    hour: int = 0
    minute: int = 0
    #: Keys of `DAYS`, in its order.
    days: tuple[str, ...] = ()
    #: A number, or `LAST_DAY`.
    day_of_month: str = ""

    @property
    def cron(self) -> str:
        step, at = "*" if self.every == 1 else f"*/{self.every}", f"{self.minute} {self.hour}"
        return {
            "minutes": f"{step} * * * *",
            "hours": f"{self.minute} {step} * * *",
            "daily": f"{at} * * *",
            "weekdays": f"{at} * * 1-5",
            "weekly": f"{at} * * {','.join(self.days)}",
            "monthly": f"{at} {self.day_of_month} * *",
        }[self.kind]

    def __str__(self) -> str:
        at = f"at {self.hour:02}:{self.minute:02}"
        match self.kind:
            case "minutes":
                return "Every minute" if self.every == 1 else f"Every {self.every} minutes"
            case "hours":
                often = "Every hour" if self.every == 1 else f"Every {self.every} hours from midnight"
                return f"{often}, at {self.minute} past" if self.minute else often
            case "weekly":
                *others, last = (DAYS[day] for day in self.days)
                return f"Every {', '.join(others)} and {last} {at}" if others else f"Every {last} {at}"
            case "monthly":
                day = "the last day" if self.day_of_month == LAST_DAY else f"day {self.day_of_month}"
                return f"On {day} of every month {at}"
        return f"{KINDS[self.kind]} {at}"


def from_cron(cron: str) -> Recurrence | None:
    """None if only cron can say it. The expression must be a valid one."""
    minute, hour, day, month, weekday = times.spelled_out(cron).upper().split()
    if month != "*":
        return None
    if day == weekday == "*":
        if hour == "*" and (every := _step(minute)) in MINUTES:
            return Recurrence("minutes", every=every)
        if minute.isdecimal() and (every := _step(hour)) in HOURS:
            return Recurrence("hours", every=every, minute=int(minute))
    if not (minute.isdecimal() and hour.isdecimal()):
        return None
    kind, days, day_of_month = "daily", _days(weekday), ""
    if weekday == "*" and (day.isdecimal() or day == LAST_DAY):
        kind, day_of_month = "monthly", day.lstrip("0")
    elif day != "*" or not (days or weekday == "*"):
        return None
    elif days:
        kind, days = ("weekdays", ()) if days == tuple("12345") else ("weekly", days)
    return Recurrence(kind, hour=int(hour), minute=int(minute), days=days, day_of_month=day_of_month)


def sentence(cron: str) -> str:
    return str(from_cron(cron) or times.described(cron))


def _step(field: str) -> int:
    return int(found[1] or 1) if (found := re.fullmatch(r"\*(?:/([0-9]+))?", field)) else 0


def _days(field: str) -> tuple[str, ...]:
    """The days of a list such as `MON-WED,6`. Empty for anything else."""
    for number, name in DAYS.items():
        field = field.replace(name[:3].upper(), number)
    chosen = set[str]()
    for part in field.split(","):
        if not (found := re.fullmatch("([0-7])(?:-([0-7]))?", part)):
            return ()
        chosen |= {str(day % 7) for day in range(int(found[1]), int(found[2] or found[1]) + 1)}
    return tuple(day for day in DAYS if day in chosen)
