"""Recognises the repeat of a request whose client hung up, when it has no idempotency key.

The hang-up leaves an `OpenCall` for the request's run. An equal request gets that run instead of a new one,
and the row goes once a client has had its answer.

A client can send its repeat sooner than the hang-up can be committed. So a request first waits for any equal
one's hang-up: in this process through `_watched`, and in others through `requests_in_flight`.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from django.utils.functional import cached_property

from apps.core.crypto import keyring
from apps.core.data.canonical import canonical
from apps.core.db import outages
from apps.core.db.reads import read
from apps.core.db.statements import CompiledQuery
from apps.core.errors import Code, SoitError
from apps.core.http.asgi import cancel_when
from apps.core.loop import in_database, offload_if_large
from apps.core.scope import in_workspace
from apps.ledger.actions import requests_in_flight
from apps.ledger.models import OpenCall, RequestInFlight, Run
from apps.tenancy.actors import Actor

#: How long an outcome waits for a client that hung up.
KEPT_FOR = timedelta(minutes=10)
#: The longest that a request waits for other requests' hang-ups to be recorded.
RECORDING_SECONDS = 30

#: This process's requests that a hang-up may yet leave open, by workspace, principal and target.
_watched: dict[tuple[str, str, str], set["ClientRequest"]] = {}
_lock = threading.Lock()


def _earlier_requests(principal_id: str, target: str, digest: str, process: str) -> QuerySet[Any, Any]:
    whose = {"principal_id": principal_id, "target": target}
    elsewhere = RequestInFlight.objects.filter(**whose, request_digest=digest).exclude(process=process)
    return OpenCall.objects.filter(**whose).values_list("id").union(elsewhere.values_list("id"), all=True)[:1]


_ANY_EARLIER_REQUEST = CompiledQuery(_earlier_requests, 4)


async def has_open_calls(actor: Actor, target: str) -> bool:
    """If not, a request to that target that changes nothing repeats no other."""
    return bool(await read(_ANY_EARLIER_REQUEST, actor.user_id, target, "", ""))


@dataclass(eq=False)
class ClientRequest:
    """A request that its client may give up on, and send again."""

    actor: Actor
    #: What is called: a tool's or a model's ref, or a route's path.
    target: str
    #: All that a repeat must have in common with it, as JSON values.
    content: Any
    hung_up: asyncio.Event
    _unwatched: Future[None] = field(init=False)
    _watches: int = field(default=0, init=False)
    _is_recorded: bool = field(default=False, init=False)
    _recording: threading.Lock = field(default_factory=threading.Lock, init=False)

    @property
    def has_unrecorded_hang_up(self) -> bool:
        return self.hung_up.is_set() and not self._is_recorded

    @contextmanager
    def watched(self) -> Iterator[None]:
        """If the client hangs up during the block, its repeat waits for `record` or for the block's end."""
        self._watches += 1
        if self._watches == 1 and not self._is_recorded:
            self._unwatched = Future()
            # Once it runs, a waiter that is canceled cannot cancel it for the others.
            self._unwatched.set_running_or_notify_cancel()
            with _lock:
                _watched.setdefault(self._key, set()).add(self)
        try:
            yield
        finally:
            self._watches -= 1
            if not self._watches:
                self._stop_watching()

    @asynccontextmanager
    async def recording_a_hang_up(self, record: Callable[[], None]) -> AsyncIterator[None]:
        """Like `watched`, and calls `record` in a database thread once the client hangs up."""

        async def keep() -> None:
            await self.hung_up.wait()
            await self.record_any_hang_up(record)

        with self.watched():
            keeper = asyncio.create_task(keep())
            try:
                yield
            finally:
                if not self.hung_up.is_set():
                    keeper.cancel()
                else:
                    try:
                        await asyncio.wait([keeper])
                    finally:
                        # The hang-up may also cancel this task, and must still be recorded.
                        await keeper

    async def record_any_hang_up(self, record: Callable[[], None]) -> None:
        if self.has_unrecorded_hang_up:
            with in_workspace(self.actor.workspace.id), suppress(*outages.ERRORS):
                await in_database(record)

    def unrecorded_hang_ups(self) -> list[Future[None]]:
        """The hang-ups in this process to wait for, before `repeated_run`. Usually there are none."""
        with _lock:
            others = _watched.get(self._key, ())
            return [one._unwatched for one in others if one.has_unrecorded_hang_up]

    async def announce(self) -> bool:
        """Tells other processes of this write, for as long as it is `watched`.

        Returns whether it may repeat an earlier request. If so, `wait_for_other_processes` comes next.
        """
        whose, process = (self.actor.user_id, self.target), requests_in_flight.this_process()
        digests = await offload_if_large(self.content, lambda: self._digests)
        row = RequestInFlight(
            principal_id=self.actor.user_id, target=self.target, request_digest=digests[0], process=process
        )
        _, *found = await asyncio.gather(
            requests_in_flight.add(row, hung_up=self.hung_up, until=self._unwatched),
            *(read(_ANY_EARLIER_REQUEST, *whose, digest, process) for digest in digests),
        )
        return any(found)

    async def wait_for_other_processes(self) -> None:
        """Waits until each equal request's client is known to be connected, or its hang-up is committed."""
        rows = RequestInFlight.objects.filter(principal_id=self.actor.user_id, target=self.target)
        if asked := await in_database(requests_in_flight.ask, rows.filter(request_digest__in=self._digests)):
            await cancel_when(self.hung_up, asyncio.create_task(requests_in_flight.wait_for_replies(asked)))

    def require_client(self) -> None:
        """Nothing is started for a client that has left, since its repeat may have been served already."""
        if self.hung_up.is_set():
            raise SoitError(Code.CANCELED, "The client left before its request was started.")

    def repeated_run(self) -> Run | None:
        """The run that an equal request started, and whose client hung up."""
        self.require_client()
        rows = OpenCall.objects.filter(principal_id=self.actor.user_id, target=self.target)
        if not rows.exists():
            return None
        rows.filter(expires_at__lt=timezone.now(), run__ended_at__isnull=False).delete()
        equal = list(rows.filter(request_digest__in=self._digests).order_by("is_awaited", "id"))
        # Several equal requests may have been cut off together, and each repeat should get a run of its own.
        claimed = (one for one in equal if rows.filter(id=one.id, is_awaited=False).update(is_awaited=True))
        found = next(claimed, equal[0] if equal else None)
        return None if found is None else found.run

    def record(self, run_id: str | None) -> None:
        """If the client has hung up, keeps this run for its repeat. With None, a repeat is a new request."""
        with self._recording:
            if self.has_unrecorded_hang_up:
                if run_id is not None:
                    self._keep(run_id)
                # Only once: a second time could bring back a row that the repeat has closed.
                self._is_recorded = True
                self._stop_watching()

    def note_answer(self, run: Run) -> None:
        """Closes a repeated run whose answer is about to be sent, or keeps the run if its client has left."""
        with self._recording:
            if run.is_repeat and not self.hung_up.is_set():
                close(run)
        self.record(run.id)

    def _keep(self, run_id: str) -> None:
        expires_at = timezone.now() + KEPT_FOR
        # A row with no expiry waits for a person, and stays until its outcome is collected.
        OpenCall.objects.filter(run_id=run_id).exclude(expires_at=None).update(
            expires_at=expires_at, is_awaited=False
        )
        kept = OpenCall(
            run_id=run_id,
            principal_id=self.actor.user_id,
            target=self.target,
            request_digest=self._digests[0],
            expires_at=expires_at,
        )
        OpenCall.objects.bulk_create([kept], ignore_conflicts=True)

    @cached_property
    def _key(self) -> tuple[str, str, str]:
        return self.actor.workspace.id, self.actor.user_id, self.target

    @cached_property
    def _digests(self) -> list[str]:
        return keyring.digests(canonical([*self._key, self.content]))

    def _stop_watching(self) -> None:
        with _lock:
            if self not in (others := _watched.get(self._key, set())):
                return
            others.remove(self)
            if not others:
                del _watched[self._key]
        self._unwatched.set_result(None)


async def wait_for_hang_ups(unrecorded: list[Future[None]]) -> None:
    if unrecorded:
        await asyncio.wait(map(asyncio.wrap_future, unrecorded), timeout=RECORDING_SECONDS)


def close(run: Run) -> None:
    """Notes that a client has the run's answer, so that the next equal request is a new one."""
    OpenCall.objects.filter(run=run).exclude(request_digest=OpenCall.HELD_ANSWER).delete()
