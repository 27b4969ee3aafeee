from typing import Any

from apps.llm.providers.base import KINDS, ProviderKind

#: The table's rule for every Claude model, under whatever prefix a reseller gives it.
_CLAUDE = "claude-family-baseline"


class OpenAICompatible(ProviderKind):
    """Any server of OpenAI's protocol. If it serves a listed model, it is held to that maker's rules."""

    name = "openai_compatible"
    label = "OpenAI-compatible server"
    position = 2

    # OpenRouter's settings for where a request may go, and a limit on thinking that several servers take.
    optional_fields = ("provider", "thinking_budget")

    def limit_fields(self) -> tuple[str, ...]:
        return self._maker().limit_fields()

    def refused_settings(self, effort: str | None) -> set[str]:
        return self._maker().refused_settings(effort)

    def takes_cache_markers(self) -> bool:
        return _CLAUDE in self.listing.families

    def complete_message(self, message: dict[str, Any]) -> None:
        self._maker().complete_message(message)

    def _maker(self) -> ProviderKind:
        makers = {kind.maker: kind for kind in KINDS.values() if kind.maker}
        return makers.get(self.listing.maker or "", ProviderKind)(self.model)
