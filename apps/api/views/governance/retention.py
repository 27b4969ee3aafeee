"""Retention periods and erasures."""

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.settings import SettingView
from apps.api.base.viewsets import ScopedViewSet
from apps.observe.models import Erasure
from apps.observe.retention import erasures
from apps.observe.retention.periods import RETENTION
from apps.tenancy.roles import Action


class RetentionView(SettingView):
    setting = RETENTION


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
