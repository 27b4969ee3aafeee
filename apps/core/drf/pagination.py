from typing import Any

from rest_framework import serializers
from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from apps.core.drf.serializers import validated

MAX_LIMIT = 200


class PageQuery(serializers.Serializer[Any]):
    limit = serializers.IntegerField(min_value=1, max_value=MAX_LIMIT, default=50)
    before = serializers.CharField(max_length=40, required=False)


def link_to_page_after(request: Request, last_id: str) -> str:
    here = f"{request.META['soit.stated_scheme']}://{request.get_host()}{request.get_full_path()}"
    return replace_query_param(here, "before", last_id)


class NewestFirst(BasePagination):
    """Pages by id, so that rows which arrive meanwhile neither repeat nor hide others."""

    next: str | None = None

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        """A tuple of querysets is paged as one."""
        query = validated(PageQuery, request.query_params.dict())
        limit, older = query["limit"], {"pk__lt": query["before"]} if "before" in query else {}
        tables = queryset if isinstance(queryset, tuple) else (queryset,)
        rows = [row for table in tables for row in table.filter(**older).order_by("-pk")[: limit + 1]]
        if len(tables) > 1:
            rows.sort(key=lambda row: row.pk, reverse=True)
        if len(rows) > limit:
            del rows[limit:]
            self.next = link_to_page_after(request, rows[-1].pk)
        return rows

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self.next})

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        return {
            "type": "object",
            "required": ["results", "next"],
            "properties": {"results": schema, "next": {"type": "string", "format": "uri", "nullable": True}},
        }

    def get_schema_operation_parameters(self, view: Any) -> list[Any]:
        return [
            {
                "name": "limit",
                "in": "query",
                "schema": {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT},
            },
            {
                "name": "before",
                "in": "query",
                "schema": {"type": "string"},
                "description": "Taken from `next`.",
            },
        ]
