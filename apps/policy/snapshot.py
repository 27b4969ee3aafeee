"""A workspace's whole policy, ready to judge calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.utils.functional import cached_property

from apps.core.scope import in_workspace
from apps.egress.policy import EgressPolicy, load_policy
from apps.egress.services import tenant_lists
from apps.policy import holds, joined_safety, meters
from apps.policy.budgets import Coverage, binding, keys_named
from apps.policy.conditions import reads_history
from apps.policy.models import Hold, Limit, Rule
from apps.policy.safety import screens_for
from apps.policy.screening import Screen
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import TENANT_PREFIX, Group, Workspace
from apps.tenancy.snapshots import per_revision


@dataclass(frozen=True)
class Policy:
    egress: EgressPolicy
    rules: Sequence[Rule]
    limits: Sequence[Limit]
    budgets: Sequence[Coverage]
    holds: Mapping[str, Hold]
    safety: dict[str, Any]
    #: The settings of the tenant's and the workspace's, each with the lists that its requests must pass.
    classifiers: Sequence[tuple[dict[str, Any], EgressPolicy]]
    groups: Sequence[Group]

    @cached_property
    def screens(self) -> dict[str, Screen]:
        return screens_for(self.safety)

    def reads_history_for(self, ref: str) -> bool:
        return any(reads_history(rule.when) and rule.covers(ref) for rule in self.rules)

    def groups_of(self, email: str) -> list[str]:
        return [group.name for group in self.groups if email in group.principals]


def load(workspace: Workspace) -> Policy:
    limits = [*Limit.objects.order_by("name"), *inherited(Limit, workspace)]
    for limit in limits:
        if limit.api_key:
            limit.key_lines = tuple(sorted(set(keys_named(limit.api_key).values_list("line", flat=True))))
    egress, safety = load_policy(workspace), joined_safety.in_force(workspace)
    return Policy(
        egress=egress,
        rules=[*inherited(Rule, workspace), *Rule.objects.order_by("name")],
        limits=limits,
        budgets=binding(workspace),
        holds=holds.load(workspace),
        safety=safety,
        classifiers=[
            *_tenants_classifier(workspace),
            *([(safety["classifier"], egress)] if safety["classifier"] else []),
        ],
        groups=list(Group.objects.order_by("name")),
    )


def _tenants_classifier(workspace: Workspace) -> list[tuple[dict[str, Any], EgressPolicy]]:
    """It goes by the tenant's lists alone, so that no workspace can block it."""
    if not (settings := joined_safety.of_tenant(workspace).get("classifier")):
        return []
    secret = settings["secret_id"] and TENANT_PREFIX + settings["secret_id"]
    return [({**settings, "secret_id": secret}, EgressPolicy.of(tenant_lists(workspace)))]


def _load_for_calls(workspace: Workspace) -> Policy:
    policy = load(workspace)
    if policy.budgets or policy.limits:
        meters.note_complete_counters()
    if any(one.budget.is_inherited for one in policy.budgets):
        with in_workspace(workspace.management_id):
            meters.note_complete_counters()
    return policy


present_policy = per_revision(_load_for_calls)
