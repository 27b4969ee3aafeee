"""What a call cost, and the most that one can cost."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal

from apps.core.data import money
from apps.ledger.charges import Charge
from apps.llm.pricing.prices import MILLION, Price, Rates
from apps.llm.pricing.usage import COUNTS, Usage

#: Maps each kind of token that may have its own rate to the count that includes it.
_WITHIN = {
    "hour_cache_write": "cache_write",
    "half_day_cache_write": "cache_write",
    "audio_input": "input",
    "audio_cache_read": "cache_read",
    "reasoning": "output",
    "audio_output": "output",
    "image_output": "output",
}
#: These parts have a known default if they have no rate. Any other part without a rate is a guess.
_HAVE_A_DEFAULT = ("input", "output", "cache_read", "cache_write", "reasoning", "hour_cache_write")
_ALWAYS_SHOWN = COUNTS[:5]


def charge_for(
    usage: Usage, price: Price | None, *, estimated: bool = False, at: datetime | None = None
) -> Charge:
    """Prices a call's usage. `at` is when the call was made, for a provider with off-peak hours."""
    counts = {name: getattr(usage, name) for name in COUNTS}
    quantities = {name: number for name, number in counts.items() if number or name in _ALWAYS_SHOWN}
    if usage.stated_cost is not None:
        amount = money.rounded(usage.stated_cost)
        return Charge("model", "tokens", amount, quantities, {"source": "provider"}, estimated)
    if price is None:
        return Charge("model", "tokens", None, quantities, None, estimated)
    amount = Decimal(0)
    shown: dict[str, str] = {}
    for one in usage.passes or [usage]:
        its_price = price.of_other(one.model) if one.model else price
        rates = (its_price or price).rates(
            one.prompt_tokens, tier=usage.tier, surcharges=usage.surcharges, at=at
        )
        cost, is_guess = _cost_of(one, rates)
        amount += cost
        estimated |= is_guess or its_price is None
        if its_price in (price, None):
            shown = {**rates.shown, **shown}
        else:
            shown |= {f"{one.model[:64]} {part}": rates.shown[part] for part in ("input", "output")}
    return Charge("model", _basis_of(shown), money.rounded(amount), quantities, shown, estimated)


def max_charge_for(bound: Usage, price: Price | None) -> Charge:
    """The most that a call can cost, with its input and its output each at the highest possible rate.

    `bound` has the most input and output tokens. A rare part, such as audio, counts if `bound` has any of it.
    """
    if price is None:
        return charge_for(bound, price)
    rates = price.rates(bound.input_tokens, surcharges=bound.surcharges)
    rare = [part for part in _WITHIN if getattr(bound, f"{part}_tokens")]
    sides = {
        "input": ["input", "cache_write", "cache_read", *(one for one in rare if _WITHIN[one] != "output")],
        "output": ["output", "reasoning", *(one for one in rare if _WITHIN[one] == "output")],
    }
    counts = {**dict.fromkeys(_ALWAYS_SHOWN, 0), **({"calls": bound.calls} if bound.calls else {})}
    amount = bound.calls * rates.by_part.get("call", Decimal(0))
    for side, parts in sides.items():
        part, tokens = max(parts, key=lambda part: _rate_of(part, rates)), getattr(bound, f"{side}_tokens")
        counts |= {f"{name}_tokens": tokens for name in (part, _WITHIN.get(part, part))}
        amount += tokens * _rate_of(part, rates) / MILLION
    return Charge("model", _basis_of(rates.shown), money.rounded(amount), counts, dict(rates.shown))


def _basis_of(rates: Mapping[str, str]) -> str:
    return "call" if "call" in rates else "tokens"


def _cost_of(usage: Usage, rates: Rates) -> tuple[Decimal, bool]:
    """The cost of `usage`, and whether that cost rests on a guess."""
    tokens = {
        part: getattr(usage, f"{part}_tokens") for part in ("input", "cache_read", "cache_write", "output")
    }
    for part, whole in _WITHIN.items():
        tokens[part] = getattr(usage, f"{part}_tokens")
        tokens[whole] -= tokens[part]
    used = {part: number for part, number in tokens.items() if number}
    amount = sum((number * _rate_of(part, rates) for part, number in used.items()), Decimal(0)) / MILLION
    is_guess = rates.is_guess or any(
        part in rates.borrowed or not (part in rates.by_part or part in _HAVE_A_DEFAULT) for part in used
    )
    return amount + usage.calls * rates.by_part.get("call", Decimal(0)), is_guess


def _rate_of(part: str, rates: Rates) -> Decimal:
    if (rate := rates.by_part.get(part)) is not None:
        return rate
    if part in ("input", "output"):
        return Decimal(0)
    if part in ("hour_cache_write", "half_day_cache_write"):
        return max(_rate_of("cache_write", rates), 2 * _rate_of("input", rates))
    return _rate_of(_WITHIN.get(part, "input"), rates)
