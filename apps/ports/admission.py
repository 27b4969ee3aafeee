"""The last gates: a person's approval, and then limits and budgets, in the commit that admits the call."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

from apps.approvals import requests
from apps.approvals.models import Approval
from apps.core.db.statements import CompiledQuery
from apps.core.loop import in_database
from apps.ledger.commit.checks import Check
from apps.ledger.journal.call_recorder import Admission, CallRecorder
from apps.ledger.models import Run
from apps.ledger.statuses import Status
from apps.policy import alerts, budgets, limits
from apps.policy.deferrals import Deferral
from apps.ports.gates import Clearance
from apps.ports.refusals import Refusal, gate
from apps.tenancy.models import Workspace

_REVISION = CompiledQuery(lambda one: Workspace.objects.filter(id=one).values_list("revision"), 1)


class Outdated(Exception):
    """Something that the gates relied on changed while they ran, so they must run again."""


async def decided_approval(recorder: CallRecorder) -> Approval | None:
    """Returns the call's approval, if it ever asked for one. Raises if it must still wait, or was refused."""
    return await in_database(_decided_approval, recorder) if "approval" in recorder.step.decisions else None


def _decided_approval(recorder: CallRecorder) -> Approval:
    approval, run = requests.latest_for(recorder.step), recorder.run
    if (error := requests.refusal_by(approval)) is not None:
        raise Refusal("approval", error, approval.revision)
    lacks_its_caller = run.is_direct and not (run.origin or recorder.journal.has_caller or approval.used_at)
    if approval.state == Approval.State.PENDING or lacks_its_caller:
        raise requests.wait_for(approval)
    return approval


async def admit(recorder: CallRecorder, clearance: Clearance, approval: Approval | None) -> None:
    if recorder.is_continuation:
        # The call already counted against the limits. If the upstream kept it open, it was also charged.
        clearance = replace(clearance, limits=[], budgets=[] if recorder.is_held_open else clearance.budgets)
    run, admission, ask = recorder.run, clearance.admission, clearance.ask
    if ask is not None and (approval is None or not await in_database(requests.covers, approval, run, ask)):
        asked = await in_database(requests.draft, run, recorder.step, ask)
        store = partial(requests.store, asked, ask)
        raise await in_database(
            recorder.await_approval, _under(admission, asked), requests.wait_for(asked), store
        )
    in_transaction_hooks = []
    if approval is not None:
        admission = _under(admission, approval)
        in_transaction_hooks.append(partial(_use, approval))
    try:
        async with limits.within_minute(clearance.limits, run):
            await recorder.admit(admission, partial(_checks, run, clearance), *in_transaction_hooks)
    except Deferral as deferral:
        raise Refusal("limit", deferral, clearance.revision) from None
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


def _under(admission: Admission, approval: Approval) -> Admission:
    return replace(admission, decisions={**admission.decisions, "approval": {"id": approval.id}})


def _use(approval: Approval) -> None:
    if not requests.use(approval):
        raise Outdated


def _checks(run: Run, clearance: Clearance, day: date) -> Iterator[Check]:
    workspace, worst_case = clearance.workspace, clearance.admission.worst_case

    def require_fresh(rows: list[Any]) -> None:
        """Rechecks the revision: a hold or a budget may have been added during a slow gate."""
        if rows != [(workspace.revision,)]:
            raise Outdated

    def at(name: str, check: Check) -> Check:
        return replace(check, judge=gate(name, clearance.revision)(check.judge))

    yield Check(_REVISION, (workspace.id,), require_fresh)
    for coverage in clearance.budgets:
        yield at(
            "budget", budgets.check(coverage, run, day, budgets.exact(worst_case.amount), clearance.surplus)
        )
    for limit in clearance.limits:
        if limit.per_day or limit.tokens_per_day:
            yield at("limit", limits.check_day(limit, run, day, worst_case.tokens))
