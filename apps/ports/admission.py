"""Commits the start of an attempt, under the last gates in `gates.py`: approval, limits and budgets."""

from dataclasses import replace
from functools import partial

from apps.approvals import requests
from apps.approvals.models import Approval
from apps.core.loop import in_database
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.statuses import Status
from apps.policy import alerts, budgets
from apps.ports import gates
from apps.ports.gates import Clearance, Outdated
from apps.ports.refusals import Refusal


async def admit(recorder: CallRecorder, clearance: Clearance, approval: Approval | None) -> None:
    if recorder.is_continuation:
        # The call already counted against the limits. If the upstream kept it open, it was also charged.
        clearance = replace(clearance, limits=[], budgets=[] if recorder.is_held_open else clearance.budgets)
    await gates.require_approval(recorder, clearance, approval)
    run, admission, in_transaction_hooks = recorder.run, clearance.admission, []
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


def keeps_waiting(recorder: CallRecorder) -> bool:
    """Whether a temporary refusal parks the call instead of failing it.

    A call that someone waits for fails, unless its step is waiting for approval.
    """
    journal = recorder.journal
    return not (journal.has_caller or journal.is_awaited) or recorder.step.status == Status.WAITING_APPROVAL


def _use(approval: Approval) -> None:
    if not requests.use(approval):
        raise Outdated
