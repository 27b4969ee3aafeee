"""Judges the tool calls in a model's answer, and works out the answer that its client gets."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from django.conf import settings
from django.db import IntegrityError
from django.db.models import Q
from django.utils import timezone

from apps import ports
from apps.approvals import waits
from apps.core.data.text import storable
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database, offload_if_large, waits_end
from apps.gateway.errors import link_for
from apps.gateway.exchanges import Exchange
from apps.gateway.v1 import turns
from apps.gateway.v1.model_requests import ModelRequest
from apps.ledger.actions import delivered_answers, handovers, held_answers
from apps.ledger.models import Handover, Run, StepType
from apps.ledger.statuses import Status
from apps.llm import notices
from apps.llm.client_calls import CLIENT_CALLS
from apps.llm.protocols import Protocol
from apps.llm.protocols.views import ToolUse
from apps.llm.request_fields import Object
from apps.ports import client_calls
from apps.tenancy.actors import Actor
from apps.tenancy.identity import ended
from apps.tools.client import inventory, names, targets

MAX_CALLS = 256


@dataclass
class _Call:
    use: ToolUse
    request: ports.Call
    #: Not saved until the call is first judged. It may be an earlier answer's equal call, which was approved.
    run: Run
    is_permitted: bool = False
    #: Why it is not permitted, as of the last time that it was judged.
    error: SoitError | None = None

    @property
    def is_new(self) -> bool:
        return self.run._state.adding

    @property
    def awaits_approval(self) -> bool:
        return not self.is_new and self.run.status == Status.WAITING_APPROVAL

    @property
    def is_decided(self) -> bool:
        return self.is_permitted or (self.error is not None and self.error.code is not Code.APPROVAL_REQUIRED)


class Delivery:
    """One request's way from a model's answer to the answer that it is sent."""

    def __init__(self, exchange: Exchange, actor: Actor, protocol: Protocol, request: ModelRequest) -> None:
        self._exchange, self._actor, self._protocol, self._request = exchange, actor, protocol, request
        self._has_rejoined = False
        self._calls: list[_Call] = []

    async def find_held(self) -> Run | None:
        """Finds the held answer that this request is a retry for."""
        call = self._request.call
        assert call.parts is not None
        where = {"chain": call.parts.chain[-1], "thread": self._request.labels.thread}
        run = await held_answers.abandoned(self._actor, call.ref, call.arguments, **where)  # type: ignore[arg-type]
        self._has_rejoined = run is not None
        return run

    async def deliver(self, done: ports.DirectResult, uses: Sequence[ToolUse]) -> Object:
        if len(uses) > MAX_CALLS:
            message = f"The model asked for over {MAX_CALLS} tool calls at once, so none was passed on."
            raise SoitError(Code.TOO_LARGE, message, {"run_id": done.run_id})
        uses = [use if self._may_be_named(use) else use._replace(name=names.UNKNOWN) for use in uses]
        await inventory.note(use.name for use in uses)
        while True:
            self._calls = await self._calls_in(done, uses)
            try:
                return await self._judge(done)
            except IntegrityError:
                # A repeat with the same idempotency key has judged one of them first.
                own = {call.request.handover.id for call in self._calls if call.request.handover}
                stored = {one.id for one in await handovers.in_answer(done.run_id)}
                if not self._request.labels.idempotency_key or stored <= own:
                    raise
                done = replace(done, replayed=True)

    def _may_be_named(self, use: ToolUse) -> bool:
        """Names outlast an erasure, and a model may put any text where a name belongs."""
        tools = self._request.call.arguments.get("tools")
        return names.usable(use.name) == use.name or use.name in CLIENT_CALLS[self._protocol].offered_in(
            tools
        )

    async def _calls_in(self, done: ports.DirectResult, uses: Sequence[ToolUse]) -> list[_Call]:
        known = {one.position: one for one in await handovers.in_answer(done.run_id)} if done.replayed else {}
        calls = []
        for position, use in enumerate(uses):
            handover = known.get(position) or Handover(
                answer_run_id=done.run_id,
                position=position,
                call_id_digest=handovers.digest_of_call_id(use.id),
            )
            ref = names.ref_of(use.name)
            request = ports.Call(
                ports.STEP_KEY, StepType.TOOL, ref, use.arguments, targets.resolve, handover=handover
            )
            if position in known:
                run = await in_database(Run.objects.get, id=handover.tool_call.run_id)
            else:
                run = await client_calls.draft(self._actor, request, done.run)
            calls.append(_Call(use, request, run, handover.is_permitted))
        return calls

    async def _judge(self, done: ports.DirectResult) -> Object:
        """While one call waits for approval, its siblings are not handed over: the client may yet leave."""
        new = [call for call in self._calls if call.is_new]
        asking = [call for call in new if await client_calls.would_ask(call.run, call.request, self._actor)]
        if not (asking or done.replayed):
            for call in new:
                await self._try(call, self._actor)
            if all(call.is_decided for call in new):
                return await self._answer(done)
        async with self._exchange.keeping_alive(self._actor):
            return await self._hold(done, asking)

    async def _hold(self, done: ports.DirectResult, asking: Sequence[_Call]) -> Object:
        run, has_a_key = done.run, bool(self._request.labels.idempotency_key)
        until = (run.ended_at or timezone.now()) + timedelta(seconds=settings.SOIT_APPROVAL_HOLD_SECONDS)
        # A repeat finds the answer by its key, if it has one.
        marks = not (has_a_key or self._has_rejoined)
        async with held_answers.holding(run, hung_up=self._exchange.is_gone, until=until, marks=marks):
            answer = await in_database(delivered_answers.find, run) if done.replayed else None
            if answer is None:
                for call in asking:
                    await self._ask(call, run)
                await self._wait_for_approvers((until - timezone.now()).total_seconds())
                for call in (call for call in self._calls if not call.is_decided):
                    self._require_client()
                    await self._try(call, None)
                self._require_client()
                answer = await self._answer(done)
            self._require_client()
            if not await held_answers.release(run) and not has_a_key:
                raise SoitError(Code.CONFLICT, "A retry of this request has been given its answer.")
            return answer

    async def _ask(self, call: _Call, answer: Run) -> None:
        # A repeat with the same idempotency key may just have asked about this very call.
        of_this_answer = Handover.in_answers().filter(answer_run_id=answer.id).values("tool_call__run_id")
        earlier = await in_database(
            handovers.awaiting_repeat,
            self._actor,
            call.request.ref,
            call.request.arguments,
            conversation=Q(conversation=answer.conversation_id) & ~Q(id__in=of_this_answer),
            other_than=[other.run.id for other in self._calls],
        )
        if earlier is None:
            await self._try(call, self._actor)
        else:
            call.run = earlier
            if answer.untrusted:
                await in_database(handovers.distrust, earlier)

    async def _wait_for_approvers(self, seconds: float) -> None:
        pending = [call.run.awaited_id for call in self._calls if call.awaits_approval]
        if pending and seconds > 0:
            await waits.until_decided(pending, seconds, hung_up=self._exchange.is_gone)
            if waits_end.is_set():
                message = (
                    "The server is restarting while a tool call awaits approval. Send the request again."
                )
                raise SoitError(Code.SERVICE_UNAVAILABLE, message, {"retry_after": 1})

    async def _try(self, call: _Call, actor: Actor | None) -> None:
        try:
            done = await (
                client_calls.hand_over(call.run, call.request, actor)
                if call.is_new
                else ports.collect(await in_database(Run.objects.get, id=call.run.id), call.request)
            )
        except SoitError as error:
            call.error = error
            return
        call.error = done.outcome.error
        if done.replayed and call.error is None and not await self._is_handed_over(call):
            call.error = SoitError(Code.CONFLICT, "An equal call in this conversation has used its approval.")
        call.is_permitted = call.error is None

    async def _is_handed_over(self, call: _Call) -> bool:
        own = call.request.handover
        assert own is not None
        stored = await handovers.in_answer(own.answer_run_id)
        return any(one.position == own.position and one.is_permitted for one in stored)

    def _require_client(self) -> None:
        if self._exchange.has_lost_access:
            raise ended()
        if self._exchange.is_gone.is_set():
            raise SoitError(Code.CANCELED, "The client left while its answer was held.")

    async def _answer(self, done: ports.DirectResult) -> Object:
        answer: Object = done.outcome.result
        if not (removed := {at: call for at, call in enumerate(self._calls) if not call.is_permitted}):
            return answer
        parts = self._request.call.parts
        assert parts is not None

        def changed() -> tuple[Object, int]:
            texts = {position: _notice_for(call) for position, call in removed.items()}
            delivered = CLIENT_CALLS[self._protocol].without(answer, texts)
            return delivered, turns.digest_of_result(self._protocol, parts.key, delivered)

        kept: Object = await in_database(
            delivered_answers.keep, done.run, *await offload_if_large(answer, changed)
        )
        return kept


def _notice_for(call: _Call) -> str:
    error = call.error
    assert error is not None
    opening = f"{notices.MARK}{names.usable(call.use.name)} was not made."
    if error.code is Code.APPROVAL_REQUIRED:
        arguments = json.dumps(call.use.arguments, ensure_ascii=False)
        return (
            f"{opening} It needs approval, which nobody has given yet: {link_for(error)}\n"
            "Once it is approved, make the same call again, with exactly these arguments: "
            f"{storable(arguments)}"
        )
    note = error.details.get("note")
    return f"{opening} {error.message}" + (f" Their note: {note}" if note else "")
