"""What a workspace demands of its members' sign-ins, and whom single sign-on lets in."""

from datetime import datetime
from typing import Any

from rest_framework import serializers

from apps.accounts import sessions
from apps.accounts.requirements import DAYS, Terms
from apps.audit import services as audit
from apps.core.data.text import suggest
from apps.core.data.zones import zones
from apps.core.drf.serializers import Definition, Distinct
from apps.core.errors import Code, SoitError
from apps.core.scope import current_workspace_id, unscoped
from apps.tenancy import mappings, tenant_groups
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import NameOf, Setting
from apps.tenancy.members import SESSION_TERMS
from apps.tenancy.models import Group, Membership, Workspace
from apps.tenancy.roles import Action, Role


class CutoffSerializer(Definition):
    day = serializers.ChoiceField(DAYS)
    time = serializers.CharField(default="00:00", help_text="As in 18:30.")
    timezone = serializers.CharField(max_length=64, default="UTC")

    def validate_time(self, given: str) -> str:
        try:
            return f"{datetime.strptime(given, '%H:%M'):%H:%M}"  # noqa: DTZ007
        except ValueError:
            raise serializers.ValidationError('Give a time of day in quotes, such as "18:30".') from None

    def validate_timezone(self, given: str) -> str:
        if given not in zones():
            hint = suggest(given, zones()) or " Give one such as Europe/Berlin."
            raise serializers.ValidationError(f"There is no such time zone.{hint}")
        return given


class MappingSerializer(Definition):
    group = serializers.CharField(max_length=255, help_text="Exactly as the identity provider names it.")
    role = serializers.ChoiceField(
        [*Role.values, mappings.NO_ROLE], help_text="With none, it lets nobody in, and only fills groups."
    )
    member_of = Distinct(
        child=NameOf(Group),
        required=False,
        help_text="The groups here that its people are put in.",
    )

    def validate(self, values: dict[str, Any]) -> dict[str, Any]:
        if values["role"] == mappings.NO_ROLE and not values.get("member_of"):
            raise serializers.ValidationError(
                "This mapping would do nothing. Give it a role, or a group here."
            )
        return {name: value for name, value in values.items() if value}


class SignInPolicySerializer(Definition):
    require_mfa = serializers.BooleanField(default=False)
    session_hours = serializers.IntegerField(min_value=1, max_value=24 * 366, default=None, allow_null=True)
    idle_minutes = serializers.IntegerField(
        min_value=1, max_value=60 * 24 * 366, default=None, allow_null=True
    )
    weekly_cutoff = CutoffSerializer(default=None, allow_null=True)
    sso_groups = serializers.ListField(child=MappingSerializer(), max_length=200, default=list)

    def validate_sso_groups(self, given: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if len({mapping["group"] for mapping in given}) < len(given):
            raise serializers.ValidationError("A group appears twice. Keep one.")
        allowed = tenant_groups.mappable_groups(current_workspace_id()) if given else None
        for mapping in given:
            if allowed is not None and mapping["group"] not in allowed:
                raise serializers.ValidationError(
                    f"This tenant may not map the group {mapping['group']!r}. An instance admin can allow it "
                    "under Admin > Tenant SSO groups, or the identity provider can send it by SCIM."
                )
        return given


class _SignInPolicy(Setting):
    def describe(self) -> dict[str, Any]:
        stored = Workspace.objects.values_list("sign_in_policy", flat=True).get(id=current_workspace_id())
        return {name: (stored or {}).get(name, default) for name, default in self.defaults().items()}

    def store(self, actor: Actor, values: dict[str, Any], before: dict[str, Any]) -> None:
        """Saves the policy. Stricter terms apply to existing sign-ins too, and laxer ones only to new."""
        workspace = actor.workspace
        if _owner_groups(values) != _owner_groups(before) and actor.role != Role.OWNER:
            message = "Only an owner may change which groups make someone an owner."
            raise SoitError(Code.FORBIDDEN, message, {"field": "sso_groups"})
        stored = {**values, "mapped_by_keys": _mapped_by_keys(actor, values, before)}
        workspace.sign_in_policy = {name: value for name, value in stored.items() if value} or None
        workspace.save(update_fields=["sign_in_policy"])
        audit.record(actor, "sign_in_policy.updated", workspace, values)
        for member in Membership.of_people().order_by("user_id"):
            sessions.apply_terms(member.user.locked())
        if values["sso_groups"] != before["sso_groups"]:
            mappings.apply_changed_mappings(actor, workspace, spares_owners=actor.role != Role.OWNER)


SIGN_IN_POLICY = _SignInPolicy("sign_in_policy", SignInPolicySerializer, Action.MANAGE_MEMBERS)


def terms_for(user_id: str) -> dict[str, Terms]:
    with unscoped():
        rows = list(
            Membership.objects.filter(user_id=user_id, is_suspended=False).values_list(
                "workspace_id", "workspace__sign_in_policy"
            )
        )
    return {workspace_id: Terms(*map((policy or {}).get, SESSION_TERMS)) for workspace_id, policy in rows}


def _owner_groups(policy: dict[str, Any]) -> set[str]:
    return {mapping["group"] for mapping in policy["sso_groups"] if mapping["role"] == Role.OWNER}


def _mapped_by_keys(actor: Actor, values: dict[str, Any], before: dict[str, Any]) -> dict[str, str]:
    """For each group that an API key mapped, that key's line."""
    earlier = Workspace.objects.get(id=actor.workspace.id).groups_mapped_by_keys
    mapped = {mapping["group"] for mapping in before["sso_groups"]}
    groups = [mapping["group"] for mapping in values["sso_groups"]]
    lines = {group: earlier.get(group) if group in mapped else actor.key_line for group in groups}
    return {group: line for group, line in lines.items() if line}
