"""Advances a leased run: closes what the last worker left open, executes it and records the end."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta

from django.utils import timezone

from apps.core.db import outages
from apps.core.db.leases import LeaseLost
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database, stopping
from apps.ledger.journal import executors
from apps.ledger.journal.journal import Journal, Suspended, load_content, load_input
from apps.ledger.models import Origin, Step
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import Halted, Status
from apps.ledger.storage import files
from apps.ledger.waiting import WaitingOn
from apps.ledger.worker import finish
from apps.ledger.worker.lease import keep_lease

logger = logging.getLogger(__name__)

#: A run fails once this many of its leases have lapsed in a row, with no step ending in between.
MAX_LAPSES = 5
#: After this many lapses a run is suspected of crashing workers, and a process runs one suspect at a time.
SUSPECT_LAPSES = 3

#: After these errors the run is left as it is, for the next worker.
INTERRUPTIONS = (LeaseLost, *outages.ERRORS)

#: The suspect runs that this process is executing. Used on the event loop only.
_running_suspects: set[Journal] = set()


async def advance(journal: Journal) -> None:
    try:
        async with keep_lease(journal), _one_suspect_at_a_time(journal):
            try:
                await _execute(journal)
            except files.StorageDown as outage:
                await in_database(finish.park, journal, _wait_for_storage(outage))
        if (watcher := executors.watchers.get(journal.run.door)) is not None:
            await in_database(watcher, journal.run)
    except INTERRUPTIONS as error:
        logger.warning("%s is left for another worker: %r", journal.run.id, error)


async def together(branches: Iterable[Awaitable[Outcome]]) -> list[Outcome]:
    """Runs branches at once. If one stops the run, the others still get to settle first."""
    results = await asyncio.gather(*branches, return_exceptions=True)
    if stops := [result for result in results if isinstance(result, BaseException)]:
        raise most_urgent(stops)
    return [result for result in results if isinstance(result, Outcome)]


def most_urgent(stops: Sequence[BaseException]) -> BaseException:
    """Chooses the exception that a run stops with when several branches have stopped.

    If it is a wait, any of the waiting branches can wake the run.
    """
    if not isinstance(first := min(stops, key=_urgency), Suspended):
        return first
    waits = [stop for stop in stops if isinstance(stop, Suspended)]
    waiting_on = first.waiting_on
    holds = {on["id"] for wait in waits if (on := wait.waiting_on) and on["kind"] == "hold"}
    if waiting_on and len(holds) > 1:
        waiting_on = {**waiting_on, "holds": sorted(holds)}
    return Suspended(
        first.status, waiting_on, min((wait.until for wait in waits if wait.until), default=None)
    )


def _urgency(stop: BaseException) -> int:
    if not isinstance(stop, Suspended):
        return 0 if isinstance(stop, INTERRUPTIONS) else 1
    if stop.waiting_on is None:
        return 2
    # A hold outranks other waits, because lifting it finds its runs by their `waiting_on`.
    return 3 if stop.waiting_on["kind"] == "hold" else 5 if stop.status == Status.RUNNING else 4


@asynccontextmanager
async def _one_suspect_at_a_time(journal: Journal) -> AsyncIterator[None]:
    """Runs at most one run that may have crashed a worker, so that it cannot take others down.

    A run stops being a suspect once it ends a step.
    """
    lapses = journal.run.lapses
    if not SUSPECT_LAPSES <= lapses < MAX_LAPSES:
        yield
        return
    # If the process dies while this run waits for its turn, that must not count against the run.
    await in_database(journal.lease.update, lapses=lapses - 1)
    while any(other.run.lapses for other in _running_suspects) and not (journal.halt or stopping.is_set()):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    _running_suspects.add(journal)
    try:
        await in_database(journal.lease.update, lapses=lapses)
        yield
    finally:
        _running_suspects.discard(journal)


async def _execute(journal: Journal) -> None:
    run = journal.run
    try:
        if not await _resume(journal):
            return await in_database(finish.give_up, journal)
        outcome = Outcome(await executors.for_run(run).execute(journal))
        if run.origin == Origin.RECORDED:
            keys = Step.objects.filter(run=run).values_list("key", flat=True)
            await in_database(journal.replay_source.confirm_end, keys)
    except Suspended as suspension:
        return await in_database(finish.park, journal, suspension)
    except Halted as halted:
        return await in_database(finish.halt, journal, halted.status)
    except (*INTERRUPTIONS, files.StorageDown):
        raise
    except SoitError as error:
        outcome = Outcome(error=error)
    except Exception:
        logger.exception("%s failed", run.id)
        message = "The run met an internal error. The worker's log has the details, under the run's id."
        outcome = Outcome(error=SoitError(Code.INTERNAL_ERROR, message))
    return await finish.finish_from_loop(journal, outcome)


def _wait_for_storage(outage: SoitError) -> Suspended:
    waiting_on: WaitingOn = {"kind": "gate", "reason": "storage", "message": outage.message, "revision": None}
    return Suspended(Status.RUNNING, waiting_on, timezone.now() + timedelta(seconds=files.PAUSE_SECONDS))


async def _resume(journal: Journal) -> bool:
    """Recovers the run and loads its journal. Returns False for a direct call that lost its caller.

    A worker continues a direct call only if it is a retry or a replay, or involved a person.
    """
    run, lapses = journal.run, journal.run.lapses
    if not journal.is_first_lease:
        await in_database(finish.recover, journal)
    was_answered = any(
        "resolution" in attempt for step in journal.steps.values() for attempt in step.attempts
    )
    waits = (Status.WAITING_APPROVAL, Status.WAITING_INPUT)
    has_waited = any(step.status in waits for step in journal.steps.values())
    if run.is_direct and not (run.origin or was_answered or has_waited):
        return False
    if journal.halt:
        raise Halted(journal.halt)
    if lapses >= MAX_LAPSES:
        raise SoitError(
            Code.WORKER_LOST,
            f"The run's worker died or stalled {lapses} times in a row with no step ending, so the run may "
            "be what kills it. The operator can check the workers' logs and memory; then retry it.",
        )
    await (in_database(load_content, journal) if journal.steps else load_input(journal))
    return True
