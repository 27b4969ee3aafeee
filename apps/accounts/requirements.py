"""What a person's workspaces demand of their sign-ins. A sign-in serves them all, so the strictest wins."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


@dataclass(frozen=True)
class Terms:
    session_hours: int | None = None
    idle_minutes: int | None = None
    #: `day`, `time` and `timezone`.
    weekly_cutoff: Mapping[str, str] | None = None


#: Functions from a user's id to their terms by workspace id. `tenancy`, a higher app, registers one.
sources: list[Callable[[str], Mapping[str, Terms]]] = []


def terms_by_workspace(user_id: str) -> dict[str, Terms]:
    return {workspace_id: terms for source in sources for workspace_id, terms in source(user_id).items()}


def earliest_end(started: datetime, latest: datetime, all_terms: Iterable[Terms]) -> datetime:
    ends = [latest]
    for terms in all_terms:
        ends += [started + timedelta(hours=terms.session_hours)] if terms.session_hours else []
        ends += [next_cutoff(started, terms.weekly_cutoff)] if terms.weekly_cutoff else []
    return min(ends)


def next_cutoff(after: datetime, cutoff: Mapping[str, str]) -> datetime:
    zone = ZoneInfo(cutoff["timezone"])
    today = after.astimezone(zone).date()
    ahead = (DAYS.index(cutoff["day"]) - today.weekday()) % 7
    moments = (
        datetime.combine(today + timedelta(days=days), time.fromisoformat(cutoff["time"]), zone).astimezone(
            UTC
        )
        for days in (ahead, ahead + 7)
    )
    return next(moment for moment in moments if moment > after)
