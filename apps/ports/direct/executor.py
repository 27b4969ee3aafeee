"""Lets a worker execute a direct call: after a person's answer, and as a retry or a replay."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from apps.core.loop import in_database
from apps.ledger.journal import executors
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Run, StepType
from apps.ports.calls import call
from apps.ports.targets import Call, Target
from apps.tenancy.models import Workspace

STEP_KEY = "call"


def register_direct(
    step_type: StepType,
    resolve: Callable[[Workspace, str], Target],
    read_input: Callable[[Run, Any], Any],
    fallbacks_of: Callable[[str], Sequence[str]] = lambda ref: (),
) -> None:
    """Registers an executor for direct calls of this type."""

    async def execute(journal: Journal) -> Any:
        run = journal.run
        request = Call(STEP_KEY, step_type, run.name, journal.input, resolve, None, journal.pinned or ())
        # A request that is replayed to another model has another provider's state in it, as a fallback's has.
        if run.source_id:
            stands_in = await in_database(_stands_in, run)
            request = replace(request, is_fallback=stands_in)
        if (outcome := await call(journal, request)).error is not None:
            raise outcome.error
        return outcome.result

    executors.register(
        step_type, executors.Executor(lambda run, _: fallbacks_of(run.name), execute, read_input)
    )


def _stands_in(run: Run) -> bool:
    first = run
    while first.source is not None:
        first = first.source
    return first.name != run.name
