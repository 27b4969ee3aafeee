"""What figures are narrowed and split by, and the names that people know for each."""

from collections.abc import Sequence
from functools import cached_property

from apps.accounts.models import User
from apps.ledger.models import Subject
from apps.observe.figures.counting import Key
from apps.tenancy.models import ApiKey, Group, Membership

OF_SUBJECTS = ("agent", "workflow")
OF_TARGETS = ("model", "tool")
OF_CALLERS = ("key_id", "group", "member")
DIMENSIONS = (*OF_SUBJECTS, *OF_TARGETS, "source", *OF_CALLERS)


class Names:
    def __init__(self) -> None:
        self._emails: dict[str, str] = {}

    def values(self, dimension: str, key: Key) -> Sequence[str]:
        """A run is of each agent and workflow above it, and of each group that its principal is in now."""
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
                return [
                    name for name, members in self._groups.items() if self._email(key.principal_id) in members
                ]
        return [self._email(key.principal_id)]

    def own_subject(self, key: Key) -> tuple[str, str]:
        """Its kind and its name."""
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
    def _groups(self) -> dict[str, set[str]]:
        return {group.name: set(group.members) for group in Group.objects.all()}

    @cached_property
    def _keys(self) -> dict[str, str]:
        return dict(ApiKey.objects.order_by("id").values_list("line", "name"))
