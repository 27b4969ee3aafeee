"""The home page's metrics."""

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.viewsets import ScopedView
from apps.core.drf.serializers import validated
from apps.observe.metrics import summaries
from apps.tenancy.roles import Action


class MetricsView(ScopedView):
    """What the home page shows: totals, a series over time, and the same split one way."""

    needs = {"get": Action.READ}

    @extend_schema(parameters=[summaries.FiguresQuery], responses=summaries.FiguresSerializer)
    def get(self, request: Request) -> Response:
        return Response(
            summaries.metrics_for(self.actor, validated(summaries.FiguresQuery, request.query_params.dict()))
        )
