"""Pages use the reader's time zone, and nothing else does."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone
from rest_framework import serializers
from selectolax.lexbor import LexborHTMLParser

from apps.console.templatetags.soit import short_usd, shown
from apps.console.time_zone import COOKIE
from apps.observe.bundles.report import rendered
from tests.support.api import text_of

NEPAL = ZoneInfo("Asia/Kathmandu")


def test_a_page_shows_and_reads_times_in_the_readers_zone_and_the_api_does_not(api):
    run, pages = api.run(), api.pages
    began = datetime.fromisoformat(run["created_at"]).astimezone(NEPAL)
    earlier = f"{began - timedelta(minutes=1):%Y-%m-%dT%H:%M}"
    pages.http.cookies.set(COOKIE, NEPAL.key)

    page = pages.get(f"/console/runs/?from={earlier}").text

    assert run["id"] in page
    assert f"{began:%-d %b %Y, %H:%M}" in page
    assert pages.get(f"/api/v1/runs/{run['id']}").json()["created_at"] == run["created_at"]
    assert run["id"] not in pages.get(f"/api/v1/runs?from={earlier}").text
    for nonsense in ("", "../../etc/passwd", "localtime"):
        pages.http.cookies.set(COOKIE, nonsense)
        assert "UTC time" in text_of(pages.get("/console/"), "[data-zone]")


def test_a_pages_export_has_the_period_that_the_page_shows(api):
    run, pages = api.run(), api.pages
    api.invoke("refund", {"order": "7"})
    earlier = datetime.fromisoformat(run["created_at"]).astimezone(NEPAL) - timedelta(minutes=1)
    pages.http.cookies.set(COOKIE, NEPAL.key)

    for path, expected in (("/console/runs/", run["id"]), ("/admin/audit/auditevent/", "refund")):
        page = LexborHTMLParser(pages.get(f"{path}?from={earlier:%Y-%m-%dT%H:%M}").text)

        assert expected in pages.get(page.css_first("a[href*='/exports/']").attributes["href"]).text


def test_what_a_page_serializes_or_signs_is_in_utc():
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    with timezone.override(NEPAL):
        assert shown(noon) == "1 Jan 2026, 17:45 +0545"
        assert serializers.DateTimeField().to_representation(noon) == "2026-01-01T12:00:00Z"
        assert str(serializers.DateTimeField().run_validation("2026-01-01T17:45")) == str(noon)
        report = rendered("evidence/report.html", {"exported_at": noon.isoformat()})
    assert b"2026-01-01 12:00:00 UTC" in report


@pytest.mark.parametrize(
    ("amount", "written"),
    [
        ("0", "$0.00"),
        ("0.5", "$0.50"),
        ("0.9996", "$1.00"),
        ("0.00012345", "$0.000123"),
        ("1234.567", "$1,234.57"),
        (None, "unknown"),
    ],
)
def test_money_is_written_as_money(amount, written):
    assert short_usd(amount) == written


def test_a_month_of_costs_is_the_statements_month_in_every_zone(api):
    api.invoke("refund", {"order": "7"})
    pages, first = api.pages, timezone.now().replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    pages.http.cookies.set(COOKIE, "Pacific/Honolulu")

    statement = LexborHTMLParser(pages.get(f"/admin/observe/statement/{first:%Y-%m}/change/").text)
    regrouped = pages.get(statement.css_first("a[href*='costsum/?']").attributes["href"])

    assert f"{first - timedelta(hours=10):%Y-%m-%dT%H:%M}" in regrouped.text
    assert text_of(regrouped, "[data-total]").startswith("$0.002 in all")
