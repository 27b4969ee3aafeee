"""The target for a chat model that an agent, a workflow node or a direct call uses."""

from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from apps.core.loop import in_turn
from apps.llm import failures, file_parts, finishes, think_tags
from apps.llm.prompts import Prompt
from apps.llm.protocols import MARK
from apps.llm.request_fields import Object
from apps.llm.targets.base import ModelTarget
from apps.llm.targets.chat_base import ChatModelTarget
from apps.llm.targets.routes import relayed
from apps.llm.upstream import argument_names
from apps.llm.upstream.base import Api
from apps.llm.upstream.exchange import ChatExchange
from apps.ports import Attempt, Call, Reply


@dataclass(frozen=True, kw_only=True)
class ChatTarget(ChatModelTarget):
    """Takes a request in OpenAI's chat format."""

    takes = "messages"

    request: Object = field(default_factory=dict, repr=False)
    #: Another request will extend this one, so cache the prompt and keep the answer's provider state.
    is_continued: bool = False

    def for_protocol(self, call: Call) -> ModelTarget:
        if MARK in call.arguments:
            return relayed(self.provider, call) or self
        return replace(
            self,
            request=call.arguments,
            prompt=Prompt(call.arguments, call.parts, is_own=True),
            adjustments=call.adjustments,
        )

    @property
    def _api(self) -> type[Api]:
        return self._api_for(self.request)

    def check(self, arguments: Any) -> None:
        super().check(arguments)
        self.prompt.measure()
        if self.prompt.attachments:
            file_parts.require_usable(self.provider, self._api, arguments)

    def url_for(self, arguments: Any) -> str:
        return self.provider.url(self._api.route)

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        if self.prompt.attachments:
            arguments = await in_turn(file_parts.as_sent, self.provider, self._api, arguments)
        exchange = await self._exchange_for(arguments, caches_prompt=self.is_continued)
        body, completion = await exchange.body(self._limit), exchange.completion
        attempt.activity.meter = lambda: self._charge_so_far(attempt, completion.usage, completion.size)
        async with (
            self._ask(attempt, body, self._api.route, self._adjustments_of(exchange)) as response,
            aclosing(exchange.read(response)) as texts,
        ):
            async for text in texts:
                attempt.show(text)
        result, charge = self._result_of(exchange), self._charge(completion.usage, completion.size)
        if finishes.gave_up(completion.finish_reason):
            raise failures.abandoned(self.model, result, charge)
        return Reply(result, charge, has_own_keys=True)

    def _result_of(self, exchange: ChatExchange) -> Object:
        result = exchange.completion.result()
        argument_names.restore_in(result, exchange.stand_ins)
        if self.provider.may_omit_think_opening and "reasoning" not in result:
            reasoning, result["text"] = think_tags.split_unopened(result["text"])
            result |= {"reasoning": reasoning} if reasoning else {}
        if self.is_continued and ((state := exchange.state()) or "reasoning" in result):
            result["state"] = state
        if exchange.api.ignored:
            result["ignored"] = sorted(exchange.api.ignored)
        if result["finish_reason"] == "length" and self._limit:
            is_the_budgets = self.takes_allowance and self._limit == self.affordable_tokens
            set_by = "model" if self._stated_limit else "budget" if is_the_budgets else ""
            result["output_limit"] = {"tokens": self._limit, "set_by": set_by}
        return result
