"""A call that an outside program makes by itself. It is a run of one step, held by the web process."""

from dataclasses import dataclass

from django.db import IntegrityError

from apps.core.errors import Code, SoitError
from apps.core.ids import is_id
from apps.core.leases import Lease, LeaseLost
from apps.core.loop import in_database
from apps.ledger import services
from apps.ledger.content import Contents
from apps.ledger.holding import holding
from apps.ledger.journal import Journal, Outcome, Suspended
from apps.ledger.models import Run, Step
from apps.ledger.statuses import Status
from apps.ledger.waiting import MAX_WAIT_SECONDS, wait_for_rest
from apps.ports.calls import call
from apps.ports.targets import Call
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


@dataclass(frozen=True)
class DirectResult:
    run_id: str
    outcome: Outcome
    replayed: bool = False


class _KeyTaken(Exception):
    """Another principal has already sent this idempotency key to a far side."""


async def call_directly(actor: Actor, request: Call, labels: services.Labels) -> DirectResult:
    """Returns what the far side answered, now or earlier under the same key. Raises a refusal or a doubt."""
    identity = [request.ref, request.arguments]
    # Someone who may no longer make the call may not collect its result either: the gates refuse them.
    may_replay = labels.idempotency_key and actor.can(Action.RUN) and actor.key_allows(request.ref)
    if may_replay and (earlier := await in_database(services.earlier_run, actor, labels, identity)):
        return await _recorded(earlier, replayed=True)

    # A key that looks like an id could be another call's own.
    try:
        return await _make(actor, request, labels, forwards_key=not is_id(labels.idempotency_key))
    except _KeyTaken:
        return await _make(actor, request, labels, forwards_key=False)


async def _make(actor: Actor, request: Call, labels: services.Labels, *, forwards_key: bool) -> DirectResult:
    identity = [request.ref, request.arguments]
    run = services.draft_run(
        actor, labels, identity, mode=request.type, name=request.ref, forwards_key=forwards_key
    )
    journal = Journal(run, Lease(epoch=1))
    try:
        async with holding(journal):
            return _answer(run, await call(journal, request, actor=actor), replayed=False)
    except (Suspended, LeaseLost):
        return await _recorded(run, replayed=False)
    except IntegrityError:
        if journal.has_sent or not labels.idempotency_key:
            raise
        # The same key was admitted first by another request.
        if (earlier := await in_database(services.earlier_run, actor, labels, identity)) is not None:
            return await _recorded(earlier, replayed=True)
        if forwards_key:
            raise _KeyTaken from None
        raise


async def _recorded(run: Run, *, replayed: bool) -> DirectResult:
    if not run.has_ended or not replayed:
        await wait_for_rest(run.id, MAX_WAIT_SECONDS)
    return _answer(run, await in_database(_recorded_outcome, run), replayed=replayed)


def _recorded_outcome(run: Run) -> Outcome:
    run, step = Run.objects.get(id=run.id), Step.objects.filter(run=run).earliest("id")
    if run.has_ended:
        output = Contents([run], [run.output_digest]).value(run.id, run.output_digest)
        return (
            Outcome(error=SoitError.from_json(output), refused=bool(step.refused_at))
            if run.error
            else Outcome(output)
        )
    if step.status == Status.PAUSED:
        raise SoitError(Code.TOOL_CALL_IN_DOUBT, step.error_message, {"run_id": run.id})
    raise SoitError(
        Code.CONFLICT, "The call is still in flight. Repeat it later, with the same key.", {"run_id": run.id}
    )


def _answer(run: Run, outcome: Outcome, *, replayed: bool) -> DirectResult:
    if outcome.refused and (error := outcome.error):
        raise SoitError(error.code, error.message, {**error.details, "run_id": run.id})
    return DirectResult(run.id, outcome, replayed)
