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
    """What the gates went by changed while they ran, so they must run again."""


async def decided_approval(entry: CallRecorder) -> Approval | None:
    """The approval that the call has, if it ever asked. Raises if it must still wait, or was refused."""
    return await in_database(_decided_approval, entry) if "approval" in entry.step.decisions else None


def _decided_approval(entry: CallRecorder) -> Approval:
    approval, run = requests.latest_for(entry.step), entry.run
    if (error := requests.refusal_by(approval)) is not None:
        raise Refusal("approval", error, approval.revision)
    lacks_its_caller = run.is_direct and not (run.origin or entry.journal.has_caller or approval.used_at)
    if approval.state == Approval.State.PENDING or lacks_its_caller:
        raise requests.wait_for(approval)
    return approval


async def admit(entry: CallRecorder, clearance: Clearance, approval: Approval | None) -> None:
    if entry.is_continuation:
        # It has been counted, and if it is held open also charged.
        clearance = replace(clearance, limits=[], budgets=[] if entry.is_held_open else clearance.budgets)
    run, admission, ask = entry.run, clearance.admission, clearance.ask
    if ask is not None and (approval is None or not await in_database(requests.covers, approval, run, ask)):
        asked = await in_database(requests.draft, run, entry.step, ask)
        store = partial(requests.store, asked, ask)
        raise await in_database(
            entry.await_approval, _under(admission, asked), requests.wait_for(asked), store
        )
    in_transaction_hooks = []
    if approval is not None:
        admission = _under(admission, approval)
        in_transaction_hooks.append(partial(_use, approval))
    try:
        async with limits.within_minute(clearance.limits, run):
            await entry.admit(admission, partial(_checks, run, clearance), *in_transaction_hooks)
    except Deferral as deferral:
        raise Refusal("limit", deferral, clearance.revision) from None
    except Refusal as refusal:
        if isinstance(refusal.error, budgets.Exceeded):
            if clearance.surplus:
                # Other calls have been admitted since the remainder was read.
                raise Outdated from None
            await in_database(alerts.announce_refusal, refusal.error)
        raise


def keeps_waiting(entry: CallRecorder) -> bool:
    """Whether a refusal that will pass parks the call. One with a caller fails, unless it has an approval."""
    journal = entry.journal
    return not (journal.has_caller or journal.is_awaited) or entry.step.status == Status.WAITING_APPROVAL


def _under(admission: Admission, approval: Approval) -> Admission:
    return replace(admission, decisions={**admission.decisions, "approval": {"id": approval.id}})


def _use(approval: Approval) -> None:
    if not requests.use(approval):
        raise Outdated


def _checks(run: Run, clearance: Clearance, day: date) -> Iterator[Check]:
    workspace, worst_case = clearance.workspace, clearance.admission.worst_case

    def require_fresh(rows: list[Any]) -> None:
        """A look-up or a classifier may have taken long enough for a hold or a budget to be added."""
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
