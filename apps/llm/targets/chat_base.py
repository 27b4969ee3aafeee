"""The base of chat targets: the output limit, the worst-case cost, and adjustments after a refusal."""

import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Self

import httpx
from django.utils import timezone
from django.utils.functional import cached_property

from apps.core.loop import offload_if_large
from apps.ledger.charges import HEADROOM, Charge, tokens_in
from apps.ledger.outcomes import AttemptResult
from apps.ledger.turns import Previous
from apps.llm import failures
from apps.llm.adjustments import Adjustment
from apps.llm.pricing import BYTES_PER_TOKEN, MILLION, Usage, charge_for, max_charge_for, read_response_usage
from apps.llm.prompts import Prompt
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of
from apps.llm.targets.base import ModelTarget
from apps.llm.upstream.base import Api
from apps.llm.upstream.converse import ConverseApi, UnstreamedConverseApi
from apps.llm.upstream.exchange import ChatExchange
from apps.llm.upstream.responses import ResponsesApi
from apps.ports import Attempt, Failure

#: The least output limit that is chosen for a call, and the output that is assumed where there is no limit.
LEAST_OUTPUT_TOKENS = 4096
#: The highest output limit that is chosen for a model that the table does not list.
MOST_UNLISTED_OUTPUT_TOKENS = 128_000
#: Under a budget, a call that states no limit may use this share of what is left.
_SHARE_OF_THE_REMAINDER = Decimal("0.1")
_NO_BOUND = 10**12


@dataclass(frozen=True, kw_only=True)
class ChatModelTarget(ModelTarget):
    prompt: Prompt = field(default_factory=lambda: Prompt({}), repr=False)
    #: The earlier call whose request this one's starts with.
    previous: Previous | None = None
    adjustments: frozenset[str] = frozenset()
    #: Under a budget, the output limit for a call that states none.
    affordable_tokens: int = LEAST_OUTPUT_TOKENS

    @property
    def _asked_limit(self) -> int | None:
        """The output limit that the caller asked for, if any."""
        return None

    @property
    def _answers_wanted(self) -> int:
        return 1

    @property
    def _api(self) -> type[Api]:
        """The upstream API in which the request is sent."""
        raise NotImplementedError

    @cached_property
    def _stated_limit(self) -> int | None:
        """The explicit output limit: the caller's, or else the owner's `max_output_tokens`.

        The caller's is capped by the owner's or, if there is none, by the model's listed maximum.
        """
        asked, owners = self._asked_limit, self.model.max_output_tokens
        limit = (
            owners
            if asked is None
            else min(asked, owners or self.provider.listing.max_output_tokens or asked)
        )
        return limit and max(limit, self._api.least_output_limit)

    @cached_property
    def _limit(self) -> int | None:
        """The output limit that is sent to the provider, or None to send none."""
        if (stated := self._stated_limit) is not None:
            return stated
        own = self.provider.listing.max_output_tokens
        if self.takes_allowance:
            wanted = min(self.affordable_tokens, own or MOST_UNLISTED_OUTPUT_TOKENS)
        elif self._api.needs_output_limit:
            wanted = own or LEAST_OUTPUT_TOKENS
        else:
            return None
        least = min(wanted, LEAST_OUTPUT_TOKENS)
        if Adjustment.LEAST_LIMIT in self.adjustments:
            return least
        # The prompt's size is only an estimate.
        context = self.provider.context_tokens
        return max(least, min(wanted, context - self.prompt.usual_tokens * 5 // 4)) if context else wanted

    @property
    def _most_output(self) -> int:
        """The most output tokens that the call can use.

        Outside a budget this is a guess, used for daily limits and for an attempt that gets no answer.
        """
        limit = self._limit if self.is_bounded else self._stated_limit
        return (LEAST_OUTPUT_TOKENS if limit is None else limit) * self._answers_wanted

    @cached_property
    def takes_allowance(self) -> bool:
        if not self.is_bounded or self._stated_limit is not None or self.price is None:
            return False
        rates = self.price.rates(0).by_part
        return bool(rates.get("output") or rates.get("reasoning"))

    def within(self, dollars: Decimal | None) -> Self:
        if dollars is None:
            return replace(self, affordable_tokens=_NO_BOUND)
        fixed, with_a_million = (self._cost_at_most(output).amount or Decimal(0) for output in (0, MILLION))
        # A little is kept back, so that rounding cannot tip the call over the budget.
        spendable = min(dollars * _SHARE_OF_THE_REMAINDER, (dollars - fixed) * Decimal("0.999"))
        bought = spendable * MILLION / (with_a_million - fixed) / self._answers_wanted
        return replace(self, affordable_tokens=max(LEAST_OUTPUT_TOKENS, int(bought)))

    def worst_case(self, arguments: Any) -> Charge:
        charge = self._cost_at_most(self._most_output)
        headroom = self._most_output - LEAST_OUTPUT_TOKENS * self._answers_wanted
        if self.takes_allowance and headroom > 0:
            charge.quantities[HEADROOM] = headroom
        return charge

    def _cost_at_most(
        self, output_tokens: int, unseen_tokens: int = 0, surcharges: tuple[str, ...] = ()
    ) -> Charge:
        if not self.is_bounded:
            guess = Usage(
                self.prompt.usual_tokens + unseen_tokens // BYTES_PER_TOKEN, output_tokens=output_tokens
            )
            return charge_for(guess, self.price)
        tokens = self._most_input
        costlier: dict[str, Any] = dict.fromkeys(self.prompt.costlier_tokens, 1)
        bound = Usage(tokens + unseen_tokens, output_tokens=output_tokens, surcharges=surcharges, **costlier)
        return max_charge_for(bound, self.price)

    @cached_property
    def _most_input(self) -> int:
        context = max(self.provider.listing.context_tokens or 0, self.model.context_tokens or 0) or _NO_BOUND
        counted_parts, counted = self._counted_start
        return self.prompt.most_tokens(
            per_image=self.provider.most_image_tokens,
            context=context,
            counted_parts=counted_parts,
            counted=counted,
        )

    @property
    def _counted_start(self) -> tuple[int, int]:
        """How many of the request's first parts this very model has counted, and as how many tokens."""
        previous, model = self.previous, self.model
        if (
            previous is None
            or previous.ref != model.ref
            or not previous.input_tokens
            or not model.counts_alike
        ):
            return 0, 0
        is_unchanged = max(model.updated_at, model.provider.updated_at) < previous.created_at
        return (previous.length, previous.input_tokens) if is_unchanged else (0, 0)

    def _charge(self, usage: Usage | None, characters: int) -> Charge:
        """The charge for an answer. `characters`, its size, gives an estimate if no usage was reported."""
        guess = usage or Usage(self.prompt.usual_tokens, output_tokens=-(-characters // BYTES_PER_TOKEN))
        return charge_for(guess, self.price, estimated=usage is None, at=timezone.now())

    def _charge_so_far(self, attempt: Attempt, usage: Usage | None, characters: int) -> Charge:
        """The estimated charge if the attempt were cut off now."""
        usage = usage or Usage(self.prompt.usual_tokens)
        possible = tokens_in(time.monotonic() - attempt.activity.started_at)
        if self.is_bounded or not characters:
            unseen = min(possible, self._most_output)
        elif self.provider.listing.supports("reasoning"):
            # Its reasoning is paid for, and may never have been shown.
            unseen = min(possible, self._limit or self.provider.listing.max_output_tokens or possible)
        else:
            unseen = 0
        output = max(usage.output_tokens, -(-characters // BYTES_PER_TOKEN), unseen)
        return charge_for(replace(usage, output_tokens=output), self.price, estimated=True, at=timezone.now())

    def _is_quick_to_write(self, body: Any) -> bool:
        return self.prompt.parts.is_quick

    def _api_for(self, request: Object) -> type[Api]:
        if Adjustment.NO_STREAM in self.adjustments:
            return UnstreamedConverseApi
        return (
            ResponsesApi if Adjustment.USE_RESPONSES in self.adjustments else self.provider.api_for(request)
        )

    async def prepare(self) -> None:
        await super().prepare()
        await self._api.prepare()

    async def _exchange_for(self, request: Object, *, caches_prompt: bool = False) -> ChatExchange:
        def begin() -> ChatExchange:
            return ChatExchange(
                self._api(self.provider), request, self.adjustments, caches_prompt=caches_prompt
            )

        return await offload_if_large(request, begin)

    @asynccontextmanager
    async def _ask(
        self,
        attempt: Attempt,
        body: Object,
        route: str,
        possible: Iterable[Adjustment],
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """Posts the request. If it is refused, notes which of the `possible` adjustments may help."""
        try:
            async with self._post(attempt, body, route, headers) as response:
                yield response
        except Failure as failure:
            said = failure.error.details.get("body")
            if usage := read_response_usage(object_of(object_of(said).get("response"))):
                failure.charge = self._charge(usage, 0)
            elif said and failure.ending in (AttemptResult.REJECTED, AttemptResult.DECLINED):
                failure.adjustment = self._adjustment_for(failure, route, possible)
            raise

    def _adjustment_for(self, failure: Failure, route: str, possible: Iterable[Adjustment]) -> str:
        details, candidates = failure.error.details, []
        if self._stated_limit is None and (self._limit or 0) > LEAST_OUTPUT_TOKENS:
            candidates.append(Adjustment.LEAST_LIMIT)
        is_open = {
            Adjustment.USE_RESPONSES: self.provider.has_responses_api and route != ResponsesApi.route,
            Adjustment.NO_STREAM: route == ConverseApi.route,
            Adjustment.NO_STATE: details.get("request_at_fault"),
        }
        if failure.ending is AttemptResult.REJECTED:
            candidates += [one for one in possible if is_open.get(one, True)]
        said = failures.error_in(details["body"])["message"][:10_000]
        return next(
            (one for one in candidates if one not in self.adjustments and one.matches_error(said)), ""
        )

    def _adjustments_of(self, exchange: ChatExchange) -> list[Adjustment]:
        """The adjustments that could help a request that SOIT built, the most specific first."""
        with_state = [Adjustment.NO_STATE] if exchange.sends_state else []
        with_schema = [Adjustment.NO_SCHEMA] if exchange.offers_schema else []
        return [
            Adjustment.USE_RESPONSES,
            Adjustment.NO_STREAM,
            Adjustment.NO_SAMPLING,
            *with_schema,
            *with_state,
        ]
