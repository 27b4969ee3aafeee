"""The clock's job that sends what each stream has not sent yet.

A position moves only once the receiver has answered, so a crash repeats a batch and never loses one. Each
stream has one request out at a time, and holds no thread or database connection while it waits.
"""

import logging
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import Future, wait
from datetime import timedelta
from http import HTTPStatus
from typing import Any

from django.db.models import F
from django.db.models.functions import Now
from django.utils import timezone

from apps.core import loop
from apps.core.db import leases, outages
from apps.core.db.leases import Lease, LeaseLost
from apps.core.loop import in_database, in_turn
from apps.core.scope import in_workspace, unscoped
from apps.outbox.dispatch import LONGEST_PAUSE_SECONDS as LONGEST_RETRY_AFTER_SECONDS
from apps.oversight.models import Cursor, SiemStream
from apps.oversight.siem import backlog, events
from apps.oversight.siem.events import Event
from apps.oversight.siem.formats import Receipt
from apps.oversight.siem.positions import (
    LogHead,
    Pause,
    Position,
    covered_by,
    logs_of,
    pause_in,
    position_in,
    ready,
)
from apps.oversight.siem.receivers import NotTaken, Receiver
from apps.tenancy.models import Workspace

logger = logging.getLogger(__name__)

LONGEST_PAUSE_SECONDS = 300
#: Some of Splunk's collectors take 1,000,000. Datadog takes 5 MB, and OTLP suggests 20 MiB.
MOST_BYTES = 900_000
#: For one tenant's ordinary workspaces. The tenant's own streams are apart, so that none can delay them.
MOST_AT_ONCE = 32
#: After this long, a stream with a backlog makes way for others.
TURN_SECONDS = 20

#: The statuses by which a receiver refuses what was sent, so that less of it may pass. A firewall says 403.
_ABOUT_THE_DATA = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)
_OWN_FAULT = "SOIT could not send it. The clock's log has the details."

#: The turns in progress, each with the workspace whose stream it is.
_turns: dict[Future[None], Workspace] = {}


def send_due() -> None:
    """Starts a turn for each stream that is behind, and waits for none of them."""
    for turn in [turn for turn in _turns if turn.done()]:
        del _turns[turn]
    busy = Counter(one.tenant_id for one in _turns.values() if not one.is_management)
    for cursor in _due_and_behind():
        workspace = cursor.workspace
        is_crowded = not workspace.is_management and busy[workspace.tenant_id] >= MOST_AT_ONCE
        if is_crowded or backlog.is_on_hold(workspace):
            continue
        with in_workspace(workspace.id):
            if (lease := leases.take(Cursor.objects.filter(id=cursor.id))) is not None:
                _turns[loop.submit(_take_turn(lease))] = workspace
                busy[workspace.tenant_id] += not workspace.is_management


def finish() -> None:
    """Gives the requests that are out a moment to be answered. Another clock repeats the rest."""
    for turn in wait(list(_turns), timeout=2).not_done:
        turn.cancel()


def pause_after(failures: int, retry_after: float | None) -> timedelta:
    backoff = min(2 ** min(failures - 1, 20), LONGEST_PAUSE_SECONDS) * random.uniform(0.8, 1)  # noqa: S311
    return timedelta(seconds=max(backoff, min(retry_after or 0, LONGEST_RETRY_AFTER_SECONDS)))


def _due_and_behind() -> list[Cursor]:
    """Those that have waited longest come first. With nothing to send, this is all that a tick does."""
    with unscoped():
        due = Cursor.objects.filter(leases.takeable())
        if not (cursors := list(due.select_related("workspace").defer("last_error").order_by("due_at"))):
            return []
    workspaces = Workspace.objects.filter(tenant_id__in={cursor.workspace.tenant_id for cursor in cursors})
    heads = logs_of(workspaces)
    management_ids = {one.id: one.management_id for one in workspaces.only("tenant_id")}
    logs = defaultdict(list)
    for log in heads:
        for owner_id in {log.workspace_id, management_ids[log.workspace_id]}:
            logs[owner_id].append(log)
    return [cursor for cursor in cursors if ready(cursor, logs[cursor.workspace_id])]


async def _take_turn(lease: Lease[Cursor]) -> None:
    turn = _Turn(lease)
    try:
        with leases.renewing(lease):
            try:
                await turn.run()
                ending: dict[str, Any] = {"due_at": Now(), "failures": 0}
            except NotTaken as refusal:
                ending = turn.failure(refusal.error.message, refusal.retry_after)
            except (LeaseLost, *outages.ERRORS):
                raise
            except Exception:
                logger.exception("The SIEM stream %s failed", lease.row.stream_id)
                ending = turn.failure(_OWN_FAULT, None)
            await in_database(lease.update, lease_expires_at=None, **ending)
    except (LeaseLost, *outages.ERRORS) as error:
        logger.info("The SIEM stream %s is left for later: %r", lease.row.stream_id, error)


def _is_about_the_data(refusal: NotTaken) -> bool:
    return refusal.status in _ABOUT_THE_DATA and not refusal.retry_after


class _Turn:
    def __init__(self, lease: Lease[Cursor]) -> None:
        self._lease, self._cursor = lease, lease.row
        self._ends = time.monotonic() + TURN_SECONDS
        #: The most events in a request. It shrinks when the receiver refuses a batch.
        self._size = events.MOST_EVENTS
        #: The logs that had been refused before this turn, whose events may now go in a shorter form.
        self._refused_before = set(self._cursor.pauses)

    async def run(self) -> None:
        logs = await in_turn(self._logs_ready)
        # So that no workspace's backlog, and no event that is refused, always comes before the others.
        random.shuffle(logs)
        while logs and not self._is_over():
            log = logs.pop(0)
            try:
                await self._send_page(log)
            except NotTaken as refusal:
                if not _is_about_the_data(refusal):
                    raise
                await self._pause(log, refusal.error.message)
            except (LeaseLost, *outages.ERRORS):
                raise
            except Exception:
                logger.exception("The SIEM stream %s failed on the log %s", self._cursor.stream_id, log.id)
                await self._pause(log, _OWN_FAULT)
            else:
                logs += ready(self._cursor, [log])

    def failure(self, message: str, retry_after: float | None) -> dict[str, Any]:
        failures = self._cursor.failures + 1
        due_at = Now() + pause_after(failures, retry_after)
        return {"failures": failures, "due_at": due_at, "last_error": message, "last_error_at": Now()}

    def _is_over(self) -> bool:
        return loop.stopping.is_set() or time.monotonic() >= self._ends

    def _logs_ready(self) -> list[LogHead]:
        return ready(self._cursor, logs_of(covered_by(self._cursor.workspace)))

    def _read(self, log: LogHead) -> tuple[Receiver, events.Page]:
        if (stream := SiemStream.objects.filter(id=self._cursor.stream_id).first()) is None:
            raise LeaseLost
        return Receiver.of(stream), events.read(log, position_in(self._cursor, log.id), stream.topics)

    async def _send_page(self, log: LogHead) -> None:
        receiver, page = await in_turn(self._read, log)
        if not (left := page.events):
            await self._advance(log, page.end)
        while left:
            batch = [event for event, _ in left[: self._size]]
            if (outcome := await self._offer(receiver, log, batch)) is None:
                continue
            sent, left = left[: len(batch)], left[len(batch) :]
            await self._advance(log, sent[-1][1] if left else page.end, **outcome)
            if self._is_over():
                return

    async def _offer(self, receiver: Receiver, log: LogHead, batch: list[Event]) -> dict[str, Any] | None:
        """Returns what to record, or None if fewer events should be offered."""
        body = await in_turn(receiver.encode, batch)
        if len(body) > MOST_BYTES and len(batch) > 1:
            self._size = len(batch) // 2
            return None
        self._lease.check()
        error = ""
        try:
            receipt = await receiver.post(batch, body)
        except NotTaken as refusal:
            if not _is_about_the_data(refusal):
                raise
            if len(batch) > 1:
                self._size = max(len(batch) // 4, 1)
                return None
            if log.id not in self._refused_before:
                raise
            receipt, self._size = await self._offer_less(receiver, batch[0]), events.MOST_EVENTS
            error = f"The event {batch[0]['id']} was sent only in part. {refusal.error.message}"
        self._cursor.failures, rejected = 0, min(receipt.rejected, len(batch))
        outcome = {"failures": 0, "delivered": F("delivered") + len(batch) - rejected, "delivered_at": Now()}
        if rejected:
            message = f"It dropped {rejected} of the {len(batch)} events from {batch[0]['time']} on."
            error = f"{message} It said: {receipt.message}" if receipt.message else message
            outcome["rejected"] = F("rejected") + rejected
        return outcome | ({"last_error": error, "last_error_at": Now()} if error else {})

    async def _offer_less(self, receiver: Receiver, event: Event) -> Receipt:
        *fuller, barest = events.shorter_forms(event)
        for form in fuller:
            try:
                return await receiver.post([form], receiver.encode([form]))
            except NotTaken as refusal:
                if not _is_about_the_data(refusal):
                    raise
        return await receiver.post([barest], receiver.encode([barest]))

    async def _pause(self, log: LogHead, message: str) -> None:
        failures, self._size = pause_in(self._cursor, log.id).failures + 1, events.MOST_EVENTS
        until = timezone.now() + pause_after(failures, None)
        self._cursor.pauses[log.id] = list(Pause(failures, until.timestamp()))
        await in_database(
            self._lease.update, pauses=self._cursor.pauses, last_error=message, last_error_at=Now()
        )

    async def _advance(self, log: LogHead, position: Position, **outcome: Any) -> None:
        cursor = self._cursor
        cursor.positions[log.id] = list(position)
        cursor.pauses.pop(log.id, None)
        await in_database(self._lease.update, positions=cursor.positions, pauses=cursor.pauses, **outcome)
