"""The fields that say when a schedule runs. They become a cron expression."""

from typing import Any

from django import forms
from django.utils import timezone

from apps.core.data.zones import zones
from apps.core.forms import ServiceForm
from apps.schedules import recurrence
from apps.schedules.recurrence import Recurrence

_CRON = "cron"
#: The kinds of schedule that each field applies to.
_KINDS_OF = {
    "minutes": ["minutes"],
    "hours": ["hours"],
    "minute": ["hours"],
    "days": ["weekly"],
    "day_of_month": ["monthly"],
    "time": ["daily", "weekdays", "weekly", "monthly"],
    "cron": [_CRON],
}


def _intervals(numbers: tuple[int, ...], unit: str) -> list[tuple[int, str]]:
    return [(one, f"Every {unit}" if one == 1 else f"Every {one} {unit}s") for one in numbers]


class RecurrenceForm(ServiceForm):
    shown_when = {name: ("repeats", kinds) for name, kinds in _KINDS_OF.items()}

    repeats = forms.ChoiceField(
        initial="weekdays", choices=[*recurrence.KINDS.items(), (_CRON, "By a cron expression")]
    )
    minutes = forms.ChoiceField(
        label="Minutes apart", required=False, initial=15, choices=_intervals(recurrence.MINUTES, "minute")
    )
    hours = forms.ChoiceField(
        label="Hours apart", required=False, initial=1, choices=_intervals(recurrence.HOURS, "hour")
    )
    minute = forms.ChoiceField(
        label="Minutes past the hour", required=False, initial=0, choices=[(one, one) for one in range(60)]
    )
    days = forms.MultipleChoiceField(
        label="On",
        required=False,
        initial=["1"],
        choices=list(recurrence.DAYS.items()),
        widget=forms.CheckboxSelectMultiple({"class": "across"}),
    )
    day_of_month = forms.ChoiceField(
        label="Day of the month",
        required=False,
        initial=1,
        choices=[*((day, day) for day in range(1, 32)), (recurrence.LAST_DAY, "The last day")],
        help_text="A month that has no such day is skipped.",
    )
    time = forms.TimeField(
        label="At",
        required=False,
        initial="08:00",
        input_formats=["%H:%M"],
        widget=forms.TimeInput({"type": "time"}),
    )
    cron = forms.CharField(
        required=False,
        initial="0 8 * * 1-5",
        widget=forms.TextInput({"class": "code"}),
        help_text="Minute, hour, day of the month, month, day of the week.",
    )
    timezone = forms.ChoiceField(
        label="Time zone",
        initial=timezone.get_current_timezone_name,
        choices=lambda: [(zone, zone.replace("_", " ")) for zone in zones()],
    )

    def clean(self) -> None:
        for name in _KINDS_OF:
            if self.is_shown(name) and name not in self.errors and self.cleaned_data[name] in (None, "", []):
                self.add_error(name, "Choose at least one day." if name == "days" else "Fill this in.")

    def chosen_cron(self, stored: str = "") -> str:
        """The cron expression of a valid form. It is `stored`, however that is spelled, if it means that."""
        given = self.given("repeats", *_KINDS_OF)
        if given["repeats"] == _CRON:
            return str(given["cron"])
        time = given.get("time")
        chosen = Recurrence(
            given["repeats"],
            every=int(given.get("minutes") or given.get("hours") or 1),
            hour=time.hour if time else 0,
            minute=time.minute if time else int(given.get("minute", 0)),
            days=tuple(day for day in recurrence.DAYS if day in given.get("days", ())),
            day_of_month=given.get("day_of_month", ""),
        )
        return stored if stored and recurrence.from_cron(stored) == chosen else chosen.cron


def fields_for(cron: str) -> dict[str, Any]:
    """The form's initial values for a stored expression."""
    if (plain := recurrence.from_cron(cron)) is None:
        return {"repeats": _CRON}
    values = {
        "minutes": plain.every,
        "hours": plain.every,
        "minute": plain.minute,
        "days": list(plain.days),
        "day_of_month": plain.day_of_month,
        "time": f"{plain.hour:02}:{plain.minute:02}",
    }
    return {"repeats": plain.kind} | {
        name: one for name, one in values.items() if plain.kind in _KINDS_OF[name]
    }
