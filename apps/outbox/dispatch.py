"""Delivers due events.

Each consumer and addressee has its own lane (queue), so that one that fails or hangs delays no other.
"""

import asyncio
import contextvars
import inspect
import logging
import random
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

from django.db import connection
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now

from apps.core import loop
from apps.core.crypto.fields import Undecrypted
from apps.core.data.redaction import summarise
from apps.core.db import leases, outages
from apps.core.db.leases import Lease, LeaseLost
from apps.core.loop import in_database
from apps.core.scope import in_workspace, unscoped
from apps.outbox import backup_guard, consumers
from apps.outbox.consumers import Consumer, DeliveryFailed, Event
from apps.outbox.models import Delivery

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 64
LONGEST_PAUSE_SECONDS = 3600
LANE_WIDTH = 8
KEPT = timedelta(days=7)
PRUNED_AT_ONCE = 1000

#: A consumer's name, and one of its addressees.
Lane = tuple[str, str]

#: Each function returns a subquery of the ids of workspaces whose events must wait.
withheld: list[Callable[[], QuerySet[Any, Any]]] = []

_lanes: dict[Lane, set[Future[None]]] = {}
#: Limits each lane's threads. A thread that hangs keeps its slot.
_threads: dict[Lane, threading.Semaphore] = {}


def deliver_due() -> None:
    """Starts deliveries, and waits for none of them."""
    present = consumers.registered()
    due = _pending().filter(leases.takeable(), consumer__in=list(present))
    with unscoped():
        lanes = list(due.values_list("consumer", "addressee").distinct())
    for lane in lanes:
        busy = _lanes[lane] = {work for work in _lanes.get(lane, ()) if not work.done()}
        while len(busy) < LANE_WIDTH and (lease := _take(lane)) is not None:
            busy.add(loop.submit(_drain_lane(lease, present[lane[0]])))


def finish_deliveries() -> None:
    for lane in list(_lanes.values()):
        for work in list(lane):
            work.result()


def prune() -> None:
    with unscoped():
        old = Delivery.objects.filter(delivered_at__lt=Now() - KEPT).values_list("id", flat=True)
        if ids := list(old[:PRUNED_AT_ONCE]):
            Delivery.objects.filter(id__in=ids).delete()


def pause_after(attempts: int) -> timedelta:
    return timedelta(seconds=min(2 ** (attempts - 1), LONGEST_PAUSE_SECONDS) * random.uniform(0.8, 1))  # noqa: S311


def _lane_of(delivery: Delivery) -> Lane:
    return delivery.consumer, delivery.addressee


def _pending() -> QuerySet[Delivery]:
    pending = Delivery.objects.filter(status=Delivery.State.PENDING)
    for workspaces in withheld:
        # Deleting erased files sends nothing out, so it need not wait.
        pending = pending.filter(~Q(workspace_id__in=workspaces()) | Q(consumer=backup_guard.CONSUMER))
    return pending


def _take(lane: Lane) -> Lease[Delivery] | None:
    pending = _pending().filter(consumer=lane[0], addressee=lane[1])
    turn = backup_guard.between_backups() if lane[0] == backup_guard.CONSUMER else nullcontext(True)
    with unscoped(), turn as may_take:
        if not may_take:
            return None
        # The attempt is counted before it is made, so that one which kills the process counts too.
        if lease := leases.take(pending.order_by("due_at"), attempts=F("attempts") + 1):
            lease.row.refresh_from_db(fields=["attempts"])
        return lease


async def _drain_lane(first: Lease[Delivery], consumer: Consumer) -> None:
    lease: Lease[Delivery] | None = first
    try:
        while lease is not None:
            with in_workspace(lease.row.workspace_id), leases.renewing(lease):
                await in_database(_record, lease, await _attempt(lease.row, consumer))
            lease = None if loop.stopping.is_set() else await in_database(_take, _lane_of(first.row))
    except (LeaseLost, *outages.ERRORS) as error:
        logger.warning("A delivery to %s is left for later: %r", first.row.consumer, error)


async def _attempt(delivery: Delivery, consumer: Consumer) -> str:
    """Makes one delivery attempt, and returns its error message, or an empty string on success."""
    if delivery.attempts > MAX_ATTEMPTS:
        return "The process stopped during its last attempt."
    if isinstance(delivery.data, Undecrypted):
        return "Its data cannot be decrypted. The operator can check SOIT_ENCRYPTION_KEYS."
    event = Event(
        delivery.event_id,
        delivery.type,
        delivery.workspace_id,
        delivery.created_at,
        delivery.data,
        delivery.addressee,
    )
    try:
        async with asyncio.timeout(consumer.timeout_seconds) as limit:
            is_async = inspect.iscoroutinefunction(consumer.handle)
            rest = (
                consumer.handle(event) if is_async else await _in_thread(_lane_of(delivery), consumer, event)
            )
            if inspect.isawaitable(rest):
                await rest
    except DeliveryFailed as error:
        return summarise(str(error)) or "It failed."
    except (Exception, SystemExit) as error:
        if limit.expired():
            return f"It did not finish within {consumer.timeout_seconds:g} s."
        # The operator's code serves every tenant, and its errors may quote the operator's own credentials.
        logger.warning("%s failed: %r", delivery.id, error)
        return f"It raised {type(error).__name__}. The clock's log has the details, under this delivery's id."
    return ""


async def _in_thread(lane: Lane, consumer: Consumer, event: Event) -> Any:
    """Runs a synchronous handler in a daemon thread, so that a hung one cannot block shutdown."""
    slots = _threads.setdefault(lane, threading.Semaphore(2 * LANE_WIDTH))
    if not slots.acquire(blocking=False):
        raise DeliveryFailed("Its earlier deliveries still hang.")
    done: Future[Any] = Future()
    done.set_running_or_notify_cancel()

    def handle() -> None:
        try:
            done.set_result(consumer.handle(event))
        except BaseException as error:
            done.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))
        finally:
            connection.close()
            slots.release()

    threading.Thread(target=contextvars.copy_context().run, args=[handle], name=lane[0], daemon=True).start()
    return await asyncio.wrap_future(done)


def _record(lease: Lease[Delivery], error: str) -> None:
    delivery = lease.row
    if not error:
        changes = {"status": Delivery.State.DELIVERED, "delivered_at": Now()}
    elif delivery.attempts < MAX_ATTEMPTS:
        changes = {"due_at": Now() + pause_after(delivery.attempts)}
    else:
        changes = {"status": Delivery.State.DEAD, "attempts": MAX_ATTEMPTS}
        logger.error("%s is given up after %d attempts: %s", delivery.id, MAX_ATTEMPTS, error)
    lease.update(lease_expires_at=None, last_error=error, **changes)
