"""From token counts to a charge. Pure."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any

from apps.core import money
from apps.ledger.charges import Charge

BYTES_PER_TOKEN = 4
_MILLION = 1_000_000
# No model takes this many, and a count past it could overflow the ledger's amounts.
_MOST_TOKENS = 10**9


@dataclass(frozen=True)
class Usage:
    """The first four do not overlap. `reasoning_tokens` are part of `output_tokens`."""

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0


def read_usage(usage: Any) -> Usage | None:
    """Reads OpenAI's `usage`, whose prompt count includes what was cached. None if it tells nothing."""
    prompt, output = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    if not prompt and not output:
        return None
    cached = _count(usage, "prompt_tokens_details", "cached_tokens") or _count(
        usage, "prompt_cache_hit_tokens"
    )
    cached = min(cached, prompt)
    written = min(_count(usage, "prompt_tokens_details", "cache_write_tokens"), prompt - cached)
    reasoning = _count(usage, "completion_tokens_details", "reasoning_tokens")
    if reasoning and _count(usage, "total_tokens") == prompt + output + reasoning:
        # Some servers count reasoning beside the completion. Their total gives them away.
        output += reasoning
    return Usage(prompt - cached - written, cached, written, output, reasoning)


def estimate_tokens(value: Any) -> int:
    size = len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return -(-size // BYTES_PER_TOKEN)


def charge_for(usage: Usage, price: Mapping[str, str] | None, *, estimated: bool = False) -> Charge:
    amount = None
    if price is not None:
        counts = {
            "input": usage.input_tokens,
            "cache_read": usage.cache_read_tokens,
            "cache_write": usage.cache_write_tokens,
            "output": usage.output_tokens,
        }
        total = sum(count * Decimal(price.get(name, price["input"])) for name, count in counts.items())
        amount = money.rounded(Decimal(total) / _MILLION)
    return Charge("model", "tokens", amount, asdict(usage), None if price is None else dict(price), estimated)


def _count(value: Any, *path: str) -> int:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    is_count = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= _MOST_TOKENS
    return int(value) if is_count else 0
