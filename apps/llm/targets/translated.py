"""The target that translates a client's request for a provider or a model that needs another protocol."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import httpx

from apps.core.errors import Invalid
from apps.core.loop import offload_if_large, require_a_thread
from apps.llm import failures, finishes
from apps.llm.pricing import BYTES_PER_TOKEN, Usage
from apps.llm.protocols.base import Event, Writer
from apps.llm.protocols.pieces import Piece, Pieces, StateTokens
from apps.llm.protocols.translation import Translation
from apps.llm.request_fields import Object
from apps.llm.targets.relayed import Relayed
from apps.llm.tool_schemas import portable
from apps.llm.upstream.base import Api
from apps.llm.upstream.exchange import ChatExchange
from apps.ports import Attempt, Reply


@dataclass(frozen=True, kw_only=True)
class Translated(Relayed):
    #: The request as `check` first translated it, which decides the API.
    _checked: Object = field(default_factory=dict, repr=False)

    @property
    def _api(self) -> type[Api]:
        return self._api_for(self._checked)

    def check(self, arguments: Any) -> None:
        require_a_thread()
        super().check(arguments)
        self._known["translated"] = arguments, (translation := self._translate(arguments))
        self._checked.update(translation.request)
        for index, tool in enumerate(self._checked.get("tools", [])):
            try:
                portable(tool["function"]["parameters"])
            except (TypeError, AttributeError, LookupError, ValueError):
                raise Invalid({f"tools[{index}]": "Its schema is not valid JSON Schema."}) from None

    def _translate(self, arguments: Object) -> Translation:
        request, left_out = self._offered(arguments)
        translation = self.protocol.translate(request, self.provider)
        translation.ignored |= left_out
        return translation

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        checked, translation = self._known.pop("translated", (None, None))
        if checked is not arguments:
            translation = await offload_if_large(arguments, self._translate, arguments)
        exchange = await self._exchange_for(translation.request)
        body, completion = await exchange.body(self._limit), exchange.completion
        left_out = (self.protocol.own_names.get(name, name) for name in exchange.api.ignored)
        attempt.report_ignored({*translation.ignored, *left_out})
        attempt.activity.meter = lambda: self._charge_so_far(attempt, completion.usage, completion.size)
        writer = self.protocol.writer(self.model.model, arguments, translation)
        async with self._ask(attempt, body, self._api.route, self._adjustments_of(exchange)) as response:
            result = await self._relay(
                attempt, self._events(exchange, response, writer), self.protocol.assembler()
            )
        return Reply(result, self._charge(completion.usage, completion.size))

    async def _events(
        self, exchange: ChatExchange, response: httpx.Response, writer: Writer
    ) -> AsyncGenerator[Event]:
        completion, opening = exchange.completion, iter(writer.start())
        used_ids = (call["id"] for one in self._checked["messages"] for call in one.get("tool_calls", []))
        pieces = Pieces(completion, exchange.stand_ins, used_ids)
        states = StateTokens(exchange.state, with_text=writer.expects_reasoning)

        def written(news: Iterable[Piece]) -> Iterator[Event]:
            for piece in news:
                for one in (*states.before(piece), piece):
                    yield from writer.add(one)

        async with aclosing(exchange.read(response)) as texts:
            async for _ in texts:
                # Send the opening events once the model is working, since reasoning may show nothing for
                # minutes.
                for event in [*(opening if completion.size else ()), *written(pieces.news())]:
                    yield event
        if finishes.gave_up(completion.finish_reason):
            raise failures.abandoned(
                self.model, completion.result(), self._charge(completion.usage, completion.size)
            )
        guess = Usage(self.prompt.usual_tokens, output_tokens=-(-completion.size // BYTES_PER_TOKEN))
        reason = finishes.normalised(completion.finish_reason, has_calls=bool(completion.calls))
        for event in [
            *opening,
            *written(pieces.news(has_ended=True)),
            *written(states.at_the_end()),
            *writer.end(reason, completion.usage or guess),
        ]:
            yield event
