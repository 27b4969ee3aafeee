"""Costs and monthly statements, of a workspace or of a tenant."""

from collections.abc import AsyncIterator
from typing import Any

from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.downloads import download
from apps.api.base.tenants import TenantView
from apps.api.base.viewsets import ScopedView
from apps.core.drf.serializers import Strict, validated
from apps.observe.costs import reports, statements
from apps.observe.exports import CONTENT_TYPES
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action


class StatementQuery(Strict):
    format = serializers.ChoiceField(["json", "csv"], default="json")


class CostCenterTotalSerializer(reports.TotalSerializer):
    cost_center = serializers.CharField(allow_null=True, help_text="Null for what is unallocated.")


class StatementLineSerializer(CostCenterTotalSerializer):
    month = serializers.CharField(help_text="An earlier one than the statement's, for costs recorded late.")
    workspace = serializers.CharField()
    member = serializers.CharField()
    source = serializers.CharField(help_text="The ref that was called.")  # type: ignore[assignment]


class ListedStatementSerializer(serializers.Serializer[Any]):
    month = serializers.CharField()
    is_closed = serializers.BooleanField(help_text="If so, it will never change.")
    total = serializers.CharField(help_text="USD, of the entries that have a price.")


class StatementsSerializer(serializers.Serializer[Any]):
    results = ListedStatementSerializer(many=True, help_text="Every month, newest first.")


class StatementSerializer(ListedStatementSerializer):
    entries = serializers.IntegerField()
    unpriced_entries = serializers.IntegerField()
    csv_sha256 = serializers.CharField()
    cost_centers = CostCenterTotalSerializer(many=True)
    lines = StatementLineSerializer(many=True)


class CostsView(ScopedView):
    """In a management workspace, the whole tenant's costs. A `user` gets only their own."""

    level = Level.BOTH
    needs = {"get": Action.SELF_SERVICE}

    @extend_schema(parameters=[reports.CostQuery], responses=reports.CostsSerializer)
    def get(self, request: Request, **_: str) -> Response:
        query = validated(reports.CostQuery, reports.parameters_in(request.query_params))
        return Response(reports.report(self.actor, query))


class StatementsView(ScopedView):
    level = Level.BOTH
    needs = {"get": Action.AUDIT}

    @extend_schema(operation_id="observe_statements_list", responses=StatementsSerializer)
    def get(self, request: Request, **_: str) -> Response:
        validated(Strict, request.query_params.dict())
        results = [
            {"month": one.month, "is_closed": statements.is_closed(one), "total": one.total}
            for one in statements.listed(self.actor)
        ]
        return Response({"results": results})


class StatementView(ScopedView):
    level = Level.BOTH
    needs = {"get": Action.AUDIT}

    @extend_schema(
        parameters=[OpenApiParameter("month", str, "path", description="Such as 2026-03."), StatementQuery],
        responses={(200, "application/json"): StatementSerializer, (200, "text/csv"): OpenApiTypes.STR},
    )
    def get(self, request: Request, month: str, **_: str) -> HttpResponseBase:
        query = validated(StatementQuery, request.query_params.dict())
        statement = statements.find(self.actor, month)
        if query["format"] == "json":
            return Response(statements.describe(statement))

        async def chunks() -> AsyncIterator[bytes]:
            yield statement.csv.encode()

        return download(chunks(), f"statement-{month}.csv", CONTENT_TYPES["csv"])


class TenantCostsView(TenantView, CostsView):
    """The costs of all of the tenant's workspaces. End users are told apart, but not named."""


@extend_schema_view(get=extend_schema(operation_id="tenants_statements_list"))
class TenantStatementsView(TenantView, StatementsView):
    """The statements of all of the tenant's workspaces together."""


class TenantStatementView(TenantView, StatementView):
    """The lines of each workspace's statement for the month."""
