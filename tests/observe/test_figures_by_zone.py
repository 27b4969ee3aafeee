"""The figures of any range of days, in any time zone."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from importlib import import_module
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from django.apps import apps
from django.utils import timezone
from selectolax.lexbor import LexborHTMLParser

from apps.console.presenters.charts import value_ticks
from apps.console.time_zone import COOKIE
from apps.core.data import money
from apps.observe.metrics import periods, rollups
from apps.observe.metrics.run_counts import Key, floored
from apps.observe.models import CostSum, Tally
from apps.tenancy.models import Membership
from tests.support.api import text_of
from tests.support.costs import refund
from tests.support.openai import calls
from tests.support.seal import seal_all

QUARTER = timedelta(minutes=15)


def roll_up(workspace, dollars_by_time):
    """One run at each time."""
    with workspace.scope():
        rollups.add(
            (
                Key(time, False, "", "api", "usr_1", "", "", "red", ""),
                Counter(runs=1, cost=n * 10**money.PLACES),
            )
            for time, n in dollars_by_time.items()
        )


def figures(api, first, last, zone, more=""):
    return api.get(f"/observe/figures?first_day={first}&last_day={last}&timezone={zone}{more}")


def last_clock_change(zone):
    """The latest day that was not 24 hours long, or else a day of last week."""
    days = (timezone.now().date() - timedelta(days=ago) for ago in range(7, 300))
    changes = (
        day
        for day in days
        if (bounds := periods.of_days(day, day, zone).bounds)[-1] - bounds[0] != timedelta(days=1)
    )
    return next(changes, timezone.now().date() - timedelta(days=7))


@pytest.mark.parametrize(
    "name",
    ["America/St_Johns", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Santiago", "Pacific/Chatham"],
)
def test_each_cost_counts_on_its_own_local_day_and_hour(workspace, api, name):
    zone = ZoneInfo(name)
    day = last_clock_change(zone)
    start = datetime(day.year, day.month, day.day, tzinfo=UTC) - timedelta(days=2)
    costs = {start + QUARTER * number: number + 1 for number in range(5 * 96)}
    roll_up(workspace, costs)
    by_day = Counter()
    for time, dollars in costs.items():
        by_day[time.astimezone(zone).date()] += dollars
    days = [day + timedelta(days=more) for more in (-1, 0, 1)]

    daily, hourly = figures(api, days[0], days[-1], name, "&group_by=group"), figures(api, day, day, name)

    assert [int(point["cost"]) for point in daily["series"]] == [by_day[one] for one in days]
    assert int(daily["total"]["cost"]) == int(daily["results"][0]["cost"]) == sum(map(by_day.get, days))
    assert int(hourly["total"]["cost"]) == by_day[day]
    for point in hourly["series"]:
        since, until = (datetime.fromisoformat(point[end]) for end in ("since", "until"))
        assert int(point["cost"]) == sum(n for time, n in costs.items() if since <= time < until)
    assert daily["utc_days_before"] is daily["missing_before"] is None


@pytest.mark.parametrize(
    ("first", "last", "steps"),
    [
        (date(2026, 3, 29), date(2026, 3, 29), 23),
        (date(2026, 10, 25), date(2026, 10, 25), 25),
        (date(2026, 3, 1), date(2026, 3, 31), 31),
        (date(2026, 1, 1), date(2026, 6, 30), 27),
        (date(2024, 1, 15), date(2026, 1, 15), 25),
    ],
)
def test_a_range_has_hours_days_weeks_or_months(first, last, steps):
    assert len(list(pairwise(periods.of_days(first, last, ZoneInfo("Europe/Berlin")).bounds))) == steps


@pytest.mark.parametrize("name", ["Pacific/Kiritimati", "America/St_Johns"])
def test_a_users_home_counts_their_own_spend_by_their_own_days(workspace, name):
    user = workspace.member("user")
    with workspace.scope():
        own = Membership.objects.get(user__email=user.email).user_id
    user.pages.http.cookies.set(COOKIE, name)
    today, month = (periods.named(one, ZoneInfo(name), timezone.now()).bounds for one in ("today", "month"))
    spent = [(today[0], own, 1), (today[-1] - QUARTER, own, 2), (today[0] - QUARTER, own, 10)]
    spent += [(month[0] - QUARTER, own, 100), (today[0], "usr_1", 1000)]
    with workspace.scope():
        rollups.add(
            (Key(time, n == 2, "", "api", who, "", "", "", target), Counter(cost=n * 10**money.PLACES))
            for time, who, n in spent
            for target in ("", "tool:http:refund")
        )

    shown = text_of(user.pages.get("/console/"), "[data-spend] ul")

    total = "$3.00" if today[0] == month[0] else "$13.00"
    if timezone.now() < today[-1]:
        assert shown == f"Today $3.00 This month {total} refund {total}"


def test_today_and_this_month_are_those_of_the_zone():
    now, zone = datetime(2026, 1, 31, 19, tzinfo=UTC), ZoneInfo("Asia/Kolkata")

    found = {name: periods.named(name, zone, now).bounds for name in ("today", "month", "24h")}

    assert {name: f"{bounds[0]:%d %H:%M} to {bounds[-1]:%d %H:%M}" for name, bounds in found.items()} == {
        "today": "31 18:30 to 01 18:30",
        "month": "31 18:30 to 28 18:30",
        "24h": "30 19:30 to 31 19:30",
    }


def test_days_with_only_a_daily_rollup_count_once_and_are_said_to_be_utc_days(workspace, api):
    day = floored(timezone.now(), periods.DAY) - timedelta(days=500)
    roll_up(workspace, {day + timedelta(hours=23): 1, day + timedelta(hours=47): 2})
    first, last = (day - timedelta(days=1)).date(), (day + timedelta(days=2)).date()

    found = figures(api, first, last, "Asia/Tokyo")

    assert [point["cost"] for point in found["series"]] == ["0", "1", "2", "0"]
    assert found["utc_days_before"]
    assert figures(api, first, last, "UTC")["utc_days_before"] is None


def test_costs_whose_rollups_are_gone_are_said_to_be_missing(workspace, api):
    refund(api)
    seal_all(workspace)
    assert api.get("/observe/figures?period=30d")["missing_before"] is None
    with workspace.scope():
        CostSum.objects.update(day=timezone.now().date() - timedelta(days=9))

    assert "These figures begin at" in api.pages.get("/console/?period=30d").text


def test_what_is_in_two_rows_is_once_in_the_total_and_in_the_chart(workspace, api, model):
    workspace.add_boss()
    api.apply(groups=[{"name": name, "members": [api.email]} for name in ("red", "blue")])
    model.will(calls(("support", {"input": "Go"})))
    api.run(agent="boss")
    seal_all(workspace)

    teams, agents, models = (api.get(f"/observe/figures?group_by={by}") for by in ("group", "agent", "model"))

    assert [row["cost"] for row in teams["results"]] == [teams["total"]["cost"]] * 2
    assert [one["rows_overlap"] for one in (teams, agents, models)] == [True, True, False]
    parts = [part for point in agents["series"] for part in point["cost_by"].items()]
    assert {name for name, _ in parts} == {"boss", "boss + support"}
    assert sum(Decimal(cost) for _, cost in parts) == Decimal(agents["total"]["cost"]) > 0


def test_a_cost_stays_with_the_cost_centre_of_its_time_and_an_upgrade_guesses_none(workspace, api):
    moving, staying = workspace.member("dev"), workspace.member("dev")
    for member, center in ((moving, "Sales"), (moving, "R&D"), (staying, "Ops")):
        api.patch(f"/members/{member.email}", {"cost_center": center})
        refund(member)
    refund(api)
    seal_all(workspace)

    def runs():
        return {
            row["label"]: row["runs"] for row in api.get("/observe/figures?group_by=cost_center")["results"]
        }

    assert runs() == {"Sales": 1, "R&D": 1, "Ops": 1, "(unallocated)": 1}
    with workspace.scope():
        Tally.objects.update(cost_center="")
        import_module("apps.observe.migrations.0009_rollups_by_cost_center").stamp_rollups(apps, None)
    assert runs() == {"(unknown)": 2, "Ops": 1, "(unallocated)": 1}


def test_a_wrong_range_or_zone_is_refused(api):
    wrong = {
        "timezone=Mars/Olympus": "timezone",
        "first_day=2026-01-02": "last_day",
        "first_day=2026-01-02&last_day=2026-01-01": "last_day",
        "first_day=0001-01-01&last_day=0001-01-02": "first_day",
        "first_day=2000-01-01&last_day=2020-01-01": "first_day",
        "period=today&first_day=2026-01-01&last_day=2026-01-01": "period",
    }

    assert {
        query: api.refused("GET", f"/observe/figures?{query}")["details"]["field"] for query in wrong
    } == wrong
    page = api.pages.get("/console/?first_day=2026-01-02&last_day=2026-01-01")
    assert "a last day not before it" in text_of(page, "[role=alert]")


def test_a_past_range_links_only_to_its_own_runs(api):
    refund(api)
    page = LexborHTMLParser(api.pages.get("/console/?first_day=2020-01-01&last_day=2020-01-31").text)

    queries = [tile.attributes["href"].partition("?")[2] for tile in page.css(".tiles a")]

    assert [api.all(f"/runs?{query}") for query in queries] == [[]] * 4


@pytest.mark.parametrize(
    ("highest", "whole", "ticks"),
    [
        (1, True, "0 1"),
        (730, True, "0 200 400 600 800"),
        (Decimal("0.003"), False, "0 .001 .002 .003"),
        (1.0, False, "0 .5 1"),
    ],
)
def test_an_axis_has_round_values_that_reach_the_highest_bar(highest, whole, ticks):
    assert value_ticks(highest, whole_numbers=whole) == [Decimal(one) for one in ticks.split()]
