"""A workspace's whole policy, ready to judge calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.utils.functional import cached_property

from apps.core.scope import in_workspace
from apps.egress.policy import EgressPolicy, load_policy
from apps.policy import holds, meters
from apps.policy.budgets import Coverage, binding, keys_named
from apps.policy.conditions import reads_history
from apps.policy.definitions import inherited_limits
from apps.policy.models import Hold, Limit, Rule
from apps.policy.safety import SAFETY, screens_for
from apps.policy.screening import Screen
from apps.tenancy.models import Group, Workspace
from apps.tenancy.snapshots import per_revision


@dataclass(frozen=True)
class Policy:
    egress: EgressPolicy
    rules: Sequence[Rule]
    limits: Sequence[Limit]
    budgets: Sequence[Coverage]
    holds: Mapping[str, Hold]
    safety: dict[str, Any]
    groups: Sequence[Group]

    @cached_property
    def screens(self) -> dict[str, Screen]:
        return screens_for(self.safety)

    def reads_history_for(self, ref: str) -> bool:
        return any(reads_history(rule.when) and rule.covers(ref) for rule in self.rules)

    def groups_of(self, email: str) -> list[str]:
        return [group.name for group in self.groups if email in group.principals]


def load(workspace: Workspace) -> Policy:
    limits = [*Limit.objects.order_by("name"), *inherited_limits(workspace.tenant_id)]
    for limit in limits:
        if limit.api_key:
            limit.key_lines = tuple(sorted(set(keys_named(limit.api_key).values_list("line", flat=True))))
    return Policy(
        egress=load_policy(workspace),
        rules=list(Rule.objects.order_by("name")),
        limits=limits,
        budgets=binding(workspace),
        holds=holds.load(),
        safety=SAFETY.describe(),
        groups=list(Group.objects.order_by("name")),
    )


def _load_for_calls(workspace: Workspace) -> Policy:
    policy = load(workspace)
    if policy.budgets or policy.limits:
        meters.note_complete_counters()
    if any(one.budget.is_inherited for one in policy.budgets):
        with in_workspace(workspace.management_id):
            meters.note_complete_counters()
    return policy


present_policy = per_revision(_load_for_calls)
