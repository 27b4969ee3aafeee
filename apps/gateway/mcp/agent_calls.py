"""Runs an agent or a workflow as an MCP tool.

Until the caller has collected the outcome, an identical call waits for the same run.
"""

from typing import Any

from django.utils import timezone

from apps import ports
from apps.agents.models import KIND
from apps.agents.pins import DELEGATION
from apps.core.bounded import work
from apps.core.db.locks import lock_names
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database, in_turn
from apps.gateway import errors, waits
from apps.gateway.exchanges import Exchange
from apps.ledger.access import rights
from apps.ledger.access.runs import find_run, visible_runs
from apps.ledger.actions import hang_ups, reruns, start
from apps.ledger.actions.wait import wait_until_ended_or_blocked
from apps.ledger.conversations import note_collected
from apps.ledger.labels import Labels
from apps.ledger.models import Level, OpenCall, Run, Subject
from apps.ledger.outcomes import Outcome
from apps.ledger.storage.content import Contents
from apps.ledger.subjects import versions
from apps.tenancy.actors import Actor
from apps.tenancy.identity import require_still
from apps.tools.schemas.validation import check_arguments, checked_object

#: Clients commonly give up on a call after a minute.
WAIT_SECONDS = 50

_CODES = {
    waits.APPROVAL: (Code.APPROVAL_REQUIRED, "approval_id"),
    waits.INPUT: (Code.INPUT_REQUIRED, "question_id"),
    waits.IN_DOUBT: (Code.TOOL_CALL_IN_DOUBT, "tool_call_id"),
}


async def make(
    exchange: Exchange, actor: Actor, subject: Subject, arguments: Any, labels: Labels
) -> ports.DirectResult:
    run = await in_turn(_start_or_find, actor, subject, arguments, labels)
    await exchange.until_gone(wait_until_ended_or_blocked(run.id, WAIT_SECONDS))
    outcome = await in_database(_collect, actor, run.id, client_connected=not exchange.is_gone.is_set())
    if labels.thread:
        await in_database(note_collected, run.id, labels.thread)
    return ports.DirectResult(run, outcome)


@work.atomic
def _start_or_find(actor: Actor, subject: Subject, arguments: Any, labels: Labels) -> Run:
    subject = Subject.objects.get(id=subject.id)
    rights.require(actor, subject, Level.RUN)
    if not actor.key_allows(subject.ref):
        raise SoitError(Code.NOT_IN_ALLOWLIST, f"{subject.ref} is not among this API key's allowed tools.")
    given = _input_in(subject, arguments)
    if labels.idempotency_key:
        return start.start_run(actor, subject, given, labels)
    lock_names([f"{actor.workspace.id} {actor.user_id} {subject.ref}"])
    open_calls = OpenCall.objects.filter(principal_id=actor.user_id, run__subject=subject, expires_at=None)
    for run in Run.objects.filter(id__in=open_calls.values("run_id")).order_by("id"):
        # An uncollected result expires, unless the run made writes, which a new run would repeat.
        is_old = run.ended_at and run.ended_at < timezone.now() - hang_ups.KEPT_FOR
        if is_old and not reruns.has_sent_writes(run):
            hang_ups.close(run)
        elif _had_input(run, given):
            if not visible_runs(actor).filter(id=run.id).exists():
                message = (
                    "You made this very call with another key, and it is still open. Repeat it with that key."
                )
                raise SoitError(Code.CONFLICT, message)
            return run
    run = start.start_run(actor, subject, given, labels)
    OpenCall.objects.create(run=run, principal_id=actor.user_id, target=subject.ref)
    return run


def _had_input(run: Run, given: Any) -> bool:
    if run.erased_at:
        return bool(run.sealed_salt) and start.was_started_with(run, given)
    return bool(Contents([run], [run.input_digest]).value(run.id, run.input_digest) == given)


def _input_in(subject: Subject, arguments: Any) -> Any:
    """Validates the arguments and returns the input as a run stores it, so that a repeat is recognised."""
    if subject.kind != KIND:
        return checked_object(
            versions.find_version(subject, None).spec["input_schema"], arguments, "arguments"
        )
    check_arguments(DELEGATION, arguments)
    return arguments["input"]


def _collect(actor: Actor, run_id: str, *, client_connected: bool) -> Outcome:
    actor = require_still(actor)
    run = find_run(actor, run_id)
    again = f"Then repeat this call as it is: it will not start the {run.mode} again."
    for wait in waits.waits_of(actor, run):
        code, name = _CODES.get(wait.reason, (Code.CONFLICT, "waits_for"))
        raise SoitError(code, f"{wait.message} {again}", {"run_id": run.id, name: wait.id})
    if not run.has_ended:
        message = (
            f"The {run.mode} is still at work: see {errors.page_of('runs', run.id)} Wait a little. {again}"
        )
        raise SoitError(Code.CONFLICT, message, {"run_id": run.id})
    if run.erased_at and client_connected:
        hang_ups.close(run)
    output = Contents([run], [run.output_digest]).value(run.id, run.output_digest)
    if client_connected:
        hang_ups.close(run)
    return Outcome(error=SoitError.from_json(output)) if run.error else Outcome(output)
