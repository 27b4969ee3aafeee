"""Schedules in plain terms."""

from datetime import UTC, datetime
from itertools import islice

import pytest

from apps.schedules import recurrence, times
from tests.support.api import fields_in, text_of

SENTENCES = {
    "* * * * *": "Every minute",
    "*/15 * * * *": "Every 15 minutes",
    "@hourly": "Every hour",
    "5 */6 * * *": "Every 6 hours from midnight, at 5 past",
    "@daily": "Every day at 00:00",
    "30 08 * * mon-fri": "Every weekday at 08:30",
    "0 9 * * 7": "Every Sunday at 09:00",
    "0 9 * * 0,1,3": "Every Monday, Wednesday and Sunday at 09:00",
    "0 9 31 * *": "On day 31 of every month at 09:00",
    "0 9 L * *": "On the last day of every month at 09:00",
}


def firings(cron):
    return list(islice(times.times_after(cron, "Europe/Berlin", datetime(2026, 3, 28, tzinfo=UTC)), 60))


@pytest.mark.parametrize(("cron", "sentence"), SENTENCES.items())
def test_a_plain_schedule_reads_as_a_sentence_and_fires_as_its_cron_does(cron, sentence):
    assert recurrence.sentence(cron) == sentence
    assert firings(recurrence.from_cron(cron).cron) == firings(cron)


@pytest.mark.parametrize(
    "cron",
    [
        "*/7 * * * *",
        "0 */5 * * *",
        "0 9 1 * 1",
        "0 9 * * 1#2",
        "0 9 * * 5L",
        "0 9,17 * * *",
        "@yearly",
        "*/5 * * * 1",
        "0 9 LW * *",
    ],
)
def test_what_the_plain_fields_cannot_say_stays_cron(cron):
    assert recurrence.from_cron(cron) is None
    assert recurrence.sentence(cron) == times.described(cron)


def test_a_schedule_opens_in_the_plain_form_and_an_untouched_one_saves_as_it_was(api):
    for number, cron in enumerate([*SENTENCES, "0 9,17 * * *"]):
        name = f"s{number}"
        api.post(
            "/schedules", {"name": name, "cron": cron, "agent": "support", "input": "Hi", "enabled": False}
        )
        fields = fields_in(api.pages.get(f"/console/schedules/{name}/").text)

        assert (fields["repeats"] == ["cron"]) == (cron not in SENTENCES)
        assert api.pages.http.post(f"/console/schedules/{name}/", data=fields).status_code == 302
        assert api.get(f"/schedules/{name}")["cron"] == cron


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"repeats": "weekly", "days": []}, "Choose at least one day."),
        ({"time": ""}, "Fill this in."),
        ({"time": "25:00"}, "Enter a valid time."),
        ({"repeats": "cron", "cron": "0 0 30 2 *"}, "day"),
    ],
)
def test_a_wrong_time_is_reported_at_its_field(api, wrong, message):
    page = api.pages.get("/console/new-schedule/")
    fields = {**fields_in(page.text), "name": "digest", "text": "Hi", **wrong}

    assert message in text_of(api.pages.http.post(page.url, data=fields), ".errorlist")
    assert api.all("/schedules") == []
