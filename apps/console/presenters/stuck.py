"""What cannot go on as the workspace is set up: approvals that nobody can give, and runs that cannot start.

The overview lists these. They are compared before and after every form, so the page that causes one warns.
"""

from collections.abc import Collection, Iterator

from django.urls import reverse

from apps.accounts.models import name_for_reading
from apps.approvals import services as approvals
from apps.approvals.models import Approval
from apps.approvals.requests import requirements_of
from apps.approvals.requirements import Person, Requirement
from apps.console.presenters.attention import Notice
from apps.policy.models import Rule
from apps.schedules import problems
from apps.schedules.definitions import SCHEDULES, TRIGGERS
from apps.schedules.models import Starter
from apps.tenancy.actors import Actor

_MOST_APPROVALS = 200


def because_of_settings(actor: Actor) -> list[Notice]:
    starters = (_about(row, problem) for row, problem in problems.in_settings(_starters(actor)))
    return [*_lacking_approvers(actor), *starters]


def new_since(before: Collection[Notice], actor: Actor) -> list[Notice]:
    return [notice for notice in because_of_settings(actor) if notice not in before]


def now(actor: Actor) -> list[Notice]:
    """Adds the schedules and triggers whose last time or delivery went wrong for another reason."""
    found = because_of_settings(actor)
    listed = {notice.url for notice in found}
    lately = (_about(row, problem) for row in _starters(actor) if (problem := problems.in_history(row)))
    return [*found, *(notice for notice in lately if notice.url not in listed)]


def _starters(actor: Actor) -> list[Starter]:
    """In an archived workspace they are meant to start nothing."""
    rows = (section.visible(actor).filter(workspace__archived_at=None) for section in (SCHEDULES, TRIGGERS))
    return [row for found in rows for row in found.order_by("name")]


def _about(row: Starter, problem: str) -> Notice:
    kind = row._meta.model_name
    state = "cannot start its runs" if kind == "schedule" else "is refusing deliveries"
    url = reverse(f"console:{kind}", args=[row.name])
    return Notice(f"The {kind} {row}", url, f" {state}. {problem}", "error")


def _lacking_approvers(actor: Actor) -> Iterator[Notice]:
    rules = list(
        Rule.objects.filter(action=Rule.Action.REQUIRE_APPROVAL, mode=Rule.Mode.ENFORCE).order_by("name")
    )
    pending = approvals.visible_approvals(actor).filter(Approval.having(Approval.State.PENDING))
    waiting = list(pending.prefetch_related(None).order_by("id")[:_MOST_APPROVALS])
    people = approvals.everyone() if rules or waiting else []
    for rule in rules:
        need = Requirement.of(rule)
        if (able := sum(map(need.names, people))) < need.count:
            lack = f"needs {need.count} approvers, and has {able}" if able else "has no approver"
            url = reverse("admin:policy_rule_change", args=[rule.id])
            yield Notice(f"The rule {rule}", url, f" {lack}, so its calls wait until they expire.", "error")
    for approval in waiting:
        if not all(_can_be_met(need, approval, people) for need in requirements_of(approval)):
            url = reverse("admin:approvals_approval_change", args=[approval.id])
            text = (
                f" by {name_for_reading(approval.run.principal)} waits, and too few members may approve it."
            )
            yield Notice(f"A request for {approval.target}", url, text, "error")


def _can_be_met(need: Requirement, approval: Approval, people: list[Person]) -> bool:
    able = 0
    for person in filter(need.names, people):
        able += need.rule in approvals.rules_for(person, approval)
        if able >= need.count:
            return True
    return False
