"""A suite's reports as three bar charts, oldest report first. No I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from apps.console.templatetags.soit import duration, short_usd, shown
from apps.evals.models import Report

SLOTS = 30


@dataclass(frozen=True)
class Bar:
    report_id: str
    says: str
    left: float
    height: float
    tone: str

    @property
    def top(self) -> float:
        return 100 - self.height


@dataclass(frozen=True)
class Trend:
    title: str
    latest: str
    bars: list[Bar]
    width: float


def trends_of(reports: Sequence[Report]) -> list[Trend]:
    """Builds the charts from `reports`, given newest first. Only passed and failed reports count."""
    ended = [one for one in reports if one.status in (Report.State.PASSED, Report.State.FAILED)][
        SLOTS - 1 :: -1
    ]
    if not ended:
        return []
    return [
        _trend("Cases passed", ended, _passed, top=1),
        _trend("Cost", ended, lambda side, _: (float(side["cost"] or 0), short_usd(side["cost"]))),
        _trend("Median latency", ended, _latency),
    ]


def _passed(side: dict[str, Any], cases: int) -> tuple[float, str]:
    return side["passed"] / cases, f"{side['passed']} of {cases}"


def _latency(side: dict[str, Any], cases: int) -> tuple[float, str]:
    return side["median_latency_ms"] or 0, duration(side["median_latency_ms"]) or "none ran"


def _trend(
    title: str,
    reports: Sequence[Report],
    measure: Callable[[dict[str, Any], int], tuple[float, str]],
    top: float = 0,
) -> Trend:
    points = [measure(summary["candidate"], summary["cases"]) for one in reports if (summary := one.summary)]
    highest, slot = top or max(value for value, _ in points) or 1, 100 / max(len(points), 10)
    bars = [
        Bar(
            report.id,
            f"{shown(report.created_at)}, {report.candidate}: {said}",
            round(place * slot, 2),
            round(max(100 * value / highest, 2), 2),
            report.status if top else "",
        )
        for place, (report, (value, said)) in enumerate(zip(reports, points, strict=True))
    ]
    return Trend(title, points[-1][1], bars, round(slot * 0.8, 2))
