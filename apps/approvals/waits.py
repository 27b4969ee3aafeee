"""Waits for approvers' decisions, with no thread and no query of its own."""

import asyncio
from collections.abc import Collection
from contextlib import ExitStack, suppress
from functools import partial

from apps.approvals.models import Approval
from apps.core.db.polls import SharedPoll
from apps.core.http import load
from apps.core.http.asgi import cancel_when
from apps.core.loop import waits_end


def _pending_among(ids: list[str]) -> dict[str, bool]:
    pending = Approval.objects.filter(Approval.having(Approval.State.PENDING), id__in=ids)
    return dict.fromkeys(pending.values_list("id", flat=True), True)


_poll = SharedPoll(_pending_among, seconds=0.25)


async def until_decided(ids: Collection[str], seconds: float, *, hung_up: asyncio.Event) -> None:
    """Returns once none is pending, the time is up, the client leaves or the process must stop."""
    pending, is_over = set(ids), asyncio.Event()

    def note(approval_id: str, is_pending: bool | None) -> None:
        if not is_pending:
            pending.discard(approval_id)
        if not pending or waits_end.is_set():
            is_over.set()

    async def wait() -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(is_over.wait(), seconds)

    load.end_turn()
    with ExitStack() as watches:
        for approval_id in ids:
            watches.enter_context(_poll.watching(approval_id, partial(note, approval_id)))
        await cancel_when(hung_up, asyncio.create_task(wait()))
