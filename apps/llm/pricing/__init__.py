"""From what a provider reports of a call to what the ledger charges for it. Pure."""

from apps.llm.pricing.charges import charge_for, most_for
from apps.llm.pricing.prices import MILLION, Price
from apps.llm.pricing.usage import (
    BYTES_PER_TOKEN,
    Usage,
    count,
    estimate_tokens,
    merge_usage,
    read_gemini_usage,
    read_message_usage,
    read_response_usage,
    read_usage,
)

__all__ = [
    "BYTES_PER_TOKEN",
    "MILLION",
    "Price",
    "Usage",
    "charge_for",
    "count",
    "estimate_tokens",
    "merge_usage",
    "most_for",
    "read_gemini_usage",
    "read_message_usage",
    "read_response_usage",
    "read_usage",
]
