"""Retries and replays. Each is a new run, which acts for whoever asked for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from apps.audit import services as audit
from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.access import readings, rights
from apps.ledger.access.runs import require_to_control, require_to_rerun
from apps.ledger.actions import start, threads
from apps.ledger.actions.doubts import visible_calls
from apps.ledger.journal import executors, replay_source
from apps.ledger.journal.writes import open_doubts, writes_of, writes_with_retries
from apps.ledger.labels import Labels
from apps.ledger.models import Level, Origin, Run, StepType, SubjectVersion, Thread, ToolCall
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents
from apps.ledger.subjects import trials, versions
from apps.ledger.subjects.differences import DRAFT
from apps.ledger.worker import run_queue
from apps.tenancy.actors import Actor

REPLAY_MODES = (Origin.RECORDED, Origin.REHEARSAL, Origin.LIVE)

#: Each takes a run and its retry, which is not saved yet, and raises to refuse that retry.
retry_checks: list[Callable[[Run, Run], None]] = []

#: Called with the runs whose content a new run is given, and that run, in the transaction that creates it.
on_copy: list[Callable[[list[Run], Run], None]] = []


@dataclass(frozen=True)
class Replay:
    mode: str
    #: A step's key or id.
    from_step: str = ""
    #: None reuses the source run's input.
    input: Any = None
    #: A version's number, or `DRAFT`.
    version: int | str | None = None
    #: The name of a chat model, to call in place of the source run's.
    model: str | None = None

    @property
    def is_a_trial(self) -> bool:
        """Whether it tries something that nobody has published."""
        return self.version == DRAFT or self.model is not None


def retry(
    actor: Actor, source: Run, labels: Labels, deadline_seconds: float | None = None, run_input: Any = None
) -> Run:
    """Starts a run that continues a failed, canceled or expired one.

    Pass `run_input` only if the executor can tell which steps a new input changes.
    """
    require_to_rerun(actor, source)
    # This uses up the run's only retry, so it also needs the right to control the run.
    require_to_control(actor, source)
    request = [Origin.RETRY, source.id, deadline_seconds, *([] if run_input is None else [run_input])]

    def create() -> Run:
        # The lock serializes concurrent requests for the same retry.
        locked = Run.objects.select_for_update(no_key=True).get(id=source.id)
        threads.lock_thread_of(locked)
        if (obstacle := obstacle_to_retry(locked)) is not None:
            raise obstacle
        run = _draft(actor, locked, labels, request, Origin.RETRY)
        run.version = executors.version_to_repeat(run, locked)
        for check in retry_checks:
            check(locked, run)
        run.thread = locked.thread if locked.principal_id == actor.user_id else None
        run.conversation_id = locked.conversation_id if locked.principal_id == actor.user_id else None
        given = _input_of(locked) if run_input is None else run_queue.checked_input(run, run_input)
        return _start(actor, run, given, deadline_seconds)

    return start.start_once(actor, labels, request, create)


def obstacle_to_retry(run: Run) -> SoitError | None:
    if run.root_id:
        message = f"A child is retried with the run that it belongs to. Retry {run.root_id}."
        return SoitError(Code.CONFLICT, message, {"run_id": run.root_id})
    if call := open_doubts(run).first():
        message = f"{call.tool} may have happened. An owner or admin must answer for it first."
        return SoitError(Code.TOOL_CALL_IN_DOUBT, message, {"tool_call_id": call.id, "run_id": call.run_id})
    if not run.has_ended or run.status == Status.SUCCEEDED:
        message = f"The run is {run.status}. Only a failed, canceled or expired run can be retried."
        return SoitError(Code.CONFLICT, message)
    if run.is_direct and not run.origin:
        # Its caller may already have repeated it, and would never hear of the retry's outcome.
        return SoitError(Code.CONFLICT, "A direct call has no retry. Its caller can make the call again.")
    if run.takes_from_the_record:
        message = f"This run takes answers from the record, so it has no retry. Replay {run.source_id} again."
        return SoitError(Code.CONFLICT, message, {"run_id": run.source_id})
    if earlier := run.successors.filter(origin=Origin.RETRY).first():
        message = f"A run has one retry, and this one's is {earlier.id}. If that failed too, retry it."
        return SoitError(Code.CONFLICT, message, {"run_id": earlier.id})
    if later := threads.turn_after(run):
        message = "The chat has moved on, so a retry could do something twice. Send a new message instead."
        return SoitError(Code.CONFLICT, message, {"run_id": later.id})
    return None


def regenerate(
    actor: Actor, source: Run, version: SubjectVersion, labels: Labels, repeat_writes: bool
) -> Run:
    """Starts a live replay of a thread's last run, which takes that run's place in the thread's history."""
    require_to_regenerate(actor, source)

    def create() -> Run:
        locked = Run.objects.select_for_update(no_key=True).get(id=source.id)
        threads.lock_thread_of(locked)
        if (obstacle := obstacle_to_regenerating(locked)) is not None:
            raise obstacle
        if not repeat_writes and (writes := writes_for_message(locked)):
            message = (
                "Answering this message made changes, and answering it again may repeat them. "
                "To accept that, set repeat_writes."
            )
            raise SoitError(Code.CONFLICT, message, {"field": "repeat_writes", "writes": len(writes)})
        run = _draft(actor, locked, labels, request, Origin.LIVE)
        run.version, run.thread, run.conversation_id = version, locked.thread, locked.conversation_id
        return _start(actor, run, _input_of(locked), None)

    request = ["regenerate", source.id]
    return start.start_once(actor, labels, request, create)


def require_to_regenerate(actor: Actor, run: Run) -> None:
    if run.principal_id != actor.user_id or not (run.thread_id and run.subject_id):
        raise SoitError(Code.FORBIDDEN, "Only an answer in one of your own chats can be regenerated.")
    require_to_rerun(actor, run)


def obstacle_to_regenerating(run: Run) -> SoitError | None:
    if Thread.objects.filter(id=run.thread_id or "").exclude(deleted_at=None).exists():
        return SoitError(Code.CONFLICT, "This chat has been deleted. Start a new one.")
    if later := threads.turn_after(run) or run.successors.filter(origin=Origin.RETRY).first():
        message = "The chat has moved on, and only its last answer can be regenerated."
        return SoitError(Code.CONFLICT, message, {"run_id": later.id})
    if not run.has_ended:
        return SoitError(Code.CONFLICT, "The agent is still answering. Wait for it, or cancel it.")
    if call := open_doubts(run).first():
        message = f"{call.tool} may have happened. An owner or admin must answer for it first."
        return SoitError(Code.TOOL_CALL_IN_DOUBT, message, {"tool_call_id": call.id, "run_id": call.run_id})
    return run.erased() if run.erased_at else None


def writes_for_message(run: Run) -> list[ToolCall]:
    """The writes that were sent for a run's message: by the run, and by every earlier try at answering it."""
    writes = writes_of(run)
    while run.source is not None:
        run = run.source
        writes += writes_of(run)
    return sorted(set(writes), key=lambda call: call.id)


def can_be_replayed(run: Run) -> bool:
    return executors.for_run(run).on_retry is None and not run.is_run_by_its_client


def may_try_changes(actor: Actor, run: Run) -> bool:
    """Whether the actor could replay the run against a draft or another model."""
    if run.subject is None:
        return run.mode == StepType.MODEL
    return run.mode in trials.sections and rights.may(actor, run.subject, Level.EDIT)


def has_sent_writes(run: Run) -> bool:
    return bool(writes_of(run))


def replay(
    actor: Actor, source: Run, plan: Replay, labels: Labels, deadline_seconds: float | None = None
) -> Run:
    require_to_rerun(actor, source)
    request = [plan.mode, source.id, plan.from_step, plan.input, plan.version, deadline_seconds]
    request += [plan.model] if plan.model else []

    def create() -> Run:
        # First, since this locks the workspace, which is never done after a run.
        trial = _trial_for(actor, source, plan)
        # The lock serializes this with an erasure of the source run.
        locked = Run.objects.select_for_update(no_key=True).get(id=source.id)
        run, run_input = _draft_replay(actor, locked, plan, labels, request, trial=trial)
        return _start(actor, run, run_input, deadline_seconds)

    return start.start_once(actor, labels, request, create)


def writes_that_would_repeat(actor: Actor, source: Run, plan: Replay) -> list[ToolCall]:
    """Returns the source's write calls that this replay would send again, its children's included."""
    require_to_rerun(actor, source)
    if plan.is_a_trial:
        # It sends no write. Its input cannot be checked here, since its version is frozen only as it starts.
        _require_replayable(source, plan)
        return []
    run, _ = _draft_replay(actor, source, plan, Labels(), None)
    replay_source.load(run)
    writes = [] if run.sandbox else writes_with_retries(source, run.from_step)
    # A child run that is hidden from the actor would not be started for them either.
    shown = set(visible_calls(actor).filter(id__in=[call.id for call in writes]).values_list("id", flat=True))
    return [call for call in writes if call.id in shown]


def _require_present(source: Run) -> None:
    if source.subject is not None and source.subject.deleted_at:
        raise SoitError(
            Code.CONFLICT, f"The {source.subject_kind} {source.name!r} has been deleted, so it cannot run."
        )


def _draft(actor: Actor, source: Run, labels: Labels, request: Any, origin: str) -> Run:
    _require_present(source)
    labels = replace(
        labels,
        end_user=labels.end_user or source.end_user,
        metadata=labels.metadata or source.metadata,
        tags=labels.tags or tuple(source.tags),
        budget=labels.budget or source.conversation_budget,
    )
    return run_queue.draft_run(
        actor,
        labels,
        request,
        **{field: getattr(source, field) for field in ("mode", "name", "subject", "version")},
        source=source,
        origin=origin,
        attempt_no=source.attempt_no + 1,
        sandbox=source.sandbox or origin in (Origin.RECORDED, Origin.REHEARSAL),
    )


def _trial_for(actor: Actor, source: Run, plan: Replay) -> SubjectVersion | None:
    if not plan.is_a_trial or source.subject is None:
        return None
    _require_replayable(source, plan)
    base = (
        versions.find_version(source.subject, plan.version)
        if isinstance(plan.version, int)
        else source.version
    )
    base = None if plan.version == DRAFT else base
    version, _ = trials.version_to_try(actor, source.subject, base, plan.model)
    return version


def _require_replayable(source: Run, plan: Replay) -> None:
    if not source.has_ended:
        raise SoitError(
            Code.CONFLICT, f"The run is {source.status}. Let it end, or cancel it, and then replay it."
        )
    if source.is_run_by_its_client:
        raise SoitError(Code.CONFLICT, "Only its client can run this tool, so the call has no replay.")
    if not can_be_replayed(source):
        raise SoitError(Code.CONFLICT, f"An {source.mode} has no replay. One that failed can be retried.")
    if source.subject is None and plan.version is not None:
        raise Invalid({"version": "A direct call has no versions. Leave it out."})
    if source.subject is None and plan.model and source.mode != StepType.MODEL:
        raise Invalid({"model": "This is a call to a tool, so there is no model to replace."})
    if plan.model and plan.mode != Origin.REHEARSAL:
        raise Invalid(
            {"mode": "Another model is tried only in a rehearsal, which calls it and sends no write."}
        )
    if plan.is_a_trial and plan.mode == Origin.LIVE:
        raise Invalid({"mode": "A draft sends no write until it is published. Choose a rehearsal."})
    _require_present(source)


def _draft_replay(
    actor: Actor,
    source: Run,
    plan: Replay,
    labels: Labels,
    request: Any,
    *,
    trial: SubjectVersion | None = None,
) -> tuple[Run, Any]:
    _require_replayable(source, plan)
    run = _draft(actor, source, labels, request, plan.mode)
    named = source.steps.filter(id=plan.from_step).first() if plan.from_step else None
    run.from_step = named.key if named else plan.from_step
    run.version = trial or executors.version_to_repeat(run, source)
    if source.subject is None and plan.model:
        run.name = f"model:{plan.model}"
    elif source.subject is not None and trial is None and isinstance(plan.version, int):
        run.version = versions.find_version(source.subject, plan.version)
    if plan.input is None and plan.version is None:
        return run, _input_of(source)
    return run, run_queue.checked_input(run, _input_of(source) if plan.input is None else plan.input)


def _input_of(run: Run) -> Any:
    return Contents([run], [run.input_digest]).value(run.id, run.input_digest)


def _start(actor: Actor, run: Run, run_input: Any, deadline_seconds: float | None) -> Run:
    versions.require_to_try(actor, run.version)
    # Load the source's record now, so that an incomplete one is refused without using up the retry.
    replay_source.load(run)
    run_queue.queue(run, run_input, deadline_seconds).apply()
    for hook in on_copy:
        hook([run.source] if run.source else [], run)
    if (on_retry := executors.for_run(run).on_retry) is not None:
        on_retry(actor, run)
    action = "run.retried" if run.origin == Origin.RETRY else "run.replayed"
    details = {"source_run_id": run.source_id, "mode": run.origin, "from_step": run.from_step or None}
    audit.event(actor, action, run, details, run_id=run.id).save()
    # The new run is the actor's own, and so is its copy of the source's content.
    readings.record_copies(actor, filter(None, [run.source_id]), readings.Via.REPLAY)
    return run
