"""A model's rates, in USD a million tokens: those that its owner set, or else those that the table lists."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.utils.functional import cached_property

from apps.core.data import money
from apps.llm import model_table
from apps.llm.model_table import Row

MILLION = 1_000_000

#: The table's name for the rate of each part of a call.
_COLUMNS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "reasoning": "output_cost_per_reasoning_token",
    "hour_cache_write": "cache_creation_input_token_cost_above_1hr",
    "half_day_cache_write": "cache_creation_input_token_cost_above_12hr",
    "audio_input": "input_cost_per_audio_token",
    "audio_cache_read": "cache_read_input_audio_token_cost",
    "audio_output": "output_cost_per_audio_token",
    "image_output": "output_cost_per_image_token",
}
#: An owner's price has no field for these.
_ONLY_LISTED = ("half_day_cache_write", "audio_input", "audio_cache_read", "audio_output", "image_output")
_ABOVE = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")


@dataclass(frozen=True)
class Rates:
    """The rates that apply to one call."""

    by_part: Mapping[str, Decimal]
    #: The rates as text, as a cost entry records them.
    shown: dict[str, str]
    #: Something that changes the price was reported, and we can only guess by how much.
    is_guess: bool = False
    #: The parts priced from the model table because the owner's price has no field for them.
    borrowed: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Price:
    #: The owner's rates, which take the place of the listed ones.
    own: Mapping[str, str] | None
    #: The model's row in the table. Empty if it has none.
    row: Row = field(default_factory=dict)
    #: A multiplier on list prices for the provider's base URL, such as a regional surcharge.
    uplift: Decimal = Decimal(1)
    #: Finds the list price of another model of the same provider.
    of_other: "Callable[[str], Price | None]" = lambda name: None
    _known: dict[Any, Rates] = field(default_factory=dict, repr=False)

    @property
    def is_known(self) -> bool:
        if self.own is not None:
            return True
        needed = {"input", "output"} if self.row.get("mode") in ("chat", "responses") else {"input"}
        rates = [self._listed(threshold) for threshold in self._thresholds]
        # The table also writes 0 where it knows no price.
        return all(needed <= one.keys() and any(one.values()) for one in rates)

    def rates_for(self, prompt_tokens: int) -> dict[str, str]:
        """The rates, as text, for a prompt of this size at the standard tier in peak hours."""
        return dict(self.rates(prompt_tokens).shown)

    def rates(
        self,
        prompt_tokens: int,
        *,
        tier: str = "",
        surcharges: tuple[str, ...] = (),
        at: datetime | None = None,
    ) -> Rates:
        threshold = max(start for start in self._thresholds if start < prompt_tokens or not start)
        is_off_peak = at is not None and self.own is None and _is_off_peak(self.row, at)
        if (rates := self._known.get(key := (threshold, tier, surcharges, is_off_peak))) is None:
            rates = self._work_out(*key)
            # Guesses are not cached: a provider could name a new tier in every answer and grow the cache.
            if not rates.is_guess:
                self._known[key] = rates
        return rates

    def _work_out(self, threshold: int, tier: str, surcharges: tuple[str, ...], is_off_peak: bool) -> Rates:
        standard = self._listed(threshold)
        listed = self._at_tier(standard, threshold, tier) if tier else standard
        factors = [self.row.get("provider_specific_entry", {}).get(name) for name in surcharges]
        is_guess = listed is None or None in factors
        listed = standard if listed is None else listed
        if is_off_peak:
            listed = {**listed, **_read(self.row["off_peak_pricing"])}
        for factor in filter(None, factors):
            listed = {part: rate * factor for part, rate in listed.items()}
        applied = {
            "tier": tier,
            "surcharges": " ".join(surcharges),
            "hours": "off-peak" if is_off_peak else "",
        }
        notes = {name: text for name, text in applied.items() if text}
        if self.own is None:
            rates = {part: rate * self.uplift for part, rate in listed.items()}
            return Rates(rates, {**_as_text(rates), **notes, "source": model_table.source()}, is_guess)
        rates = {part: Decimal(rate) for part, rate in self.own.items() if part != "source"}
        if notes:
            # An owner's price has no tiers, so scale it by the same ratio as the list price.
            rates = {part: rate * _ratio(listed, standard, part) for part, rate in rates.items()}
        shown = {**self.own, **(_as_text(rates) if notes else {}), **notes}
        is_free = not any(rates.values())
        borrowed = {
            part: Decimal(0) if is_free else listed[part]
            for part in _ONLY_LISTED
            if is_free or part in listed
        }
        if is_free:
            return Rates(rates | borrowed, shown)
        return Rates(rates | borrowed, shown, bool(notes), frozenset(borrowed))

    @cached_property
    def _thresholds(self) -> list[int]:
        """The sizes of prompt above which other rates apply to the whole call."""
        ranges = [int(one["range"][0]) for one in self.row.get("tiered_pricing", [])]
        return [0, *ranges, *(int(match[1]) * 1000 for match in map(_ABOVE.fullmatch, self.row) if match)]

    def _listed(self, threshold: int) -> dict[str, Decimal]:
        ranges = [one for one in self.row.get("tiered_pricing", []) if int(one["range"][0]) == threshold]
        rates = _read(ranges[0] if ranges else self.row)
        if rates.get("reasoning") == rates.get("output"):
            rates.pop("reasoning", None)
        if self.row.get("mode") == "rerank" and "input_cost_per_query" in self.row:
            rates["call"] = Decimal(self.row["input_cost_per_query"])
        return rates | _read(self.row, _above(threshold))

    def _at_tier(self, standard: dict[str, Decimal], threshold: int, tier: str) -> dict[str, Decimal] | None:
        """The rates at a service tier, or None if the tier is not listed.

        A part that the tier leaves out is scaled like the tier's input or output rate.
        """
        stated = _read(self.row, f"{_above(threshold)}_{tier}")
        if "input" not in stated:
            return None
        return {
            part: stated.get(part, rate * _ratio(stated, standard, part)) for part, rate in standard.items()
        }


def _ratio(changed: Mapping[str, Decimal], standard: Mapping[str, Decimal], part: str) -> Decimal:
    side = "output" if part == "reasoning" or part.endswith("output") else "input"
    return changed[side] / standard[side] if standard.get(side) and side in changed else Decimal(1)


def _above(threshold: int) -> str:
    return f"_above_{threshold // 1000}k_tokens" if threshold else ""


def _read(row: Row, suffix: str = "") -> dict[str, Decimal]:
    found = {part: row.get(column + suffix) for part, column in _COLUMNS.items()}
    return {part: money.rounded(Decimal(rate) * MILLION) for part, rate in found.items() if rate is not None}


def _as_text(rates: Mapping[str, Decimal]) -> dict[str, str]:
    return {part: money.as_text(money.rounded(rate)) for part, rate in rates.items()}


def _is_off_peak(row: Row, at: datetime) -> bool:
    """Whether `at`, in UTC, is off-peak. A span such as `10:00-00:00` runs through midnight."""
    if (pricing := row.get("off_peak_pricing")) is None:
        return False
    now = f"{at:%H:%M}"
    for window in pricing.get("windows", [pricing]):
        spans = window["hours_utc"]
        for start, end in (span.split("-") for span in ([spans] if isinstance(spans, str) else spans)):
            is_within = start <= now < end if start < end else now >= start or now < end
            if is_within and at.isoweekday() in window.get("weekdays", range(1, 8)):
                return True
    return False
