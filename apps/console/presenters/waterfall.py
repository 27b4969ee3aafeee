"""A run's steps on one timeline, with each child run's steps under the step that started it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from django.utils import timezone

from apps.ledger.access import readings
from apps.ledger.access.runs import visible_runs
from apps.ledger.access.withholding import withhold
from apps.ledger.models import Run, Step
from apps.ledger.statuses import Status
from apps.observe.runs.details import ShownRun, ShownStep
from apps.observe.runs.gates import Verdict, verdicts
from apps.tenancy.actors import Actor

#: How many of the run's own steps are shown, and how many of its descendants' steps.
MAX_OWN_STEPS, MAX_NESTED_STEPS = 500, 300


@dataclass(frozen=True)
class Row:
    step: Step
    depth: int
    #: The bar's position, in percent of the run's duration.
    left: str
    width: str
    #: The step with its content. None for a child run's step, whose content is on the child's page.
    item: ShownStep | None

    @property
    def gates(self) -> list[Verdict]:
        return verdicts(self.step.decisions, was_sent=bool(self.step.attempts), has_ended=self.step.has_ended)


def rows_of(actor: Actor, shown: ShownRun) -> list[Row]:
    own = _worth_showing(shown.record.steps)
    items, below = {item.step.id: item for item in shown.show(own)}, _steps_below(actor, own)

    def under(steps: list[Step], depth: int) -> Iterator[Row]:
        for step in steps:
            yield Row(step, depth, *_bar(shown.run, step), items.get(step.id))
            yield from under(below.get(step.child_id or "", []), depth + 1)

    return list(under(own, 0))


def _worth_showing(steps: list[Step]) -> list[Step]:
    """Keeps at most MAX_OWN_STEPS steps, preferring those that did not go well, then the earliest."""
    ranked = sorted(steps, key=lambda step: step.status in (Status.SUCCEEDED, Status.SKIPPED))
    return sorted(ranked[:MAX_OWN_STEPS], key=lambda step: step.id)


def _steps_below(actor: Actor, level: list[Step]) -> dict[str, list[Step]]:
    """Returns the steps of the descendant runs that the actor may see, by run id."""
    found, room = defaultdict(list), MAX_NESTED_STEPS
    while room and (child_ids := [step.child_id for step in level if step.child_id]):
        children = visible_runs(actor).filter(id__in=child_ids)
        level = list(
            Step.objects.filter(run__in=children).select_related("tool_call").order_by("run_id", "id")[:room]
        )
        # A step's row shows the texts of its errors and refusals.
        shown = children.filter(id__in={step.run_id for step in level})
        opened = {run.id for run in readings.opened(actor, shown, readings.Via.RUN)}
        withhold(*(step for step in level if step.run_id not in opened))
        room -= len(level)
        for step in level:
            found[step.run_id].append(step)
    return found


def _bar(run: Run, step: Step) -> tuple[str, str]:
    start, end = run.created_at, run.ended_at or timezone.now()
    scale = 100 / max((end - start).total_seconds(), 0.001)
    left, width = (
        (step.created_at - start).total_seconds(),
        ((step.ended_at or end) - step.created_at).total_seconds(),
    )
    return f"{min(left * scale, 99):.1f}", f"{max(width * scale, 1):.1f}"
