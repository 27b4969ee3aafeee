"""Picks the target for a request that came through /v1."""

from typing import Any

from apps.llm.adjustments import Adjustment
from apps.llm.prompts import Prompt
from apps.llm.protocols import CHAT, MARK, MESSAGES, PROTOCOLS, RESPONSES, Protocol, route_of
from apps.llm.providers import ProviderKind
from apps.llm.targets.passed_through import PassedThrough
from apps.llm.targets.relayed import Relayed
from apps.llm.targets.translated import Translated
from apps.llm.targets.utilities import Compacted, Counted, Summarised
from apps.ports import Call

#: The `protocol` values that an entry point sets for requests that ask for no answer.
COUNT_TOKENS, INPUT_TOKENS, COMPACT = "count_tokens", "input_tokens", "compact"

#: Each route's protocol, with its targets for a provider that speaks that, and for one that does not.
_ROUTES: dict[str, tuple[Protocol, type[Relayed], type[Relayed]]] = {
    **{name: (protocol, PassedThrough, Translated) for name, protocol in PROTOCOLS.items()},
    COUNT_TOKENS: (MESSAGES, Counted, Counted),
    INPUT_TOKENS: (RESPONSES, Counted, Counted),
    COMPACT: (RESPONSES, Compacted, Summarised),
}


def protocol_of_route(arguments: Any) -> Protocol | None:
    """Like `protocol_of`, but also for a request that asks for no answer."""
    route = _ROUTES.get(route_of(arguments))
    return route[0] if route else None


def relayed(provider: ProviderKind, call: Call) -> Relayed | None:
    """The target for a client's request, or None if the request is not for a chat model."""
    if (route := _ROUTES.get(call.arguments[MARK]["protocol"])) is None:
        return None
    protocol, passed_through, translated = route
    needs_responses = protocol is CHAT and Adjustment.USE_RESPONSES in call.adjustments
    is_native = protocol.is_native_to(provider, call.arguments) and not needs_responses
    is_native &= provider.counts_tokens or passed_through is not Counted
    is_one_of_several = call.is_fallback or bool(provider.model.deployments)
    # It summarises instead, since the provider of the next turn could not read its native compaction.
    is_native &= not (is_one_of_several and passed_through is Compacted)
    return (passed_through if is_native else translated)(
        provider,
        protocol=protocol,
        arguments=call.arguments,
        prompt=Prompt(call.arguments, call.parts),
        previous=call.previous,
        adjustments=call.adjustments,
        is_native=is_native,
        is_one_of_several=is_one_of_several,
    )
