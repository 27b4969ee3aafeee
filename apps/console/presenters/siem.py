"""How a stream to a SIEM is doing, in words."""

from datetime import timedelta

from django.utils import timezone
from django.utils.timesince import timesince

from apps.oversight.siem.backlog import Status

#: A stream that is less far behind than this is only filling its next batch.
LATE_SECONDS = 60


def in_words(status: Status) -> str:
    state = {"failing": "Failing", "on_hold": "On hold after a restore"}.get(status.state)
    if status.lag_seconds < LATE_SECONDS:
        return state or "Up to date"
    lag = timesince(timezone.now() - timedelta(seconds=status.lag_seconds), depth=1)
    return f"{state or 'Sending'}, and {lag} behind"
