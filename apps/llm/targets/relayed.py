"""The base of the targets that serve a client of /v1 in its own protocol, passed through or translated."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from django.utils.functional import cached_property

from apps.core.errors import Invalid
from apps.core.limits import MAX_REPLY_BYTES
from apps.egress.replies import ReplyTooLarge
from apps.ledger.charges import Charge
from apps.llm import provider_tools
from apps.llm.attachments import attachments_in
from apps.llm.logprobs import without_logprobs
from apps.llm.pricing import count
from apps.llm.protocols import MARK, Protocol
from apps.llm.protocols.base import Assembler, Event
from apps.llm.provider_tools import Offer
from apps.llm.request_fields import Object, whole_number_in
from apps.llm.response_fields import objects_of, text_of
from apps.llm.targets.chat_base import ChatModelTarget
from apps.llm.targets.forwarder import Forwarder
from apps.ports import Attempt

#: Fields that limit a call's cost or where its data may go. A call that cannot honour one is refused.
BINDING_FIELDS = ("inference_geo", "provider", "storage_routing", "thinking_budget")
#: The most opening events to buffer. A provider that only pings is working, and the client should see that.
_MAX_BUFFERED_EVENTS = 8


@dataclass(frozen=True, kw_only=True)
class Relayed(ChatModelTarget):
    protocol: Protocol
    arguments: Object = field(repr=False)
    #: The provider speaks the protocol.
    is_native: bool
    #: As a fallback or in a pool, it shares its conversations with other providers.
    is_one_of_several: bool
    #: What has been worked out from `arguments`. The copies that a budget makes of the target share it.
    _known: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def _offers_tools(self) -> bool:
        """Whether the request has any of the provider's own tools. Finding out reads every message."""
        if "offers_tools" not in self._known:
            self._known["offers_tools"] = bool(list(self.protocol.provider_tools(self.arguments)))
        return bool(self._known["offers_tools"])

    @property
    def is_untrusted(self) -> bool:
        """Whether provider-run tools are sent, since they bring third-party text into the answer."""
        return bool(self._listed)

    @cached_property
    def _listed(self) -> list[Object]:
        """The model's entries for the provider's own tools that are sent."""
        offers = self.protocol.provider_tools(self.arguments) if self.is_native and self._offers_tools else ()
        return provider_tools.listed_among(self.model, offers)

    @property
    def _asked_limit(self) -> int | None:
        return self.protocol.limit_in(self.arguments)

    @property
    def _answers_wanted(self) -> int:
        return self.protocol.answers_wanted(self.arguments)

    def _unusable_tools(self, arguments: Object) -> list[Offer]:
        """The provider's own tools that the model does not list, or that a translation cannot carry."""
        offers = self.protocol.provider_tools(arguments) if self._offers_tools else ()
        return [one for one in offers if not (self.is_native and provider_tools.find(self.model, one.kind))]

    def _offered(self, arguments: Object) -> tuple[Object, set[str]]:
        """The request without its unusable provider-run tools, and the names of those tools."""
        if not (unusable := self._unusable_tools(arguments)):
            return arguments, set()
        return provider_tools.without(unusable, arguments), {offer.label for offer in unusable}

    def check(self, arguments: Any) -> None:
        self.protocol.check(arguments)
        self.protocol.limit_in(arguments)
        self.protocol.answers_wanted(arguments)
        whole_number_in(arguments, "thinking_budget", least=0)
        self.prompt.measure()
        unusable = self._unusable_tools(arguments)
        if unusable and (demanded := provider_tools.demanded_among(unusable, arguments)):
            raise provider_tools.refusal_of(self.model, demanded)
        stored = [found.place for found in self.prompt.attachments if found.is_stored]
        stored += provider_tools.stored_resource_places(arguments)
        for place in [*filter(arguments.get, self.protocol.shared_state), *stored]:
            message = "The provider would keep this for all callers alike. Send the content itself."
            raise Invalid({place: message})
        if self.is_one_of_several and any(
            one.get("type") == "compaction" for one in objects_of(arguments.get("input"))
        ):
            raise Invalid({"input": "Only the provider that compacted this conversation can read it."})
        for name in BINDING_FIELDS:
            if arguments.get(name) not in (None, "global") and name not in self.provider.optional_fields:
                message = (
                    f"A provider of kind {self.provider.name} cannot honour this, so the call was not sent. "
                    "Leave it out, or use another model."
                )
                raise Invalid({name: message})

    def url_for(self, arguments: Any) -> str | None:
        return self.provider.url(self._api.route)

    def urls_among(self, arguments: Any) -> Iterable[tuple[str, str]]:
        """The URLs in the request that the provider would fetch, each with its path."""
        request, _ = self._offered(arguments)
        # Content safety may have changed the arguments since the prompt was measured.
        attachments = self.prompt.attachments if arguments is self.arguments else attachments_in(request)
        linked = [(found.place, url) for found in attachments for url in found.urls]
        servers = [("mcp_servers", one.get("url")) for one in objects_of(request.get("mcp_servers"))]
        servers += [
            (place, tool.get("server_url")) for place, tool in provider_tools.declared_in(request, "input")
        ]
        return [*linked, *((place, str(url)) for place, url in servers if url)]

    def _cost_at_most(
        self, output_tokens: int, unseen_tokens: int = 0, surcharges: tuple[str, ...] = ()
    ) -> Charge:
        uses, region = provider_tools.most_uses(self._listed), text_of(self.arguments.get("inference_geo"))
        # An earlier response stored at the provider includes reasoning tokens that we never saw.
        unseen = count(self.arguments[MARK], "earlier_tokens") + uses.total() * provider_tools.TOKENS_PER_USE
        # Some models think that much on top of their output limit.
        output_tokens += count(self.arguments, "thinking_budget") * self._answers_wanted
        charge = super()._cost_at_most(
            output_tokens, unseen, (region,) if region not in ("", "global") else ()
        )
        return provider_tools.with_uses(charge, self._listed, uses)

    async def _relay(self, attempt: Attempt, events: AsyncGenerator[Event], assembler: Assembler) -> Object:
        """Hands the events to the caller, if it takes a stream, and returns the whole answer."""
        forwarder = attempt.stream_writer and Forwarder(
            self.protocol, attempt.stream_writer, attempt.scrubber, is_translated=not self.is_native
        )
        # Buffer the opening events until content arrives, so that another attempt can still take over.
        # A translation needs no buffer, since it makes no event until then.
        opening: list[Event] | None = [] if self.is_native else None
        async with aclosing(events):
            async for event in events:
                attempt.show(assembler.add(event))
                if assembler.size > MAX_REPLY_BYTES:
                    raise ReplyTooLarge
                if not forwarder or self.protocol.is_last(event):
                    continue
                # Logprobs would reveal the very text that content safety may have changed.
                event = without_logprobs(event) if attempt.is_screened else event
                if opening is not None:
                    if self.protocol.is_opening(event) and len(opening) < _MAX_BUFFERED_EVENTS:
                        opening.append(event)
                        continue
                    for held in opening:
                        await forwarder.forward(held)
                    opening = None
                await forwarder.forward(event)
        if forwarder:
            await forwarder.finish()
        return assembler.result()
