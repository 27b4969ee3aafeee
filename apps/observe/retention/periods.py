"""How long a workspace keeps content and records."""

from collections.abc import Mapping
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


def content_lifetime(periods: Mapping[str, Any]) -> timedelta:
    """How long after its end a run keeps its content, under these periods."""
    if periods["content_free"]:
        return timedelta(seconds=periods["grace_seconds"])
    days = periods["content_days"] or periods["records_days"]
    return timedelta(days=days) if days else timedelta.max


def is_content_free() -> bool:
    return Retention.objects.filter(content_free=True).exists()


def require_rules_to_fit() -> None:
    """A rule that reads a conversation would deny every call once that had been erased."""
    reading = [rule.name for rule in Rule.objects.order_by("name") if reads_the_past(rule.when)]
    if reading and is_content_free():
        message = (
            f"These rules read conversations, and would deny calls without them: {', '.join(reading)}. "
            "Change or delete them first."
        )
        raise Invalid({"content_free": message})


class _Retention(RowSetting):
    def store(self, actor: Actor, values: dict[str, Any], before: dict[str, Any]) -> None:
        super().store(actor, values, before)
        # A manifest may go on to change those rules, so it is checked at its end.
        if not changes.is_in_one_change():
            require_rules_to_fit()


#: New periods also apply to what is already stored.
RETENTION = _Retention("retention", RetentionSerializer, Action.GOVERN, model=Retention)
