"""Turns the usage that a provider reports into the charge that the ledger records. No I/O."""

from apps.llm.pricing.charges import charge_for, max_charge_for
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
    "max_charge_for",
    "merge_usage",
    "read_gemini_usage",
    "read_message_usage",
    "read_response_usage",
    "read_usage",
]
