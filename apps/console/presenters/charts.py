"""Bar charts, laid out in percent of their box. A template draws them as SVG."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from apps.observe.metrics.rollups import DAY

Point = dict[str, Any]


@dataclass(frozen=True)
class Bar:
    left: str
    width: str
    #: The (top, height) of the whole bar, and of its highlighted part.
    whole: tuple[str, str]
    part: tuple[str, str] | None
    says: str
    url: str


@dataclass(frozen=True)
class Chart:
    title: str
    bars: list[Bar]
    top: str
    first: str
    last: str


@dataclass(frozen=True)
class Plot:
    series: Sequence[Point]
    step_seconds: int

    def chart(
        self,
        title: str,
        height: Callable[[Point], Any],
        format_value: Callable[[Any], str],
        url: Callable[[Point], str],
        part: tuple[str, Callable[[Point], Any]] | None = None,
    ) -> Chart:
        """Builds one chart. `part` is the name and the height function of each bar's highlighted part."""
        highest, slot, bars = max(height(point) or 0 for point in self.series), 100 / len(self.series), []
        for place, point in enumerate(self.series):
            if value := height(point):
                inner = part[1](point) if part else None
                says = f"{self._label(point)}: {format_value(value)}" + (
                    f", {part[0]} {format_value(inner)}" if part and inner else ""
                )
                spans = _span(value, highest), _span(inner, highest) if inner else None
                bars.append(Bar(f"{slot * (place + 0.1):.2f}", f"{slot * 0.8:.2f}", *spans, says, url(point)))
        return Chart(
            title,
            bars,
            format_value(highest) if highest else "",
            self._label(self.series[0]),
            self._label(self.series[-1]),
        )

    def _label(self, point: Point) -> str:
        start = datetime.fromisoformat(point["since"])
        return f"{start:%b} {start.day}" if self.step_seconds >= DAY else f"{start:%H:%M} UTC"


def _span(value: Any, highest: Any) -> tuple[str, str]:
    height = max(100 * float(value) / float(highest), 2)
    return f"{100 - height:.2f}", f"{height:.2f}"
