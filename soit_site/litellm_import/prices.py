"""Converts LiteLLM's prices for a token into SOIT's for a million."""

from decimal import Decimal

from apps.core.data import money
from soit_site.litellm_import.parameters import Parameters
from soit_site.litellm_import.tree import Setting
from soit_site.litellm_import.values import Values

MAX_AMOUNT = 1_000_000

_PER_TOKEN = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "reasoning": "output_cost_per_reasoning_token",
}
_PER_CALL = {"rerank": "input_cost_per_query", "image": "output_cost_per_image"}


def read(values: Values, parameters: Parameters, kind: str) -> dict[str, str]:
    settings = {part: parameters.anywhere(name) for part, name in _PER_TOKEN.items()}
    if kind in _PER_CALL:
        settings["call"] = parameters.anywhere(_PER_CALL[kind])
    amounts = {
        part: amount(values, setting, scale=1 if part == "call" else 1_000_000)
        for part, setting in settings.items()
    }
    price = {part: text for part, text in amounts.items() if text is not None}
    needed = ("input", "output") if kind in ("chat", "image") else ("input",)
    if "call" in price or not (lacking := [_PER_TOKEN[part] for part in needed if part not in price]):
        return price
    for part in price:
        settings[part].refuse(f"A price also needs {' and '.join(lacking)}.")
    return {}


def amount(values: Values, setting: Setting, scale: int = 1) -> str | None:
    number = values.number(setting)
    if number is not None and number * scale > MAX_AMOUNT:
        setting.refuse("The amount is larger than SOIT allows.")
        return None
    return None if number is None else money.as_text(money.rounded(Decimal(number * scale)))
