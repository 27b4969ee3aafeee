"""The query parameters that lists over time share."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Q
from rest_framework import serializers

from apps.core.drf.pagination import PageQuery
from apps.core.drf.serializers import Strict
from apps.core.ids import first_id


class PeriodQuery(Strict, PageQuery):
    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        return {
            **super().get_fields(),
            "from": serializers.DateTimeField(required=False, help_text="Created at or after this time."),
            "to": serializers.DateTimeField(required=False, help_text="Created before this time."),
        }


def filled_in(parameters: Mapping[str, Any]) -> dict[str, str]:
    """What a page's form sends, without its empty fields."""
    return {name: value.strip() for name, value in parameters.items() if value.strip()}


def within(query: dict[str, Any]) -> Q:
    bounds = {"created_at__gte": query.get("from"), "created_at__lt": query.get("to")}
    return Q(**{lookup: time for lookup, time in bounds.items() if time})


def not_before(query: dict[str, Any], prefix: str) -> Q:
    """A lower bound on ids that sort by age. Used with `within`, it lets an index scan stop early."""
    return Q(id__gte=first_id(prefix, query["from"].timestamp() - 3600)) if query.get("from") else Q()
