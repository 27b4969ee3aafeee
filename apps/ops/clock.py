"""All periodic work. Any number of clocks may run: what a tick does is harmless when done twice."""

import logging
import threading
import time
from collections.abc import Callable
from functools import wraps

from django.db import close_old_connections, connection

from apps.accounts import sweeper as account_sweeper
from apps.authserver import sweeper as app_sweeper
from apps.core.db import leases, outages, stalls
from apps.core.telemetry import metrics
from apps.evals import scheduler
from apps.knowledge import sweeper as knowledge_sweeper
from apps.knowledge.ingestion import concurrency
from apps.ledger.actions import reports, requests_in_flight
from apps.ledger.worker import sweeper
from apps.notifications.slack import posts as slack_posts
from apps.observe.costs import statements
from apps.observe.index import indexer
from apps.observe.metrics import rollups
from apps.observe.retention import sweeper as retention
from apps.observe.seal import logs, sealer
from apps.outbox import dispatch
from apps.oversight.siem import sender as siem
from apps.policy import alerts, counters, holds
from apps.schedules import scheduler as schedules_scheduler
from apps.tenancy import account_closure, invitations
from apps.tools.mcp import sync
from apps.tools.oauth import consent

logger = logging.getLogger(__name__)

LONGEST_TICK_SECONDS = 1


def _once_a_minute(job: Callable[[], object]) -> Callable[[], None]:
    """Wraps a job so that it runs at the first tick, and then once a minute."""
    due = 0.0

    @wraps(job)
    def run_if_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + 60
            job()

    return run_if_due


JOBS: list[Callable[[], object]] = [
    # First, since the others may wait for the locks that it frees.
    stalls.end_stalled_sessions,
    sweeper.expire_overdue_runs,
    sweeper.wake_stalled_runs,
    holds.release_runs,
    reports.doubt_overdue,
    schedules_scheduler.fire_due,
    alerts.announce_thresholds,
    sync.sync_due,
    concurrency.pass_on_everywhere,
    scheduler.advance_suites,
    knowledge_sweeper.sweep_if_due,
    slack_posts.update_closed,
    dispatch.deliver_due,
    dispatch.prune,
    siem.send_due,
    *map(
        _once_a_minute,
        [
            account_sweeper.sweep,
            app_sweeper.sweep,
            invitations.sweep,
            account_closure.finish_closures,
            consent.sweep,
            requests_in_flight.sweep,
        ],
    ),
]
#: These jobs have their own thread, so that their backlog delays no lease and no schedule.
#: Each does one bounded batch, and returns whether it has more to do.
BOOKKEEPING: list[Callable[[], object]] = [
    counters.advance_due,
    sealer.seal_due,
    retention.sweep_due,
    *map(_once_a_minute, [logs.sign_with_present_keys, logs.announce_checkpoints, rollups.prune]),
    _once_a_minute(statements.close_due),
]
#: The index of runs has a third thread, so that long texts do not delay the seal.
INDEXING: list[Callable[[], object]] = [indexer.index_due]

#: When this process last did all of `JOBS`, in seconds since 1970.
ticked_at = 0.0


def run(stop: threading.Event) -> None:
    global ticked_at
    threads = [
        threading.Thread(target=_run_bookkeeping, args=[stop], name="bookkeeper", daemon=True),
        threading.Thread(target=_run_indexing, args=[stop], name="indexer", daemon=True),
    ]
    for thread in threads:
        thread.start()
    while not stop.is_set():
        lease = leases.duration().total_seconds()
        started = time.monotonic()
        if _tick(JOBS) is not None:
            ticked_at = time.time()
        else:
            _wait_for_database(stop)
            # No lease could be renewed during the outage, so give live workers time to renew theirs.
            stop.wait(min(lease / 4, time.monotonic() - started))
        stop.wait(min(LONGEST_TICK_SECONDS, lease / 8))
    dispatch.finish_deliveries()
    siem.finish()
    for thread in threads:
        thread.join()


def is_ticking() -> bool:
    return not ticked_at or time.time() - ticked_at < 2 * leases.duration().total_seconds()


def _run_bookkeeping(stop: threading.Event) -> None:
    while not stop.is_set():
        if (results := _tick(BOOKKEEPING)) is None:
            _wait_for_database(stop)
        # Even with a backlog, other writers get a turn at SQLite's one lock.
        stop.wait(0.01 if any(results or ()) else LONGEST_TICK_SECONDS)


def _run_indexing(stop: threading.Event) -> None:
    while not stop.is_set():
        started = time.thread_time()
        if (results := _tick(INDEXING)) is None:
            _wait_for_database(stop)
        # With a backlog it takes at most half of a core, which it may be sharing with calls.
        stop.wait(max(time.thread_time() - started, 0.01 if any(results or ()) else LONGEST_TICK_SECONDS))


def _tick(jobs: list[Callable[[], object]]) -> list[object] | None:
    """Runs each job once, and returns their results, or None if the database is unavailable."""
    results = []
    for job in jobs:
        try:
            results.append(job())
        except outages.ERRORS as error:
            logger.warning("The clock waits for the database: %s", error)
            return None
        except Exception:
            metrics.JOB_FAILURES.labels(job.__name__).inc()
            logger.exception("The clock's job %s failed, and will be tried again", job.__name__)
        finally:
            close_old_connections()
    return results


def _wait_for_database(stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            return connection.ensure_connection()
        except outages.ERRORS:
            stop.wait(0.2)
    return None
