from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apps.schedules.times import problem_with_cron, times_after


def test_new_york_over_both_changes_of_its_clocks(empty):
    def times(cron, after):
        body = {"cron": cron, "timezone": "America/New_York", "after": after, "count": 2}
        return empty.owner.post("/schedules/preview", body)["times"]

    assert times("4 16 * * *", "2025-03-08T00:00:00Z") == ["2025-03-08T21:04:00Z", "2025-03-09T20:04:00Z"]
    assert times("30 2 * * *", "2025-03-09T00:00:00Z") == ["2025-03-09T07:00:00Z", "2025-03-10T06:30:00Z"]
    assert times("30 1 * * *", "2025-11-02T00:00:00Z") == ["2025-11-02T05:30:00Z", "2025-11-03T06:30:00Z"]
    # From the time that fired, and from within the repeated hour.
    for after in ("2025-11-02T05:30:00Z", "2025-11-02T06:10:00Z"):
        assert times("30 1 * * *", after)[0] == "2025-11-03T06:30:00Z"
    assert times("0 * * * *", "2025-11-02T05:00:00Z") == ["2025-11-02T06:00:00Z", "2025-11-02T07:00:00Z"]


@given(
    st.sampled_from(
        ["America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "Africa/Cairo", "Asia/Kolkata"]
    ),
    st.sampled_from([(3, 7), (3, 28), (4, 3), (4, 23), (10, 3), (10, 24), (10, 29), (10, 31)]),
    st.integers(0, 3),
    st.integers(0, 59),
)
def test_a_daily_time_comes_once_a_day_when_each_is_worked_out_from_the_last(zone, day, hour, minute):
    cron, times = f"{minute} {hour} * * *", [datetime(2025, *day, tzinfo=UTC)]
    for _ in range(5):
        times.append(next(times_after(cron, zone, times[-1])))

    days = [time.astimezone(ZoneInfo(zone)).date() for time in times[1:]]
    assert days == [days[0] + timedelta(days=count) for count in range(5)]
    assert times[1:] == list(islice(times_after(cron, zone, times[0]), 5))


@pytest.mark.parametrize(
    "cron",
    [
        "",
        "* * * *",
        "* * * * * *",
        "61 * * * *",
        "0 0 30 2 *",
        "*/0 * * * *",
        "² * * * *",
        "@often",
        "0 0 * * 1#9",
    ],
)
def test_what_is_no_cron_expression(cron):
    assert problem_with_cron(cron)
