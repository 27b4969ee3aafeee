"""Commits the start of an attempt, under the last gates in `gates.py`: approval, limits and budgets."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from apps.approvals import requests
from apps.approvals.models import Approval
from apps.core.http import load
from apps.core.loop import in_database, in_turn, stopping
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.models import Origin
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import Status
from apps.policy import alerts, budgets
from apps.policy.limits import Places
from apps.policy.past import Past, past_of
from apps.ports import gates, one_at_a_time
from apps.ports.clearance import Clearance, HistoryChanged, Outdated
from apps.ports.refusals import Refusal
from apps.ports.targets import Call


class Admitted(NamedTuple):
    clearance: Clearance
    places: Places
    #: What the tightest budget had left for the attempt, or None if none covers it.
    budget_left: Decimal | None


async def admit(recorder: CallRecorder, clearance: Clearance, approval: Approval | None) -> Admitted:
    """If the call's rules read `history`, they judge it again each time that another call gets in first."""
    if (history := clearance.history) is None:
        return await _admit(recorder, clearance, approval)
    async with one_at_a_time.lock_for(recorder.run):
        while True:
            with suppress(HistoryChanged):
                return await _admit(recorder, replace(clearance, history=history), approval)
            history = await in_turn(history.judged_again, past_for(recorder))


def past_for(recorder: CallRecorder) -> Past:
    """A recorded replay's call has the past that it had in the record, in whatever order calls now come."""
    run, recorded = recorder.run, recorder.journal.replay_source.steps.get(recorder.step.key)
    if run.origin == Origin.RECORDED and recorded is not None:
        return past_of(run, recorded.original)
    return past_of(run, recorder.step)


async def end_unsent(recorder: CallRecorder, clearance: Clearance, end: Callable[[], Outcome]) -> Outcome:
    """A call that is not sent has no admission, which would have noticed that `history` has changed."""
    if clearance.history is None:
        return await in_database(end)
    async with one_at_a_time.lock_for(recorder.run):
        await in_turn(clearance.history.judged_again, past_for(recorder))
        return await in_database(end)


async def _admit(recorder: CallRecorder, clearance: Clearance, approval: Approval | None) -> Admitted:
    if recorder.is_continuation:
        # The call already counted against the limits. If the upstream kept it open, it was also charged.
        clearance = replace(clearance, limits=[], budgets=[] if recorder.is_held_open else clearance.budgets)
    await gates.require_approval(recorder, clearance, approval)
    run, admission, in_transaction_hooks = recorder.run, clearance.admission, []
    if clearance.history is not None:
        in_transaction_hooks.append(clearance.history.require_current)
    if approval is not None:
        admission = admission.with_approval(approval.id)
        in_transaction_hooks.append(partial(_use, approval))
    left: list[Decimal] = []
    try:
        async with gates.within_minute_limits(run, clearance) as places:
            checks = partial(gates.checks_in_commit, run, clearance, left.append)
            await recorder.admit(admission, checks, *in_transaction_hooks)
    except Refusal as refusal:
        if isinstance(refusal.error, budgets.Exceeded):
            if clearance.surplus:
                # Other calls have been admitted since the remainder was read.
                raise Outdated from None
            await in_database(alerts.announce_refusal, refusal.error)
        raise
    return Admitted(clearance, places, min(left, default=None))


async def wait_for_room(refusal: budgets.Exceeded, call: Call, *, until: float) -> bool:
    """Waits for other calls' reservations to settle. Returns whether the call should be judged again."""
    load.end_turn()
    while (
        time.monotonic() < until
        and call.client_connected
        and not (call.response_started or stopping.is_set())
    ):
        # At random, so that the calls which wait do not all try at the same moment.
        await asyncio.sleep(random.uniform(0.05, 0.25))  # noqa: S311
        if await refusal.is_decided():
            return True
    return False


def keeps_waiting(recorder: CallRecorder) -> bool:
    """Whether a temporary refusal parks the call instead of failing it.

    A call that someone waits for fails, unless its step is waiting for approval.
    """
    journal = recorder.journal
    return not (journal.has_caller or journal.is_awaited) or recorder.step.status == Status.WAITING_APPROVAL


def _use(approval: Approval) -> None:
    if not requests.use(approval):
        raise Outdated
