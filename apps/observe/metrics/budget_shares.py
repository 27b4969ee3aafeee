"""One budget in full: its usage as a whole, and that of each member, or whatever else has a share of it."""

from contextlib import suppress
from dataclasses import dataclass, replace

from apps.accounts.models import User
from apps.ledger import digest_keys
from apps.observe.costs import reading, reports
from apps.observe.metrics.budget_forecast import BudgetUsage, usage_now
from apps.policy.budgets import Coverage
from apps.policy.models import Budget
from apps.tenancy.actors import Actor
from apps.tenancy.cost_centers import UNALLOCATED
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action

MOST_SHARES = 100


@dataclass(frozen=True)
class BudgetReport:
    #: Of all its shares together.
    whole: BudgetUsage
    #: For a budget with `per`, those that have spent most, in falling order. Each `share` is a name.
    shares: list[BudgetUsage]
    has_more_shares: bool


def report_on(actor: Actor, budget: Budget, most: int = MOST_SHARES) -> BudgetReport | None:
    """None for a budget without a total. It reads the budget's counters, and no runs."""
    actor.require(Action.AUDIT)
    if not budget.has_a_total:
        return None
    coverage = Coverage.of(budget)
    largest = coverage.largest_shares(most + 1) if budget.per else {}
    shares = [usage_now(budget, usage, share) for share, usage in largest.items()][:most]
    names = _names(budget, [one.share for one in shares])
    shares = [replace(one, share=names.get(one.share, one.share)) for one in shares]
    return BudgetReport(usage_now(budget, coverage.usage()), shares, len(largest) > most)


def with_end_users_named(actor: Actor, report: BudgetReport) -> BudgetReport:
    """A budget knows an end user only by a digest, and the sums of costs have the names.

    A tenant's admins are not told those names, and nobody is told one that has been erased.
    """
    budget = report.whole.budget
    if budget.per != Budget.Per.END_USER or not report.shares or actor.workspace.is_management:
        return report
    period = {"from": report.whole.since} if report.whole.since else {}
    query = {"group_by": "end_user", "limit": reports.MOST_ROWS, **period}
    names = {}
    # With more sums than a report may read, the shares keep their digests.
    with suppress(reading.TooManySums):
        named = filter(None, (row["end_user"] for row in reports.report(actor, query)["results"]))
        names = {_unnamed(digest_keys.of_end_user(name)): name for name in named}
    return replace(
        report, shares=[replace(one, share=names.get(one.share, one.share)) for one in report.shares]
    )


def _names(budget: Budget, shares: list[str]) -> dict[str, str]:
    match budget.per:
        case Budget.Per.MEMBER:
            return dict(User.objects.filter(id__in=shares).values_list("id", "email"))
        case Budget.Per.WORKSPACE:
            return dict(Workspace.objects.filter(id__in=shares).values_list("id", "name"))
        case Budget.Per.MODEL:
            return {share: share.removeprefix("model:") for share in shares}
        case Budget.Per.END_USER:
            return {share: _unnamed(share) if share else "no end user" for share in shares}
    return {"": UNALLOCATED}


def _unnamed(digest: str) -> str:
    return f"end user {digest[:12]}"
