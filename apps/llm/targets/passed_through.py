"""The target that passes a client's request through to a provider that speaks its protocol."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, cast

import httpx
import msgspec

from apps.core.loop import offload_unless
from apps.egress.replies import parsed
from apps.ledger.charges import Charge
from apps.llm import events, failures, logprobs, provider_state, provider_tools
from apps.llm.adjustments import Adjustment
from apps.llm.protocols import CHAT, MARK, RESPONSES
from apps.llm.protocols.base import Assembler, Event, PassThroughContext
from apps.llm.protocols.chat_translated import untranslatable_in
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of
from apps.llm.targets.relayed import BINDING_FIELDS, Relayed
from apps.llm.upstream.base import Api
from apps.ports import Attempt, Reply


class PassedThrough(Relayed):
    @property
    def _api(self) -> type[Api]:
        return self.protocol.api

    @property
    def _owner(self) -> str:
        return provider_state.owner_of(self.model, f"{self._api.route}, passed through")

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        body, context = await self._body(attempt, arguments, self._limit)
        assembler = self.protocol.assembler()
        attempt.activity.meter = lambda: self._metered(attempt, assembler)
        # A client that sets `block_binding` wants the error about stale thinking, not a silent retry.
        wants_errors = "block_binding" in object_of(arguments.get("thinking"))
        helps = {
            Adjustment.USE_RESPONSES: self.protocol is CHAT and not untranslatable_in(arguments),
            Adjustment.NO_CLIENT_STATE: context.sends_state and not wants_errors,
        }
        possible = [adjustment for adjustment in helps if helps[adjustment]]
        async with self._ask(attempt, body, self._api.route, possible, self._headers) as response:
            if events.is_stream(response):
                result = await self._streamed(attempt, response, assembler)
            else:
                result = await self._whole(response)
        return self._reply_of(attempt, result)

    @property
    def _headers(self) -> dict[str, str]:
        return dict(self.arguments[MARK].get("headers", {}))

    async def _body(
        self, attempt: Attempt, arguments: Object, limit: int | None
    ) -> tuple[Object, PassThroughContext]:
        streams = attempt.stream_writer is not None
        context = PassThroughContext(
            self.provider,
            self._owner,
            is_one_of_several=self.is_one_of_several,
            drops_state=Adjustment.NO_CLIENT_STATE in self.adjustments,
            limit=limit,
            streams=streams,
        )

        def make() -> Object:
            # A copy of the lists and objects, which the protocol may change.
            request, left_out = self._offered(msgspec.to_builtins(arguments))
            context.ignored.update(left_out)
            # `check` has refused any value that restricts the call, so these fields are safe to drop.
            context.leave_out(
                request, *(name for name in BINDING_FIELDS if name not in self.provider.optional_fields)
            )
            if self.model.deployments and self.protocol is RESPONSES:
                # It asks for a compaction that the pool's other deployments could not read.
                context.leave_out(request, "context_management")
            return self.protocol.native_body(request, context)

        body = await offload_unless(self.prompt.parts.is_quick, make)
        if attempt.is_screened and (arguments.get("logprobs") or arguments.get("top_logprobs")):
            context.ignored.add("logprobs")
        attempt.report_ignored(context.ignored)
        return body, context

    def _reply_of(self, attempt: Attempt, result: Object) -> Reply:
        if attempt.is_screened or logprobs.spell_a_secret(result, attempt.scrubber):
            result = logprobs.without_logprobs(result)
        usage = self.protocol.usage(result)
        said = "" if usage else json.dumps([result.get(name) for name in ("choices", "content", "output")])
        return Reply(result, self._with_uses(self._charge(usage, len(said)), result))

    def _metered(self, attempt: Attempt, assembler: Assembler) -> Charge:
        result = assembler.result()
        return self._with_uses(
            self._charge_so_far(attempt, self.protocol.usage(result), assembler.size), result
        )

    def _with_uses(self, charge: Charge, result: Object) -> Charge:
        if not self._listed or object_of(charge.price).get("source") == "provider":
            return charge
        return provider_tools.with_uses(charge, self._listed, self.protocol.uses(self.arguments, result))

    async def _whole(self, response: httpx.Response) -> Object:
        if events.is_error(object_of(body := await parsed(response))):
            raise failures.reported(self.model, body, has_begun=False)
        if not self.protocol.is_whole(object_of(body)):
            raise failures.garbled(self.model, body, has_begun=False)
        answer = cast("Object", body)
        self._labeller()(answer)
        return answer

    async def _streamed(self, attempt: Attempt, response: httpx.Response, assembler: Assembler) -> Object:
        said_done, label = False, self._labeller()

        async def checked() -> AsyncGenerator[Event]:
            nonlocal said_done
            async with aclosing(events.events_in(response)) as chunks:
                async for chunk in chunks:
                    if not (said_done := chunk is events.DONE):
                        if not isinstance(chunk, dict):
                            raise failures.garbled(self.model, chunk, has_begun=bool(assembler.size))
                        if events.is_error(chunk):
                            raise failures.reported(self.model, chunk, has_begun=bool(assembler.size))
                        label(chunk)
                        yield chunk
                    if said_done or self.protocol.is_last(chunk):
                        await events.wait_for_close(chunks)
                        return

        result = await self._relay(attempt, checked(), assembler)
        if not (assembler.is_complete or (said_done and result.get("choices"))):
            raise failures.unfinished(self.model)
        return result

    def _labeller(self) -> Callable[[Object], None]:
        return self.protocol.labeller(self._owner) if self.is_one_of_several else lambda value: None
