"""Finds the calls that change things among those that a run and its descendants sent."""

from django.db.models import QuerySet

from apps.ledger.journal import replay_source
from apps.ledger.models import Effect, Origin, Run, ToolCall


def writes_of(run: Run, from_step: str = "") -> list[ToolCall]:
    steps = replay_source.steps_of(run)
    skipped = len(replay_source.steps_before(steps, from_step))
    # A retry may have stopped before it had reused every step of the runs before it.
    known = {step.key: step for step in steps}
    while run.origin == Origin.RETRY and run.source is not None:
        run = run.source
        for step in replay_source.steps_of(run):
            known.setdefault(step.key, step)
    writes = []
    wanted = (
        found
        for step in list(known.values())[skipped:]
        for found in (step, *replay_source.steps_reused_with(step))
    )
    for step in dict.fromkeys(step.source or step for step in wanted):
        if step.child is not None:
            writes += writes_of(step.child)
        elif hasattr(step, "tool_call") and step.attempts and step.tool_call.effect != Effect.READ:
            writes.append(step.tool_call)
    return writes


def writes_with_retries(run: Run, from_step: str = "") -> list[ToolCall]:
    """Like `writes_of`, plus the writes that the run's retries went on to send."""
    earlier = {call.id for call in writes_of(run)}
    writes = writes_of(run, from_step)
    while retry := run.successors.filter(origin=Origin.RETRY).first():
        later = [call for call in writes_of(retry) if call.id not in earlier]
        earlier |= {call.id for call in later}
        writes += later
        run = retry
    return writes


def open_doubts(run: Run) -> QuerySet[ToolCall]:
    """Returns the calls in doubt of the run and its descendants."""
    ids, level = [run.id], [run.id]
    while level := list(Run.objects.filter(parent_id__in=level).values_list("id", flat=True)):
        ids += level
    return ToolCall.objects.filter(run_id__in=ids, status=ToolCall.State.IN_DOUBT).order_by("id")
