"""Commits the start of an attempt, under the last gates in `gates.py`: approval, limits and budgets."""

import asyncio
import random
import time
from dataclasses import replace
from functools import partial

from apps.approvals import requests
from apps.approvals.models import Approval
from apps.core.http import load
from apps.core.loop import in_database, stopping
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.statuses import Status
from apps.policy import alerts, budgets
from apps.ports import gates
from apps.ports.gates import Clearance, Outdated
from apps.ports.refusals import Refusal
from apps.ports.targets import Call


async def admit(recorder: CallRecorder, clearance: Clearance, approval: Approval | None) -> None:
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
    try:
        async with gates.within_minute_limits(run, clearance):
            await recorder.admit(
                admission, partial(gates.checks_in_commit, run, clearance), *in_transaction_hooks
            )
    except Refusal as refusal:
        if isinstance(refusal.error, budgets.Exceeded):
            if clearance.surplus:
                # Other calls have been admitted since the remainder was read.
                raise Outdated from None
            await in_database(alerts.announce_refusal, refusal.error)
        raise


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
