"""Sums of cost entries. No I/O."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from apps.core.data import money
from apps.ledger.models import CostEntry

_INPUT = ("input_tokens", "cache_read_tokens", "cache_write_tokens")
#: The quantities that add up to a call's tokens. Reasoning is part of the output.
TOKENS = (*_INPUT, "output_tokens")


def total(costs: Sequence[CostEntry]) -> str | None:
    """Returns the total cost, or None if any price is unknown, since a partial sum would mislead."""
    return None if any(cost.amount is None for cost in costs) else _priced(costs)


def usage_summary(costs: Sequence[CostEntry]) -> dict[str, int]:
    sums: Counter[str] = Counter()
    for cost in costs:
        sums.update(cost.quantities)
    kinds = Counter(cost.source_kind for cost in costs)
    return {
        **{name: sums[name] for name in (*_INPUT, "output_tokens", "reasoning_tokens")},
        "total_tokens": sum(sums[name] for name in TOKENS),
        "model_calls": kinds["model"],
        "tool_calls": len(costs) - kinds["model"],
    }


def tokens_of(costs: Sequence[CostEntry]) -> dict[str, int]:
    """The usage, with `input` for all of the prompt's tokens, whether or not a cache had them."""
    usage = usage_summary(costs)
    return {**usage, "input": sum(usage[name] for name in _INPUT)}


def charge_summary(costs: Sequence[CostEntry]) -> dict[str, Any]:
    sources = sorted({cost.source for cost in costs})
    return {
        "currency": money.CURRENCY,
        "total": total(costs),
        "priced": _priced(costs),
        "estimated": _priced([cost for cost in costs if cost.estimated]),
        "entries": len(costs),
        "unpriced_entries": sum(cost.amount is None for cost in costs),
        "by_source": {source: total([cost for cost in costs if cost.source == source]) for source in sources},
        "by_source_kind": {
            kind: total([cost for cost in costs if cost.source_kind == kind])
            for kind in sorted({cost.source_kind for cost in costs})
        },
    }


def _priced(costs: Sequence[CostEntry]) -> str:
    return money.as_text(sum((cost.amount or Decimal(0) for cost in costs), Decimal(0)))
