"""Says which row of `Spend` a call is added to."""

from collections.abc import Sequence

from apps.ledger import digest_keys
from apps.ledger.models import Run


def dimensions_of(run: Run, target: str = "") -> dict[str, str]:
    """The columns of `Spend` that say whose a call is. A meter can filter or divide by any of them."""
    return {
        "workspace_id": run.workspace_id,
        "principal_id": run.principal_id,
        "key_line": run.key_line,
        "lineage": run.lineage,
        "end_user_digest": digest_keys.of_end_user(run.end_user),
        "cost_center": run.cost_center,
        "groups": listed(run.groups),
        "tags": listed(run.tags),
        "target": target,
    }


def listed(names: Sequence[str]) -> str:
    """Spells groups or tags for one column, which then contains `listed([name])` for each of them."""
    return f",{','.join(names)}," if names else ""
