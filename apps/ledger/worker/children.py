"""Child runs. Starting one is a single commit, and the parent occupies no worker while it waits."""

from collections.abc import Callable, Sequence
from typing import Any

from apps.core.data.text import clip
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http.request_context import span_id
from apps.core.loop import in_database, in_turn
from apps.ledger.access import rights
from apps.ledger.commit.commits import Commit
from apps.ledger.decisions import Gate
from apps.ledger.journal import executors, recordings
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.journal.journal import Journal, Suspended
from apps.ledger.journal.replay_source import diverged
from apps.ledger.journal.writes import open_doubts, writes_of
from apps.ledger.models import Origin, Run, Step, StepType, Subject, ToolCall
from apps.ledger.outcomes import AttemptResult, Outcome
from apps.ledger.statuses import CUT_SHORT, HALTS, Status
from apps.ledger.storage.content import Contents, fingerprint
from apps.ledger.storage.files import StorageDown
from apps.ledger.storage.run_files import ATTACHMENTS, Reference
from apps.ledger.subjects import versions
from apps.ledger.worker import run_queue
from apps.tenancy.identity import require_actor_behind
from apps.tenancy.models import Workspace

MAX_DEPTH = 5
#: Depth alone would still let each level multiply the runs of the one above.
MAX_DESCENDANTS = 500
#: Higher, because a person designed a workflow's children, whereas a model chooses an agent's.
MAX_DESCENDANTS_OF_WORKFLOW = 20_000

_INHERITED = (
    "workspace_id",
    "tenant_id",
    "principal_id",
    "principal",
    "api_key_id",
    "key_line",
    "sandbox",
    "is_withheld",
    "deadline_at",
    "end_user",
    "metadata",
    "cost_center",
    "groups",
    "tags",
    "trace_id",
    "request_id",
    "door",
)


async def call_child(
    journal: Journal,
    key: str,
    ref: str,
    arguments: Any,
    input_of: Callable[[Any], Any] | None = None,
    *,
    attached: Sequence[Reference] = (),
) -> Outcome:
    """Runs the published version of the subject that `ref` names, such as `agent:triage`.

    `input_of` makes the child's input from the arguments, or raises `Invalid`. By default the arguments are
    the input. `attached` are the parent's files that the child is given too.
    """
    request_hash = fingerprint(journal.run, [ref, arguments])
    step = journal.recorded(key, request_hash)
    if key in journal.outcomes:
        outcome = journal.outcomes[key]
    elif step is not None:
        outcome = await in_database(_collect_when_known, journal, step)
    else:
        step = Step(run=journal.run, key=key, type=StepType.CHILD, target=ref, request_hash=request_hash)
        outcome = await in_turn(_start, journal, step, arguments, input_of, attached)
    # The child may have done its work, so its parent must not carry on as if it had not.
    if outcome.error is not None and outcome.error.code is Code.SNAPSHOT_MISSING:
        raise outcome.error
    return journal.replay_source.confirm(key, outcome) if journal.run.origin == Origin.RECORDED else outcome


def collect_all(journal: Journal, status: Status, prefix: str = "") -> Suspended | None:
    """Records the outcomes of ended children, for a run (or its steps under `prefix`) ending as `status`.

    Returns the wait for a child that has not ended, if there is one.
    """
    waits = []
    for step in journal.open_steps(prefix):
        if step.child_id:
            try:
                _collect(journal, step, is_cut_short=status in CUT_SHORT)
            except Suspended as wait:
                waits.append(wait)
    return waits[0] if waits else None


def _start(
    journal: Journal,
    step: Step,
    arguments: Any,
    input_of: Callable[[Any], Any] | None,
    attached: Sequence[Reference],
) -> Outcome:
    parent, record, recorder = journal.run, journal.replay_source, CallRecorder(journal, step, arguments)
    if recorded := record.inherited(step.key, step.target, arguments):
        return recorder.replay_from(recorded)
    is_recorded = parent.origin == Origin.RECORDED
    if is_recorded and (difference := record.difference(step.key, step.target, arguments)):
        raise diverged(step.key, difference)
    try:
        child = _draft_child(parent, step.target)
    except SoitError as error:
        return _refuse(recorder, Gate.ALLOWLIST, error)
    try:
        rights.permit(require_actor_behind(parent.principal_id, parent.api_key_id), child)
    except SoitError as error:
        return _refuse(recorder, Gate.IDENTITY, error)
    source = Run.objects.filter(id=record.child_ids.get(step.key), subject=child.subject).first()
    if record.is_retry and step.key in record.child_ids and source is None:
        message = f"{step.target} has been replaced since, so its run cannot go on from where it stopped."
        raise SoitError(Code.JOURNAL_MISMATCH, f"{message} Start a new run.")
    if is_recorded and source is None:
        raise diverged(step.key, "The record has no run of it.")
    if source is not None:
        _descend_from(child, source, parent.origin)
    try:
        child_input = run_queue.checked_input(child, input_of(arguments) if input_of else arguments)
    except Invalid as error:
        return _refuse(recorder, Gate.SCHEMA, error)
    brought = recordings.brought_by(journal) | ({ATTACHMENTS: list(attached)} if attached else {})
    creation = run_queue.queue(child, child_input, brought=brought)
    child.request_hash = fingerprint(child, child_input)
    step.child = child
    commit = Commit(parent, HALTS)
    commit.add(step)
    commit.keep(arguments, "input", step)
    commit.move(step, Status.RUNNING, child_run_id=child.id)
    commit.include(creation)
    commit.apply()
    journal.steps[step.key] = step
    raise _waiting_for(child)


def _refuse(recorder: CallRecorder, gate: Gate, error: SoitError) -> Outcome:
    return recorder.refuse(gate, error, Workspace.objects.get(id=recorder.run.workspace_id).policy_revision)


def _descend_from(child: Run, source: Run, origin: str) -> None:
    child.source, child.origin, child.attempt_no = source, origin, source.attempt_no + 1
    if origin in (Origin.RETRY, Origin.RECORDED):
        child.version = executors.version_to_repeat(child, source)


def _draft_child(parent: Run, ref: str) -> Run:
    kind, _, name = ref.partition(":")
    if parent.version is None or ref not in parent.version.allowlist:
        raise SoitError(
            Code.NOT_IN_ALLOWLIST, f"{ref} is not on the allowlist of {parent.name}. Add it and publish."
        )
    if parent.depth >= MAX_DEPTH:
        raise SoitError(Code.FORBIDDEN, f"Runs may be nested {MAX_DEPTH} deep. Check {ref} for a cycle.")
    root_id = parent.root_id or parent.id
    most = MAX_DESCENDANTS_OF_WORKFLOW if "workflow" in _modes_above(parent) else MAX_DESCENDANTS
    if Run.objects.filter(root_id=root_id).count() >= most:
        raise SoitError(Code.FORBIDDEN, f"One run may lead to {most} others. Check {ref} for a cycle.")
    if (subject := Subject.present().filter(kind=kind, name=name).first()) is None:
        raise SoitError(Code.NOT_FOUND, f"{ref} no longer exists. Publish {parent.name} without it.")
    child = Run(
        mode=kind,
        name=name,
        subject=subject,
        version=versions.find_version(subject, None),
        parent=parent,
        root_id=root_id,
        root_thread_id=parent.spending_thread_id,
        conversation_budget=parent.conversation_budget,
        depth=parent.depth + 1,
        lineage=f"{parent.lineage} {subject.id}",
        began_untrusted=parent.untrusted,
        parent_span_id=span_id.get(),
        **{field: getattr(parent, field) for field in _INHERITED},
    )
    return run_queue.with_salt(child)


def _modes_above(parent: Run) -> list[str]:
    """Returns the modes of `parent` and of the root run of its tree."""
    return [parent.mode, *([parent.root.mode] if parent.root else [])]


def _collect_when_known(journal: Journal, step: Step) -> Outcome:
    """Records the child's outcome, or suspends the parent until that is known.

    A child may end with a write in doubt. The parent could repeat that write, so it waits for the resolution
    too.
    """
    child = Run.objects.get(id=step.child_id or "")
    if child.error and (call := open_doubts(child).first()) is not None:
        raise Suspended(Status.PAUSED, {"kind": "tool_call", "id": call.id, "reason": "in_doubt"})
    if not child.has_ended:
        raise _waiting_for(child)
    return _collect(journal, step)


def _collect(journal: Journal, step: Step, *, is_cut_short: bool = False) -> Outcome:
    child = Run.objects.get(id=step.child_id or "")
    if not child.has_ended:
        raise (
            Suspended(Status.RUNNING, {"kind": "run", "id": child.id})
            if is_cut_short
            else _waiting_for(child)
        )
    outcome = _outcome_of(child, step)
    commit = Commit(journal.run)
    commit.keep(outcome.stored, "output", step)
    if child.untrusted:
        commit.set_decisions(step, {"untrusted": True})
        commit.taint(step)
    commit.move(step, Status(child.status) if is_cut_short else outcome.status, outcome.error)
    commit.apply()
    journal.outcomes[step.key] = outcome
    return outcome


def _outcome_of(child: Run, step: Step) -> Outcome:
    if child.diverged_at:
        return Outcome(error=diverged(step.key, f"In its run {child.id}: {child.error_message}"))
    if child.status == Status.SUCCEEDED:
        try:
            return Outcome(Contents([child], [child.output_digest]).value(child.id, child.output_digest))
        except StorageDown:
            raise
        except SoitError as error:
            return Outcome(error=error)
    # A recorded replay must show its executor the very error that the source saw.
    shown = child
    while shown.origin == Origin.RECORDED and shown.source is not None:
        shown = shown.source
    made = [
        {"tool": call.tool, "arguments": clip(call.step.input_summary, 500)}
        for call in writes_of(shown)
        if call.status == ToolCall.State.SUCCEEDED or AttemptResult.UNUSABLE in call.step.attempt_results
    ]
    details = {"run_id": shown.id, **({"writes_already_made": made} if made else {})}
    return Outcome(error=SoitError(Code(child.error_code), child.error_message, details))


def _waiting_for(child: Run) -> Suspended:
    """Returns the parent's wait for a child.

    If the child needs a person, the parent takes its status, so that the parent's caller finds out.
    """
    if child.needs_a_person:
        reason = child.wait_reason
        return Suspended(Status(child.status), {"kind": "run", "id": child.id, "reason": reason})
    return Suspended(Status.RUNNING, {"kind": "run", "id": child.id})
