"""The last gates: a person's approval, and then limits and budgets, in the commit that admits the call."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from apps.approvals import requests
from apps.approvals.models import Approval
from apps.core.locks import lock_names
from apps.core.loop import in_database
from apps.ledger.entries import Admission, Entry
from apps.ledger.models import Run
from apps.ledger.statuses import Status
from apps.policy import alerts, budgets, limits
from apps.policy.deferrals import Deferral
from apps.ports.gates import Clearance
from apps.ports.refusals import Refusal, gate
from apps.tenancy.models import Workspace


class Outdated(Exception):
    """What the gates went by changed while they ran, so they must run again."""


async def decided_approval(entry: Entry) -> Approval | None:
    """The approval that the call has, if it ever asked. Raises if it must still wait, or was refused."""
    return await in_database(_decided_approval, entry) if "approval" in entry.step.decisions else None


def _decided_approval(entry: Entry) -> Approval:
    approval, run = requests.latest_for(entry.step), entry.run
    if (error := requests.refusal_by(approval)) is not None:
        raise Refusal("approval", error, approval.revision)
    lacks_its_caller = run.is_direct and not (run.origin or entry.journal.has_caller or approval.used_at)
    if approval.state == Approval.State.PENDING or lacks_its_caller:
        raise requests.wait_for(approval)
    return approval


async def admit(entry: Entry, clearance: Clearance, approval: Approval | None) -> None:
    if entry.goes_on:
        # It has been counted, and if it is held open also charged.
        clearance = replace(clearance, limits=[], budgets=[] if entry.is_held_open else clearance.budgets)
    run, admission, ask = entry.run, clearance.admission, clearance.ask
    if ask is not None and (approval is None or not await in_database(requests.covers, approval, run, ask)):
        asked = await in_database(requests.draft, run, entry.step, ask)
        store = partial(requests.store, asked, ask)
        raise await in_database(
            entry.await_approval, _under(admission, asked), requests.wait_for(asked), store
        )
    checks: list[Callable[[], object]] = [
        partial(_check_fresh, clearance),
        partial(_check_meters, run, clearance),
    ]
    if approval is not None:
        admission = _under(admission, approval)
        checks.append(partial(_use, approval))
    try:
        async with limits.within_minute(clearance.limits, run):
            await in_database(entry.admit, replace(admission, checks=checks))
    except Deferral as deferral:
        raise Refusal("limit", deferral, clearance.revision) from None
    except Refusal as refusal:
        if isinstance(refusal.error, budgets.Exceeded):
            await in_database(alerts.announce_refusal, refusal.error)
        raise


def keeps_waiting(entry: Entry) -> bool:
    """Whether a refusal that will pass parks the call. One with a caller fails, unless it has an approval."""
    journal = entry.journal
    return not (journal.has_caller or journal.is_awaited) or entry.step.status == Status.WAITING_APPROVAL


def _under(admission: Admission, approval: Approval) -> Admission:
    return replace(admission, decisions={**admission.decisions, "approval": {"id": approval.id}})


def _check_fresh(clearance: Clearance) -> None:
    """A look-up or a classifier may have taken long enough for a hold or a budget to be added."""
    if not Workspace.objects.filter(
        id=clearance.workspace.id, revision=clearance.workspace.revision
    ).exists():
        raise Outdated


def _use(approval: Approval) -> None:
    if not requests.use(approval):
        raise Outdated


def _check_meters(run: Run, clearance: Clearance) -> None:
    daily = [limit for limit in clearance.limits if limit.per_day or limit.tokens_per_day]
    # By name, so that processes with different revisions of a budget still take turns.
    pots = [f"{run.workspace_id} {found.budget.name} {found.share_of(run)}" for found in clearance.budgets]
    lock_names([*pots, *(limits.counter_of(limit, run) for limit in daily)])
    with gate("budget", clearance.revision):
        for coverage in clearance.budgets:
            budgets.check(coverage, run, budgets.exact(clearance.admission.worst_case.amount))
    with gate("limit", clearance.revision):
        for limit in daily:
            limits.check_day(limit, run)
