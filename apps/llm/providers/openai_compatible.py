from typing import Any

from django.utils.functional import cached_property

from apps.llm.providers.base import KINDS, ProviderKind

#: The table's rule for every Claude model, under whatever prefix a reseller gives it.
_CLAUDE = "claude-family-baseline"


class OpenAICompatible(ProviderKind):
    """Any server of OpenAI's protocol. A listed model follows the rules of its maker's provider kind."""

    name = "openai_compatible"
    label = "OpenAI-compatible server"
    position = 2

    may_omit_think_opening = True
    # OpenRouter's settings for where a request may go, and a limit on thinking that several servers take.
    optional_fields = ("provider", "thinking_budget")

    def limit_fields(self) -> tuple[str, ...]:
        return self._maker.limit_fields()

    def refused_settings(self, effort: str | None) -> set[str]:
        return self._maker.refused_settings(effort)

    def takes_cache_markers(self) -> bool:
        return _CLAUDE in self.listing.families

    def complete_message(self, message: dict[str, Any]) -> None:
        self._maker.complete_message(message)

    @cached_property
    def _maker(self) -> ProviderKind:
        """The provider kind of the model's maker.

        The table lists some makers' models only under the maker's prefix, so each maker is also tried.
        """
        makers = [kind(self.model) for kind in KINDS.values() if kind.maker]
        exact = (one for one in makers if one.maker == self.listing.maker)
        prefixed = (one for one in makers if one.listing.row)
        return next(exact, None) or next(prefixed, None) or ProviderKind(self.model)
