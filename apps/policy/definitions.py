"""Validation and saving of rules and limits, for the manifest and the API."""

from collections.abc import Callable
from itertools import chain
from typing import Any

from drf_spectacular.utils import extend_schema_serializer
from rest_framework import serializers

from apps.core.bounded import work
from apps.core.drf.serializers import Definition, Distinct, Name, Prose, Strict, validated
from apps.core.errors import Invalid
from apps.policy import arguments
from apps.policy.conditions import problem_with, reads_the_past
from apps.policy.models import Limit, Revision, Rule
from apps.tenancy.actors import Actor
from apps.tenancy.changes import as_one_change
from apps.tenancy.definitions import NamedDefinition, NameOf, Section
from apps.tenancy.groups import MemberEmail
from apps.tenancy.inheritance import workspace_in_scope
from apps.tenancy.models import Group
from apps.tenancy.roles import Action, Role

MAX_TENANT_LIMITS = 2000

#: The app that owns retention adds a function here, which says whether `content_free` is on.
content_free_checks: list[Callable[[], bool]] = []


def default_approvers() -> dict[str, Any]:
    return {"roles": [Role.OWNER.value, Role.ADMIN.value], "groups": [], "members": [], "count": 1}


def _count(most: int = 2**31 - 1) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=1, max_value=most, default=None, allow_null=True)


class Condition(Prose):
    def to_internal_value(self, data: Any) -> str:
        # YAML reads a bare `true` as a boolean, not a string.
        source = super().to_internal_value(str(data).lower() if isinstance(data, bool) else data)
        self.run_validators(source)
        if problem := problem_with(source):
            raise serializers.ValidationError(problem)
        return source


class TargetedSerializer(NamedDefinition):
    tools = Distinct(
        child=serializers.CharField(max_length=200), default=list, help_text="Refs, names or patterns."
    )
    models = Distinct(
        child=serializers.CharField(max_length=200),
        default=list,
        source="model_patterns",
        help_text="Names or patterns. With neither these nor tools, it covers every call.",
    )


class _ApproverGroup(NameOf):
    """In a tenant's rule it stands for the group of this name in each workspace, so it need not exist."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if workspace_in_scope().is_management:
            return Name().run_validation(data)
        return super().run_validation(data)


class ApproversSerializer(Definition):
    roles = Distinct(child=serializers.ChoiceField(Role.values), default=list)
    groups = Distinct(child=_ApproverGroup(Group), default=list)
    members = Distinct(child=MemberEmail(), default=list)
    count = serializers.IntegerField(min_value=1, max_value=20, default=1)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        names_nobody = not (attrs["roles"] or attrs["groups"] or attrs["members"])
        return {**default_approvers(), "count": attrs["count"]} if names_nobody else attrs


class RuleSerializer(TargetedSerializer):
    description = Prose(
        max_length=1000, allow_blank=True, default="", help_text="Shown to callers and approvers."
    )
    when = Condition(max_length=4000, default="true")
    action = serializers.ChoiceField(Rule.Action.values)
    mode = serializers.ChoiceField(
        Rule.Mode.values,
        default=Rule.Mode.ENFORCE.value,
        help_text="`observe` records what it would have done, and stops nothing.",
    )
    approvers = ApproversSerializer(default=default_approvers)
    allow_self_approval = serializers.BooleanField(default=False)
    expires_in_seconds = serializers.IntegerField(min_value=1, max_value=90 * 86400, default=86400)
    notify_arguments = Distinct(
        child=serializers.CharField(max_length=200),
        default=list,
        help_text="The arguments that its notifications show, by name. `*` is all of them.",
    )


class LimitSerializer(TargetedSerializer):
    per = serializers.ChoiceField(Limit.Per.values, default=Limit.Per.WORKSPACE.value)
    per_minute = _count(1_000_000)
    per_day = _count()
    tokens_per_day = _count(10**15)
    tokens_per_minute = _count(10**12)
    at_once = _count(1_000_000)
    api_key = serializers.CharField(
        max_length=100, default=None, allow_null=True, help_text="Covers only this key: an id, or a name."
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if not any(attrs[size] for size in Limit.SIZES):
            raise serializers.ValidationError(
                {"per_minute": "Give this, tokens_per_minute, at_once, per_day or tokens_per_day."}
            )
        return attrs


class _Rules(Section[Rule]):
    def check_change(self, actor: Actor, before: dict[str, Any], row: Rule) -> None:
        problem = arguments.problem_with(row)
        if problem and not self._was_stored(before, row):
            raise Invalid({"when": problem})
        if reads_the_past(row.when) and any(is_content_free() for is_content_free in content_free_checks):
            message = (
                "It reads the conversation, and this workspace erases content at once, so it would deny "
                "calls. Turn off content_free under Admin > Retention first, or ask the tenant's admins to."
            )
            raise Invalid({"when": message})

    def _was_stored(self, before: dict[str, Any], row: Rule) -> bool:
        """Whether the rule has had this condition for these calls before. Any revision can be restored."""
        wanted = self.describe(row)
        documents = Revision.objects.order_by("-number").values_list("document", flat=True).iterator()
        earlier = chain([before], (rule for document in documents for rule in document["rules"]))
        parts = ("name", "when", "tools", "models")
        return any(all(rule.get(part) == wanted[part] for part in parts) for rule in earlier)

    def _patched(self, before: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
        """Naming any approvers replaces all of them. Merging would leave the default roles in."""
        if isinstance(given := patch.get("approvers"), dict) and given.keys() - {"count"}:
            before = {**before, "approvers": {"count": before["approvers"]["count"]}}
        return super()._patched(before, patch)


RULES = _Rules("rules", Rule, RuleSerializer, Action.GOVERN, merges=("approvers",))
LIMITS = Section("limits", Limit, LimitSerializer, Action.GOVERN)


@extend_schema_serializer(exclude_fields=["id", "created_at", "updated_at"])
class TenantLimitSerializer(LimitSerializer):
    """A limit as a manifest has it."""


class TenantLimitsSerializer(Strict):
    limits = serializers.ListField(child=TenantLimitSerializer(), max_length=MAX_TENANT_LIMITS, default=list)

    def validate_limits(self, limits: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if len({limit["name"] for limit in limits}) < len(limits):
            raise serializers.ValidationError("Two of these have the same name. Rename one.")
        return limits


@work.atomic
def replace_limits(actor: Actor, data: Any) -> None:
    """Makes the limits exactly those in `data`, as one revision."""
    actor.require(LIMITS.action)
    actor.workspace.lock()
    wanted = [Limit(**values) for values in validated(TenantLimitsSerializer, data)["limits"]]
    with as_one_change(actor, actor.workspace):
        for limit in Limit.objects.exclude(name__in=[one.name for one in wanted]):
            LIMITS.delete(actor, limit)
        for limit in wanted:
            LIMITS.save(actor, LIMITS.describe(limit), Limit.lookup(limit.name))
