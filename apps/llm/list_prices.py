"""Default prices, from the table inside LiteLLM. The file is read without importing the package."""

import json
import re
from decimal import Decimal
from functools import cache
from importlib.metadata import distribution
from typing import Any

from apps.core import money
from apps.llm.models import Model, Provider
from apps.llm.pricing import MILLION, Price

_FILE = "litellm/model_prices_and_context_window_backup.json"
#: Each kind's name in the table. A compatible server is priced only under the exact name of a maker's model.
_MAKERS: dict[str, str] = {
    Provider.Kind.OPENAI: "openai",
    Provider.Kind.ANTHROPIC: "anthropic",
    Provider.Kind.GEMINI: "gemini",
    Provider.Kind.AZURE: "azure",
    Provider.Kind.DEEPSEEK: "deepseek",
    Provider.Kind.QWEN: "dashscope",
}
_PARTS = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "cache_read",
    "cache_creation_input_token_cost": "cache_write",
    "output_cost_per_reasoning_token": "reasoning",
}
_ABOVE = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")


def price_of(model: Model) -> Price | None:
    """Its own price, or else the default. None is unknown."""
    if model.price is not None:
        return Price({0: model.price})
    if model.provider.kind in (Provider.Kind.OLLAMA, Provider.Kind.LOCAL):
        return Price({0: {"input": "0", "output": "0", "source": str(model.provider.kind)}})
    maker, name = _MAKERS.get(model.provider.kind), model.model.removeprefix("models/")
    for key in (f"{maker}/{name}", name):
        listed_by, kind, price = _table().get(key, (None, None, None))
        if kind == model.kind and maker in (listed_by, None):
            return price
    return None


@cache
def _table() -> dict[str, tuple[str, str, Price]]:
    package = distribution("litellm")
    entries = json.loads(package.locate_file(_FILE).read_text(), parse_float=Decimal)
    makers, source = {*_MAKERS.values(), "cohere"}, f"litellm {package.version}"
    return {
        name: (entry["litellm_provider"], entry.get("mode"), Price(tiers))
        for name, entry in entries.items()
        if entry.get("litellm_provider") in makers and (tiers := _tiers(entry, source))
    }


def _tiers(entry: dict[str, Any], source: str) -> dict[int, dict[str, str]]:
    tiers = {int(tier["range"][0]): _rates(tier) for tier in entry.get("tiered_pricing", [])} or {
        0: _rates(entry)
    }
    for match in filter(None, map(_ABOVE.fullmatch, entry)):
        tiers[int(match[1]) * 1000] = {**tiers[0], **_rates(entry, f"_above_{match[1]}k_tokens")}
    if entry.get("mode") == "rerank" and "input_cost_per_query" in entry:
        tiers[0]["call"] = money.as_text(Decimal(entry["input_cost_per_query"]))
    needed = {"input", "output"} if entry.get("mode") == "chat" else {"input"}
    # The table also writes 0 where it knows no price.
    is_known = all(needed <= rates.keys() and set(rates.values()) != {"0"} for rates in tiers.values())
    return (
        {start: {**rates, "source": source} for start, rates in tiers.items()}
        if is_known and 0 in tiers
        else {}
    )


def _rates(entry: dict[str, Any], suffix: str = "") -> dict[str, str]:
    found = {part: entry.get(name + suffix) for name, part in _PARTS.items()}
    return {
        part: money.as_text(money.rounded(Decimal(rate) * MILLION))
        for part, rate in found.items()
        if rate is not None
    }
