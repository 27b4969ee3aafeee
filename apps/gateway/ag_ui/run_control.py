"""Finds or starts the run that an input is about, and gives it the answers that the input brings."""

import json
from dataclasses import replace
from typing import Any

from apps.agents import attachments
from apps.agents.models import Agent
from apps.agents.pins import CLIENT, LATE_RESULT
from apps.approvals import services as approvals
from apps.core.data.canonical import digest
from apps.core.errors import Code, Invalid, SoitError
from apps.gateway import waits
from apps.gateway.ag_ui.inputs import Input
from apps.ledger.access import rights
from apps.ledger.access.runs import visible_runs
from apps.ledger.actions import control, reruns, start
from apps.ledger.labels import Labels
from apps.ledger.models import Level, Origin, Run
from apps.ledger.statuses import Status
from apps.tenancy.actors import Actor
from apps.tools import questions

MAX_UNANSWERED = 100
DECISION = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "note": {"type": "string"}},
    "required": ["approved"],
}


def run_for(actor: Actor, agent: Agent, given: Input, labels: Labels) -> tuple[Run, int]:
    """Finds or starts the input's run. Also returns how many of its events belong to earlier inputs."""
    rights.require(actor, agent, Level.RUN)
    own = visible_runs(actor).filter(
        subject=agent, principal_id=actor.user_id, thread__name=given.thread_id, thread__subject=agent
    )
    latest = own.order_by("id").last()
    # A message starts one run, however often a client that lost its connection sends it.
    keys = [f"ag-ui {digest([agent.id, given.thread_id, mark])}" for mark in given.said]
    started = {run.idempotency_key: run for run in own.filter(idempotency_key__in=keys[-MAX_UNANSWERED:])}
    run, earlier = started.get(keys[-1]) if keys else latest, given.earlier if latest is None else []
    if latest is not None and not latest.has_ended:
        found = waits.waits_of(actor, latest)
        earlier = _results_as_messages(found, given)
        _answer(actor, latest, given, found, has_new_message=run is None)
    if run is not None:
        return _resume_or_retry(actor, run, given, latest)
    new = max((place + 1 for place, key in enumerate(keys) if key in started), default=0)
    said = list(given.said.values())[new:]
    media = [*(given.earlier_media if latest is None else []), *(one for each in said for one in each.media)]
    attachments.require_within_limits([0] * len(media))
    files = [one.as_file() for one in media]
    attachments.require_within_limits([len(file.data) for file in files])
    text = "\n\n".join(one.text for one in said if one.text)
    if not said or not (text := attachments.words_for(text, files)).strip():
        raise Invalid({"messages": "End with a message from the user."})
    brought = {CLIENT: {"tools": given.tools, "context": given.context, "earlier": earlier}}
    labels = replace(labels, idempotency_key=keys[-1])
    options: dict[str, Any] = {"thread": given.thread_id, "brought": brought, "attachments": files}
    return start.start_run(actor, agent, text, labels, **options), 0


def _results_as_messages(found: list[waits.Wait], given: Input) -> list[dict[str, str]]:
    """Turns the input's tool results into messages.

    A new message cancels the run that waited for the results, but the model must learn that the tools ran.
    """
    steps = [wait.step for wait in found if wait.step is not None and wait.step.id in given.results]
    said = (
        f"{step.target}{LATE_RESULT}{json.dumps(given.results[step.id], ensure_ascii=False)}"
        for step in steps
    )
    return [{"role": "user", "content": text} for text in said]


def _resume_or_retry(actor: Actor, run: Run, given: Input, latest: Run | None) -> tuple[Run, int]:
    """Follows a run to its latest retry. Resending a message after a failure retries, repeating no write."""
    while (retry := run.successors.filter(origin=Origin.RETRY, thread_id=run.thread_id).first()) is not None:
        run = retry
    is_plain_repeat = run == latest and given.said and not given.resume
    if is_plain_repeat and run.status == Status.FAILED and reruns.obstacle_to_retry(run) is None:
        return reruns.retry(actor, run, Labels()), 0
    return run, run.event_count


def _answer(actor: Actor, run: Run, given: Input, found: list[waits.Wait], *, has_new_message: bool) -> None:
    is_abandoned = any(not given.resume.get(wait.id, (True, None))[0] for wait in found)
    if is_abandoned or (has_new_message and found and all(wait.reason == waits.CLIENT for wait in found)):
        control.cancel(actor, run)
        return
    for wait in [] if has_new_message else found:
        payload = given.resume.get(wait.id, (True, None))[1]
        if wait.reason == waits.CLIENT and wait.step is not None and wait.step.id in given.results:
            questions.answer(actor, wait.row, given.results[wait.step.id])
        elif wait.reason == waits.INPUT and payload is not None:
            questions.answer(actor, wait.row, payload)
        elif wait.reason == waits.APPROVAL and payload not in (None, {}):
            _decide(actor, wait, {"approved": payload} if isinstance(payload, bool) else payload)


def _decide(actor: Actor, wait: waits.Wait, payload: Any) -> None:
    """Records the caller's own vote on an approval. The approval rule still says who may approve."""
    if not (isinstance(payload, dict) and isinstance(payload.get("approved"), bool)):
        raise Invalid({"resume": "Give an approval's payload as {approved: true} or {approved: false}."})
    try:
        approvals.decide(actor, wait.row, {"note": payload.get("note") or ""}, approves=payload["approved"])
    except SoitError as error:
        if error.code is not Code.CONFLICT:
            raise
