"""Who must approve a call. No I/O."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Person:
    user_id: str
    email: str
    role: str
    groups: Collection[str]


@dataclass(frozen=True)
class Requirement:
    """The approvers that one rule requires, as the rule stood when the call was made."""

    rule: str
    description: str
    roles: Sequence[str]
    groups: Sequence[str]
    members: Sequence[str]
    count: int
    allow_self_approval: bool
    expires_in_seconds: int
    #: The names of the arguments that notifications may show.
    notify_arguments: Sequence[str] = ()

    @classmethod
    def of(cls, rule: Any) -> "Requirement":
        names = ("description", "allow_self_approval", "expires_in_seconds", "notify_arguments")
        settings = {name: getattr(rule, name) for name in names}
        return cls(rule=rule.full_name, **settings, **rule.approvers)

    def names(self, person: Person) -> bool:
        in_a_group = any(group in self.groups for group in person.groups)
        return person.role in self.roles or person.email in self.members or in_a_group

    def accepts(self, person: Person, caller_ids: Collection[str]) -> bool:
        return self.names(person) and (self.allow_self_approval or person.user_id not in caller_ids)

    def is_met_by(self, earlier: "Requirement") -> bool:
        """Whether any approval that satisfies `earlier` also satisfies this requirement."""
        lists = ("roles", "groups", "members")
        return (
            earlier.rule == self.rule
            and earlier.count >= self.count
            and earlier.allow_self_approval <= self.allow_self_approval
            and all(set(getattr(earlier, name)) <= set(getattr(self, name)) for name in lists)
        )

    @property
    def who(self) -> str:
        named = [
            *(f"{role}s" for role in self.roles),
            *(f"the group {group}" for group in self.groups),
            *self.members,
        ]
        return ", ".join(named)
