"""How long a workspace keeps content and records."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from rest_framework import serializers

from apps.core.drf.serializers import Definition
from apps.core.errors import Invalid
from apps.observe.models import Retention
from apps.policy.conditions import reads_the_past
from apps.policy.models import Rule
from apps.tenancy import changes
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import RowSetting
from apps.tenancy.inheritance import inherited, workspace_in_scope
from apps.tenancy.roles import Action

#: A minimum, so that nobody can delete recent audit events, and idempotency keys outlast any sender's
#: retries.
FEWEST_RECORD_DAYS = 30
_MAX_DAYS = 36_500


class RetentionSerializer(Definition):
    content_days = serializers.IntegerField(
        min_value=1,
        max_value=_MAX_DAYS,
        default=None,
        allow_null=True,
        help_text="Null keeps it with its record.",
    )
    records_days = serializers.IntegerField(
        min_value=FEWEST_RECORD_DAYS,
        max_value=_MAX_DAYS,
        default=None,
        allow_null=True,
        help_text="Null keeps them.",
    )
    content_free = serializers.BooleanField(default=False, help_text="Drop content once a run has ended.")
    grace_seconds = serializers.IntegerField(
        min_value=2,
        max_value=86_400,
        default=30,
        help_text="With `content_free`, the time to fetch an answer.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs["records_days"] and (attrs["content_days"] or 0) > attrs["records_days"]:
            message = "Content goes with its record at the latest. Give at most as many days as for records."
            raise serializers.ValidationError({"content_days": message})
        return attrs


class TenantRetentionSerializer(RetentionSerializer):
    min_records_days = serializers.IntegerField(
        min_value=FEWEST_RECORD_DAYS,
        max_value=_MAX_DAYS,
        default=None,
        allow_null=True,
        help_text="No workspace removes its records sooner.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs["records_days"] and (attrs["min_records_days"] or 0) > attrs["records_days"]:
            raise serializers.ValidationError({"min_records_days": "Give at most as many as records_days."})
        return super().validate(attrs)


def joined(workspace_id: str, rows: Sequence[Retention]) -> Retention:
    """The periods in force under a workspace's row and its tenant's: the shorter of each."""
    content = [days for row in rows if (days := row.content_days)]
    records = min((row.records_days for row in rows if row.records_days), default=None)
    kept = records and max(records, *(row.min_records_days or 0 for row in rows))
    if records and kept != records:
        # The minimum is for records. Their content goes when it would have.
        content.append(records)
    graces = [row.grace_seconds for row in rows if row.content_free]
    return Retention(
        workspace_id=workspace_id,
        content_days=min(content, default=None),
        records_days=kept,
        content_free=bool(graces),
        grace_seconds=min(graces, default=0),
    )


def content_lifetime(periods: Mapping[str, Any]) -> timedelta:
    """How long after its end a run keeps its content, under these periods."""
    if periods["content_free"]:
        return timedelta(seconds=periods["grace_seconds"])
    days = periods["content_days"] or periods["records_days"]
    return timedelta(days=days) if days else timedelta.max


def is_content_free() -> bool:
    rows = [*Retention.objects.all(), *inherited(Retention, workspace_in_scope())]
    return any(row.content_free for row in rows)


def require_rules_to_fit(rules: Iterable[Rule] | None = None) -> None:
    """A rule that reads a conversation would deny every call once that had been erased."""
    rules = Rule.objects.order_by("name") if rules is None else rules
    reading = [rule.full_name for rule in rules if reads_the_past(rule.when)]
    if reading and Retention.objects.filter(content_free=True).exists():
        message = (
            f"These rules read conversations, and would deny calls without them: {', '.join(reading)}. "
            "Change or delete them first."
        )
        raise Invalid({"content_free": message})


class _Retention(RowSetting):
    def store(self, actor: Actor, values: dict[str, Any], before: dict[str, Any]) -> None:
        floors = [row.min_records_days or 0 for row in inherited(Retention, actor.workspace)]
        days = values["records_days"]
        if days not in (None, before["records_days"]) and days < max(floors, default=0):
            raise Invalid({"records_days": f"The tenant keeps records for at least {floors[0]} days."})
        super().store(actor, values, before)
        if not before["content_free"]:
            require_rules_to_fit(inherited(Rule, actor.workspace))
        # A manifest may go on to change those rules, so it is checked at its end.
        if not changes.is_in_one_change():
            require_rules_to_fit()


#: New periods also apply to what is already stored.
RETENTION = _Retention("retention", RetentionSerializer, Action.GOVERN, model=Retention)
TENANT_RETENTION = _Retention("retention", TenantRetentionSerializer, Action.GOVERN, model=Retention)
