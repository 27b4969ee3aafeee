"""Advances a run: takes it, closes what the last holder left open, runs its executor, records the end."""

import asyncio
import logging
from collections.abc import Awaitable, Iterable
from typing import Any

from django.db import InterfaceError, OperationalError
from django.db.models.functions import Now

from apps.core.errors import Code, SoitError
from apps.core.leases import LeaseLost
from apps.core.loop import in_database, stopping
from apps.ledger import executors
from apps.ledger.commits import Commit
from apps.ledger.entries import Ending, Entry
from apps.ledger.holding import holding, take
from apps.ledger.journal import Journal, Outcome, Suspended, load_content, load_steps
from apps.ledger.models import Effect, StepType
from apps.ledger.statuses import Status

logger = logging.getLogger(__name__)

#: After these, the run is left as it is, for whoever holds it next.
_INTERRUPTIONS = (LeaseLost, OperationalError, InterfaceError)


async def advance(run_id: str) -> None:
    try:
        if stopping.is_set() or (journal := await in_database(take, run_id)) is None:
            return
        async with holding(journal):
            if journal.run.is_direct:
                await in_database(_give_up, journal)
            else:
                await _execute(journal)
    except _INTERRUPTIONS as error:
        logger.warning("%s is left for another worker: %r", run_id, error)


async def together(branches: Iterable[Awaitable[Outcome]]) -> list[Outcome]:
    """Runs branches at once. If one stops the run, the others still get to settle first."""
    results = await asyncio.gather(*branches, return_exceptions=True)
    if stops := [result for result in results if isinstance(result, BaseException)]:
        raise min(stops, key=_urgency)
    return [result for result in results if isinstance(result, Outcome)]


def _urgency(stop: BaseException) -> int:
    if not isinstance(stop, Suspended):
        return 0 if isinstance(stop, _INTERRUPTIONS) else 1
    if stop.waiting_on is None:
        return 2
    return 4 if stop.status == Status.RUNNING else 3


async def _execute(journal: Journal) -> None:
    try:
        await in_database(_resume, journal)
        outcome = Outcome(await executors.for_run(journal.run).execute(journal))
    except Suspended as suspension:
        return await in_database(_park, journal, suspension)
    except _INTERRUPTIONS:
        raise
    except SoitError as error:
        outcome = Outcome(error=error)
    except Exception:
        logger.exception("%s failed", journal.run.id)
        message = "The run met an internal error. The worker's log has the details, under the run's id."
        outcome = Outcome(error=SoitError(Code.INTERNAL_ERROR, message))
    return await in_database(finish, journal, outcome)


def _cut_off() -> SoitError:
    return SoitError(
        Code.SERVICE_UNAVAILABLE, "The process that made this call stopped before it was answered."
    )


def _open_calls(journal: Journal, *statuses: Status) -> list[Entry]:
    steps = journal.steps.values()
    return [Entry(journal, step) for step in steps if step.status in statuses and step.type != StepType.CHILD]


def _resume(journal: Journal) -> None:
    load_steps(journal)
    for entry in _open_calls(journal, Status.RUNNING):
        if entry.tool_call is not None and entry.tool_call.effect == Effect.WRITE:
            entry.abandon(_cut_off())
        else:
            entry.retry(Ending.UNKNOWN, _cut_off(), None)
    load_content(journal)


def _abandon_open_calls(journal: Journal) -> None:
    load_steps(journal)
    for entry in _open_calls(journal, Status.RUNNING, Status.RETRYING):
        entry.abandon(_cut_off())


def _give_up(journal: Journal) -> None:
    """A direct call is never resumed: its caller has gone with the process."""
    _abandon_open_calls(journal)
    if journal.run.status == Status.RUNNING:
        finish(journal, Outcome(error=_cut_off()))


def _park(journal: Journal, suspension: Suspended) -> None:
    run = journal.run
    commit = Commit(run)
    commit.release_lease()
    commit.set(run, waiting_on=suspension.waiting_on)
    if suspension.waiting_on is None:
        commit.set(run, due_at=Now())
    if suspension.status != run.status:
        commit.move(run, suspension.status, waiting_on=suspension.waiting_on)
    else:
        commit.event(run, waiting_on=suspension.waiting_on)
    commit.apply()


def finish(journal: Journal, outcome: Outcome) -> None:
    run, error = journal.run, outcome.error
    if error is not None:
        _abandon_open_calls(journal)
    if (child := run.children.filter(ended_at=None).first()) is not None:
        return _park(journal, Suspended(Status.RUNNING, {"kind": "run", "id": child.id}))
    commit = Commit(run)
    output: Any = error.as_json() if error else outcome.result
    commit.keep(output, "output", run)
    commit.move(run, Status.FAILED if error else Status.SUCCEEDED, error)
    commit.set(run, due_at=None)
    commit.release_lease()
    return commit.apply()
