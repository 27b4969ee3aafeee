"""What has been spent and reserved under a budget, and its forecast."""

from typing import Any

from rest_framework import serializers as s

from apps.core.drf.serializers import Amount


class BudgetShareSerializer(s.Serializer[Any]):
    name = s.CharField(source="share", help_text="A member's address, a cost centre, an end user and so on.")
    spent = Amount()
    reserved = Amount(help_text="By calls in flight.")
    forecast = Amount(source="projected", allow_null=True, help_text="By the period's end, at this pace.")
    runs_out_at = s.DateTimeField(allow_null=True, help_text="If that is still to come in this period.")


class BudgetUsageSerializer(s.Serializer[Any]):
    period_ends_at = s.DateTimeField(source="whole.until", allow_null=True)
    spent = Amount(source="whole.spent", help_text="By all that it covers.")
    reserved = Amount(source="whole.reserved", help_text="By calls in flight.")
    forecast = Amount(
        source="whole.projected",
        allow_null=True,
        help_text="By the period's end, at this pace. Null in the first 5% of a period, and for `total`.",
    )
    runs_out_at = s.DateTimeField(
        source="whole.runs_out_at",
        allow_null=True,
        help_text="If that is still to come in this period. With `per`, only its shares have one.",
    )
    shares = BudgetShareSerializer(many=True, help_text="With `per`, the 100 that have spent most.")
    has_more_shares = s.BooleanField()
