from decimal import Decimal

from apps.llm.providers.base import ProviderKind

#: The table's name for the surcharge at each of OpenAI's regional hosts.
_UPLIFTS = {
    "eu.api.openai.com": "regional_processing_uplift_multiplier_eu",
    "us.api.openai.com": "regional_processing_uplift_multiplier_us",
    "gov.api.openai.com": "fedramp_uplift_multiplier",
}
_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty")


class OpenAI(ProviderKind):
    name = "openai"
    label = "OpenAI"
    position = 1
    maker = "openai"
    default_url = "https://api.openai.com/v1"

    usually_has_responses_api = True
    has_strict_schemas = True
    takes_late_system = True
    takes_plain_reasoning = False
    optional_fields = (
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "storage_routing"),
        *("safety_identifier", "user", "service_tier", "verbosity", "moderation"),
    )

    def uplift(self) -> Decimal:
        return Decimal(self.listing.row.get(_UPLIFTS.get(self.base.hostname or "", ""), 1))

    def limit_fields(self) -> tuple[str, ...]:
        # Its reasoning models refuse the older name.
        return ("max_completion_tokens",)

    def refused_settings(self, effort: str | None) -> set[str]:
        if self.listing.reasons_at(effort):
            return {*_SAMPLING, "stop"}
        return {"stop"} if self.listing.supports("reasoning") else set()
