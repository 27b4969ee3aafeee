"""The dimensions that metrics are filtered and grouped by, and their readable values."""

from collections.abc import Sequence
from typing import Any

from django.utils.functional import cached_property

from apps.accounts.models import User
from apps.ledger.models import Subject
from apps.observe.metrics.run_counts import Key
from apps.policy.budgets import keys_named
from apps.tenancy.actors import Actor
from apps.tenancy.cost_centers import UNALLOCATED
from apps.tenancy.keys import visible_keys
from apps.tenancy.models import Membership
from apps.tools.models import Tool

OF_SUBJECTS = ("agent", "workflow")
OF_TARGETS = ("model", "tool")
OF_CALLERS = ("key_id", "group", "cost_center", "member")
DIMENSIONS = (*OF_SUBJECTS, *OF_TARGETS, "source", *OF_CALLERS)


class Names:
    """Resolves the ids in a rollup's key to the names that people filter and group by."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._emails: dict[str, str] = {}

    def asked_in(self, query: dict[str, Any]) -> dict[str, str]:
        """Returns the query's filters, normalised to match what `values` returns.

        It accepts the same alternative forms as the list of runs.
        """
        asked = {name: query[name] for name in DIMENSIONS if name in query}
        if key := asked.get("key_id"):
            asked["key_id"] = keys_named(key).order_by("id").values_list("line", flat=True).last() or key
        if member := asked.get("member"):
            asked["member"] = member.lower() if "@" in member else self._email(member)
        if ":" not in (name := asked.get("tool", ":")):
            asked["tool"] = tool.ref if (tool := Tool.lookup(name)) else name
        return asked

    def values(self, dimension: str, key: Key) -> Sequence[str]:
        """Returns a rollup key's values for one dimension.

        A run belongs to every agent and workflow in its lineage, and to every group that its principal was in
        then.
        """
        match dimension:
            case "agent" | "workflow":
                above = (self._subjects.get(one, ("", "")) for one in key.lineage.split())
                return list({name for kind, name in above if kind == dimension})
            case "model":
                return [key.target.removeprefix("model:")] if key.target.startswith("model:") else []
            case "tool":
                return [key.target] if key.target.startswith(("tool:", "mcp_tool:")) else []
            case "source":
                return [key.door]
            case "key_id":
                return [key.key_line] if key.key_line else []
            case "group":
                return key.groups.split()
            case "cost_center":
                return [key.cost_center or UNALLOCATED]
        return [self._email(key.principal_id)]

    def own_subject(self, key: Key) -> tuple[str, str]:
        """Returns the kind and name of the run's own subject, which is the last in its lineage."""
        return self._subjects.get(key.lineage.rpartition(" ")[2], ("", ""))

    def label(self, dimension: str, value: str) -> str:
        return self._keys.get(value, value) if dimension == "key_id" else value

    def _email(self, user_id: str) -> str:
        self._emails = self._emails or dict(Membership.objects.values_list("user_id", "user__email"))
        if user_id not in self._emails:
            self._emails[user_id] = (
                User.objects.filter(id=user_id).values_list("email", flat=True).first() or user_id
            )
        return self._emails[user_id]

    @cached_property
    def _subjects(self) -> dict[str, tuple[str, str]]:
        return {one: (kind, name) for one, kind, name in Subject.objects.values_list("id", "kind", "name")}

    @cached_property
    def _keys(self) -> dict[str, str]:
        return dict(visible_keys(self._actor).order_by("id").values_list("line", "name"))
