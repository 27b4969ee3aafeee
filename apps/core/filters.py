"""The query parameters that lists over time share."""

from typing import Any

from django.db.models import Q
from rest_framework import serializers

from apps.core.pagination import PageQuery
from apps.core.serializers import Strict


class PeriodQuery(Strict, PageQuery):
    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        return {
            **super().get_fields(),
            "from": serializers.DateTimeField(required=False, help_text="Created at or after this time."),
            "to": serializers.DateTimeField(required=False, help_text="Created before this time."),
        }


def within(query: dict[str, Any]) -> Q:
    bounds = {"created_at__gte": query.get("from"), "created_at__lt": query.get("to")}
    return Q(**{lookup: time for lookup, time in bounds.items() if time})
