"""Takes runs from the database's queue while this process has room for them, and executes them."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from typing import Any

from apps.core.db import outages
from apps.core.http import request_context
from apps.core.loop import in_database, stopping
from apps.core.scope import in_workspace
from apps.ledger.commit.wakeups import wake
from apps.ledger.journal.journal import Journal
from apps.ledger.worker import backlog, lease, runner
from apps.ledger.worker.shares import Shares

logger = logging.getLogger(__name__)

#: How many transactions may be leasing runs at once, and how many runs each leases.
MOST_LOOKS, MOST_TAKEN = 3, 8
#: A wake-up that no worker has room for comes round again sooner than this, and so ends there.
PASS_ON_SECONDS = 0.25


class Intake:
    """Used on the event loop only, so a process whose loop has stopped takes no run."""

    def __init__(self, slots: int) -> None:
        self._shares = Shares(slots)
        self._tasks: set[asyncio.Task[None]] = set()
        self._journals: set[Journal] = set()
        self._looks = 0
        self._should_look = False
        self._was_woken = False
        self._passed_on_at = 0.0

    async def on_wake_up(self) -> None:
        self._was_woken = True
        self._look()

    async def drain(self) -> None:
        """Lets calls in flight finish, and cuts any that outlast the time for that. Call it once stopping."""
        while self._tasks and not stopping.is_overdue:
            await asyncio.wait(self._tasks, timeout=0.1)
        cut = list(self._journals)
        for task in self._tasks:
            task.cancel()
        for journal in cut:
            logger.warning(
                "%s was cut short, and is left for another worker. To let such a run's calls finish, raise "
                "SOIT_SHUTDOWN_SECONDS.",
                journal.run.id,
            )
        with suppress(*outages.ERRORS):
            for journal in cut:
                await in_database(lease.hand_back, journal)

    def _look(self) -> None:
        self._should_look = True
        if self._looks < MOST_LOOKS:
            self._looks += 1
            self._spawn(self._keep_looking())

    async def _keep_looking(self) -> None:
        started = 0
        try:
            while self._should_look and not stopping.is_set():
                self._should_look = False
                if await self._start_next():
                    self._should_look = True
                    started += 1
                    # There is a backlog, so take several runs at once.
                    if started > 1:
                        self._look()
            if stopping.is_set():
                self._pass_on()
        except outages.ERRORS as error:
            logger.warning("No run can be taken, so the clock will wake a worker again: %r", error)
        finally:
            self._looks -= 1

    async def _start_next(self) -> bool:
        """Starts runs of the workspace whose turn it is. Returns whether there were any to start."""
        lacks_room, waiting = False, await in_database(backlog.waiting)
        for one in self._shares.in_turn(waiting):
            if stopping.is_set() or not self._shares.has_room_for(one):
                lacks_room = True
            # Workspaces that compete get one run in each turn.
            elif await self._start(one, most=MOST_TAKEN if len(waiting) == 1 else 1):
                return True
        if lacks_room:
            self._pass_on()
        self._was_woken = False
        return False

    async def _start(self, one: backlog.Waiting, *, most: int) -> bool:
        with ExitStack() as unused, in_workspace(one.workspace_id):
            slots: list[ExitStack] = []
            while len(slots) < most and self._shares.has_room_for(one):
                slots.append(unused.enter_context(ExitStack()))
                slots[-1].enter_context(self._shares.slot(one))
            journals = await in_database(backlog.take_next, is_abandoned=one.is_abandoned, most=len(slots))
            for journal, slot in zip(journals, slots, strict=False):
                self._spawn(self._execute(journal, slot.pop_all()))
        return bool(journals)

    async def _execute(self, journal: Journal, slot: ExitStack) -> None:
        run = journal.run
        self._journals.add(journal)
        try:
            with (
                slot,
                in_workspace(run.workspace_id),
                request_context.setting(request_context.run_id, run.id),
            ):
                await runner.advance(journal)
        finally:
            self._journals.remove(journal)
            # With more free than that, no workspace was waiting for this slot.
            if self._shares.free <= self._shares.reserved + 1:
                self._look()

    def _pass_on(self) -> None:
        """Gives a wake-up that this worker cannot serve to the next worker."""
        if self._was_woken and time.monotonic() - self._passed_on_at > PASS_ON_SECONDS:
            self._was_woken, self._passed_on_at = False, time.monotonic()
            wake()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            logger.error("A worker's task failed", exc_info=error)
