"""Named sets of members and service accounts, for grants, approvers and budgets."""

from typing import Any

from rest_framework import serializers

from apps.accounts.models import normalise_email
from apps.core.drf.serializers import Distinct, Prose
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import NamedDefinition, NameOf, Section
from apps.tenancy.models import Group, Membership, ServiceAccount, Workspace
from apps.tenancy.roles import Action
from apps.tenancy.snapshots import per_revision


class MemberEmail(serializers.CharField):
    """A member's address or id, read as the address. Unless it `must_belong`, it may be one still to come."""

    def __init__(self, *, must_belong: bool = False, **kwargs: Any) -> None:
        self.must_belong = must_belong
        super().__init__(max_length=254, **kwargs)

    def to_internal_value(self, data: Any) -> str:
        given = super().to_internal_value(data)
        self.run_validators(given)
        which = {"user__email": normalise_email(given)} if "@" in given else {"id": given}
        if email := Membership.of_people().filter(**which).values_list("user__email", flat=True).first():
            return str(email)
        if "@" in given and not self.must_belong:
            return normalise_email(given)
        raise serializers.ValidationError(f"{given!r} is not the address of a member. Invite them first.")


class GroupSerializer(NamedDefinition):
    description = Prose(max_length=2000, allow_blank=True, default="")
    members = Distinct(
        child=MemberEmail(must_belong=True), default=list, help_text="Those listed by hand: addresses or ids."
    )
    service_accounts = Distinct(child=NameOf(ServiceAccount), default=list, help_text="Names or ids.")
    mapped_members = serializers.ListField(
        child=serializers.CharField(),
        read_only=True,
        help_text="The members whom the identity provider's groups put there. Only it takes them out.",
    )

    def to_representation(self, instance: Group) -> dict[str, Any]:
        # So that a program which sends back what it read does not list the mapped members by hand.
        return {**super().to_representation(instance), "members": instance.members_by_hand}


class _Groups(Section[Group]):
    """A definition has only the members who are listed by hand, so applying one never undoes a mapping."""

    def describe(self, row: Group) -> dict[str, Any]:
        return {**super().describe(row), "members": row.members_by_hand}

    def check_change(self, actor: Actor, before: dict[str, Any], row: Group) -> None:
        row.set_members(by_hand=row.members, mapped=row.mapped_members)


GROUPS = _Groups("groups", Group, GroupSerializer, Action.MANAGE_MEMBERS)


def groups_of(email: str) -> list[str]:
    return sorted(group.name for group in Group.objects.all() if email in group.principals)


def _names_by_principal(workspace: Workspace) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for group in sorted(Group.objects.all(), key=str):
        for email in group.principals:
            found.setdefault(email, []).append(group.name)
    return found


_snapshot = per_revision(_names_by_principal)


def present_groups(actor: Actor) -> list[str]:
    """As `groups_of`, from the snapshot of the revision that was read with the actor."""
    return list(_snapshot(actor.workspace).get(actor.email, ()))
