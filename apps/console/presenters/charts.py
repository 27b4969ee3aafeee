"""Bar charts over time, laid out in percent of their box. A template draws them as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.utils import timezone

from apps.observe.metrics.periods import DAY, MONTH, WEEK

Point = dict[str, Any]
_MOST_TIME_TICKS = 6


@dataclass(frozen=True)
class Layer:
    """One colour of a stacked bar."""

    name: str
    value: Callable[[Point], Any]
    #: Its class in the style sheet.
    colour: str


@dataclass(frozen=True)
class Bar:
    left: str
    width: str
    #: The colour, top and height of each layer.
    pieces: list[tuple[str, str, str]]
    #: Its time and value, and then a line for each layer.
    says: list[str]
    url: str


@dataclass(frozen=True)
class Chart:
    title: str
    bars: list[Bar]
    layers: Sequence[Layer]
    #: The ticks of each axis, as a position and a label.
    values: list[tuple[str, str]]
    times: list[tuple[str, str]]


@dataclass(frozen=True)
class Plot:
    series: Sequence[Point]
    step_seconds: int

    def chart(
        self,
        title: str,
        height: Callable[[Point], Any],
        *,
        written: Callable[[Any], str],
        url: Callable[[Point], str],
        layers: Sequence[Layer] = (),
        colour: str = "",
        whole_numbers: bool = False,
    ) -> Chart:
        """`layers` fill each bar from the bottom up. What they leave has `colour`."""
        ticks = value_ticks(max(height(point) or 0 for point in self.series), whole_numbers=whole_numbers)
        slot, scale, bars = 100 / len(self.series), 100 / float(ticks[-1] or 1), []
        for place, point in enumerate(self.series):
            if not (value := height(point)):
                continue
            # The smallest value still shows.
            whole = max(float(value) * scale, 1)
            pieces, top = [(colour, f"{100 - whole:.2f}", f"{whole:.2f}")], 100.0
            says = [f"{self.label(point)}: {written(value)}"]
            for layer in layers:
                if part := layer.value(point):
                    size = whole * float(part) / float(value)
                    top -= size
                    pieces.append((layer.colour, f"{top:.2f}", f"{size:.2f}"))
                    says.append(f"{layer.name}: {written(part)}")
            left, width = f"{slot * (place + 0.1):.2f}", f"{slot * 0.8:.2f}"
            bars.append(Bar(left, width, pieces, says, url(point)))
        values = [(f"{100 - float(tick) * scale:.2f}", written(tick)) for tick in ticks] if bars else []
        return Chart(title, bars, layers, values, self._time_ticks())

    def label(self, point: Point) -> str:
        """Names a step in the reader's zone."""
        start = _local(point["since"])
        if self.step_seconds < DAY:
            return f"{start:%-d %b, %H:%M %Z}"
        if self.step_seconds == DAY:
            return f"{start:%a %-d %b}"
        last = _local(point["until"]) - timedelta(seconds=1)
        return f"{start:%-d %b} to {last:%-d %b %Y}"

    def _time_ticks(self) -> list[tuple[str, str]]:
        pattern = {DAY: "%-d %b", WEEK: "%-d %b", MONTH: "%b %Y"}.get(self.step_seconds, "%H:%M")
        slot, every = 100 / len(self.series), math.ceil(len(self.series) / _MOST_TIME_TICKS)
        ticks = []
        for place in range(0, len(self.series), every):
            start = _local(self.series[place]["since"])
            # On an axis of hours, midnight has its day's name.
            label = f"{start:{pattern}}".replace("00:00", f"{start:%-d %b}")
            ticks.append((f"{slot * (place + 0.5):.2f}", label))
        return ticks


def value_ticks(highest: Any, *, whole_numbers: bool = False) -> list[Decimal]:
    """Round values from zero to `highest` or just above it, five at most."""
    if not highest:
        return [Decimal(0)]
    least = Decimal(str(highest)) / 4
    power = Decimal(10) ** least.adjusted()
    step = next(power * times for times in (1, 2, 5, 10) if power * times >= least)
    step = max(step, Decimal(1)) if whole_numbers else step
    return [step * number for number in range(math.ceil(4 * least / step) + 1)]


def _local(time: str) -> datetime:
    return timezone.localtime(datetime.fromisoformat(time))
