"""What a direct call's caller is answered, from the call just made or from the ledger."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.http.asgi import cancel_when
from apps.core.loop import in_database
from apps.ledger.actions import hang_ups
from apps.ledger.actions.hang_ups import ClientRequest
from apps.ledger.actions.wait import MAX_WAIT_SECONDS, wait_until_ended_or_blocked
from apps.ledger.models import Effect, Run, Step, ToolCall
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents
from apps.ports.targets import Call


@dataclass(frozen=True)
class DirectResult:
    run: Run
    outcome: Outcome
    replayed: bool = False
    client: ClientRequest | None = None

    @property
    def run_id(self) -> str:
        return self.run.id

    def recording_a_hang_up(self) -> AbstractAsyncContextManager[None]:
        """For an entry point that may take a while to answer, in case its client leaves meanwhile."""
        if self.client is None:
            return nullcontext()
        return self.client.recording_a_hang_up(partial(_record_hang_up, self.client, self.run_id))


def result_of(run: Run, outcome: Outcome, *, replayed: bool) -> DirectResult:
    if outcome.refused and (error := outcome.error):
        raise SoitError(error.code, error.message, {**error.details, "run_id": run.id})
    return DirectResult(run, outcome, replayed)


async def recorded_result(
    run: Run, request: Call, client: ClientRequest | None, *, replayed: bool
) -> DirectResult:
    if not run.has_ended or not replayed:
        wait = asyncio.create_task(wait_until_ended_or_blocked(run.id, MAX_WAIT_SECONDS))
        await cancel_when(request.hung_up or asyncio.Event(), wait)
        await notice_hang_up(client, run.id)
        if not wait.cancelled():
            wait.result()
    return result_of(
        run, await in_database(_collect, run, client_connected=request.client_connected), replayed=replayed
    )


def _collect(run: Run, *, client_connected: bool) -> Outcome:
    run = Run.objects.get(id=run.id)
    step = Step.objects.filter(run=run).select_related("tool_call").earliest("id")
    if run.has_ended:
        if run.erased_at and client_connected:
            hang_ups.close(run)
        output = Contents([run], [run.output_digest]).value(run.id, run.output_digest)
        if client_connected:
            hang_ups.close(run)
        return (
            Outcome(error=SoitError.from_json(output), refused=bool(step.refused_at))
            if run.error
            else Outcome(output)
        )
    if run.status == Status.WAITING_APPROVAL:
        message = "This call needs approval. Once it has that, repeat the call and it will be sent."
        raise SoitError(Code.APPROVAL_REQUIRED, message, {"run_id": run.id, "approval_id": run.awaited_id})
    if run.status == Status.WAITING_INPUT:
        message = "The tool asks for input: see the run's `questions`. Give it with POST /runs/{id}/resume."
        raise SoitError(Code.INPUT_REQUIRED, message, {"run_id": run.id, "question_id": run.awaited_id})
    if step.status == Status.PAUSED and step.tool_call.status == ToolCall.State.IN_DOUBT:
        details = {"run_id": run.id, "tool_call_id": step.tool_call.id}
        raise SoitError(Code.TOOL_CALL_IN_DOUBT, step.error_message, details)
    raise SoitError(
        Code.CONFLICT, "The call has not ended yet. Repeat it later, as it is.", {"run_id": run.id}
    )


async def notice_hang_up(client: ClientRequest | None, run_id: str) -> None:
    if client is not None and client.has_unrecorded_hang_up:
        with suppress(*outages.ERRORS):
            await in_database(_record_hang_up, client, run_id)


def _record_hang_up(client: ClientRequest | None, run_id: str) -> None:
    """Keeps a write for the repeat of a client that has hung up. A read is simply sent again."""
    if client is not None and client.has_unrecorded_hang_up:
        is_write = ToolCall.objects.filter(run_id=run_id).exclude(effect=Effect.READ).exists()
        client.record(run_id if is_write else None)
