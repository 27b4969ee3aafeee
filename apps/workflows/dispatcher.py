"""Runs a workflow's jobs concurrently, and restarts a waiting job when its wait may be over."""

import asyncio
from collections import deque
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from apps.core.loop import in_database
from apps.ledger.journal.journal import Journal, Suspended
from apps.ledger.outcomes import Outcome
from apps.ledger.worker import finish, lease
from apps.ledger.worker.runner import most_urgent
from apps.workflows.jobs import Job, carry_out
from apps.workflows.walk import Stop

MAX_IN_FLIGHT = 128
#: A wait this short costs less than releasing the run's lease and taking it again.
LINGER = timedelta(seconds=1)
#: Lifting a hold does not mark a leased run as due, so a job that waits on a hold polls.
HOLD_POLL = timedelta(seconds=1)


@dataclass(frozen=True)
class _Waiting:
    suspension: Suspended
    look_again_at: datetime | None


class Dispatcher:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        #: Jobs that may reveal a failure that has already happened. Other jobs wait for these.
        self._first: deque[Job] = deque()
        self._others: deque[Job] = deque()
        self._urgent: set[Job] = set()
        #: Each running job, with the value of `_wake_ups` when it started.
        self._in_flight: dict[asyncio.Task[Outcome], tuple[Job, int]] = {}
        self._waiting: dict[Job, _Waiting] = {}
        self._wake_ups = 0

    @property
    def is_idle(self) -> bool:
        return not (self._first or self._others or self._in_flight or self._waiting)

    def add(self, job: Job, *, goes_first: bool = False) -> None:
        if goes_first:
            self._urgent.add(job)
        (self._first if job in self._urgent else self._others).append(job)

    def stop(self, stop: Stop) -> None:
        """Drops the queued and waiting jobs under the stop's key, and queues the stop itself."""
        self._first, self._others = (
            deque(job for job in queue if not job.key.startswith(stop.key))
            for queue in (self._first, self._others)
        )
        self._waiting = {job: wait for job, wait in self._waiting.items() if not job.key.startswith(stop.key)}
        self.add(stop, goes_first=True)

    def start(self) -> None:
        for _ in range(len(self._first)):
            job = self._first.popleft()
            is_early = isinstance(job, Stop) and any(
                key.startswith(job.key) for key in self._keys_in_flight()
            )
            if is_early or len(self._in_flight) >= MAX_IN_FLIGHT:
                self._first.append(job)
            else:
                self._start(job)
        if not any(job in self._urgent for job, _ in self._in_flight.values()):
            while self._others and len(self._in_flight) < MAX_IN_FLIGHT:
                self._start(self._others.popleft())

    async def next(self) -> list[tuple[Job, Outcome | Suspended]]:
        """Waits, and returns the jobs that have ended or suspended, if any.

        Raises if the worker should release the run.
        """
        journal, now = self._journal, timezone.now()
        waits = [one.suspension for one in self._waiting.values()]
        if not (self._in_flight or journal.is_due.is_set()) and not any(
            wait.until and wait.until <= now + LINGER for wait in waits
        ):
            raise most_urgent(waits)
        soonest = min(
            (one.look_again_at for one in self._waiting.values() if one.look_again_at), default=None
        )
        marked = asyncio.create_task(journal.is_due.wait())
        try:
            timeout = max((soonest - now).total_seconds(), 0.001) if soonest else None
            await asyncio.wait(
                [marked, *self._in_flight], timeout=timeout, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            marked.cancel()
        await self._wake()
        return [self._collect(task) for task in list(self._in_flight) if task.done()]

    def wait(self, job: Job, suspension: Suspended) -> None:
        now = timezone.now()
        is_on_hold = suspension.waiting_on is not None and suspension.waiting_on["kind"] == "hold"
        self._waiting[job] = _Waiting(suspension, now + HOLD_POLL if is_on_hold else suspension.until)

    async def drain(self) -> list[BaseException]:
        """Lets the calls in flight settle, and returns what they raised."""
        results = await asyncio.gather(*self._in_flight, return_exceptions=True)
        return [result for result in results if isinstance(result, BaseException)]

    def _start(self, job: Job) -> None:
        self._in_flight[asyncio.create_task(carry_out(self._journal, job))] = job, self._wake_ups

    def _keys_in_flight(self) -> list[str]:
        return [job.key for job, _ in self._in_flight.values()]

    def _collect(self, task: asyncio.Task[Outcome]) -> tuple[Job, Outcome | Suspended]:
        job, wake_ups = self._in_flight.pop(task)
        try:
            outcome = task.result()
        except Suspended as suspension:
            if suspension.waiting_on is None:
                raise
            if wake_ups != self._wake_ups:
                # The job may have checked just before its answer came, and that wake-up is used up.
                self._journal.is_due.set()
            return job, suspension
        self._urgent.discard(job)
        return job, outcome

    async def _wake(self) -> None:
        journal, now = self._journal, timezone.now()
        if is_due := journal.is_due.is_set():
            journal.is_due.clear()
            self._wake_ups += 1
            await in_database(lease.clear_due, journal)
            await in_database(finish.apply_resolutions, journal)
        for job, waiting in list(self._waiting.items()):
            if is_due or (waiting.look_again_at and waiting.look_again_at <= now):
                del self._waiting[job]
                self.add(job)
