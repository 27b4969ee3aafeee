"""Retention periods and erasures."""

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.viewsets import ScopedView, ScopedViewSet
from apps.observe.models import Erasure
from apps.observe.retention import erasures, periods
from apps.tenancy.roles import Action


class RetentionView(ScopedView):
    serializer_class = periods.RetentionSerializer
    needs = {"get": Action.READ, "put": Action.GOVERN}

    def get(self, request: Request) -> Response:
        return Response(periods.current())

    def put(self, request: Request) -> Response:
        periods.replace(self.actor, request.data)
        return self.get(request)


class ErasureViewSet(ScopedViewSet):
    serializer_class = erasures.ErasureSerializer
    lookup_field = "id"
    needs = {"list": Action.AUDIT, "retrieve": Action.AUDIT, "create": Action.GOVERN}

    def list(self, request: Request) -> Response:
        return self.page(Erasure.objects.all())

    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        return Response(self.get_serializer(erasures.find(id)).data)

    @extend_schema(responses={202: erasures.ErasureSerializer})
    def create(self, request: Request) -> Response:
        return Response(self.get_serializer(erasures.ask(self.actor, request.data)).data, status=202)
