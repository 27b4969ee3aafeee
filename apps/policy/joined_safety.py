"""A workspace's content safety joined with its tenant's. The stricter of the two wins."""

from typing import Any

from apps.policy.detectors import KINDS
from apps.policy.models import Safety
from apps.policy.safety import DIRECTIONS, SAFETY
from apps.policy.screening import Action
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import Workspace

_WEAKEST_FIRST = [action.value for action in Action]


def of_tenant(workspace: Workspace) -> dict[str, Any]:
    """Empty if the tenant has never saved any."""
    return next((row.settings for row in inherited(Safety, workspace)), {})


def in_force(workspace: Workspace) -> dict[str, Any]:
    """The actions and the patterns. Classifiers are not joined, since each is asked."""
    return joined(SAFETY.describe(), of_tenant(workspace))


def joined(own: dict[str, Any], tenants: dict[str, Any]) -> dict[str, Any]:
    if not tenants:
        return own
    actions = {
        side: {kind: max(own[side][kind], tenants[side][kind], key=_WEAKEST_FIRST.index) for kind in KINDS}
        for side in DIRECTIONS
    }
    # A pattern's name is the kind of its findings, so no workspace may reuse one of the tenant's.
    taken = {pattern["name"] for pattern in tenants["patterns"]}
    patterns = [
        {**one, "name": f"workspace:{one['name']}"} if one["name"] in taken else one
        for one in own["patterns"]
    ]
    return {**own, **actions, "patterns": [*tenants["patterns"], *patterns]}
