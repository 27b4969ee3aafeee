from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps import ports
from apps.api.base.invocation import InvocableViewSet
from apps.api.base.sections import SectionViewSet
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Invalid
from apps.ledger.models import StepType
from apps.llm import connection_test, targets
from apps.llm.definitions import MODELS, PROVIDERS
from apps.llm.models import Model
from apps.llm.requests import REQUESTS
from apps.ports.probes import ConnectionTestSerializer


class ProviderViewSet(SectionViewSet):
    section = PROVIDERS

    @extend_schema(request=None, responses=ConnectionTestSerializer)
    @action(["POST"], detail=True)
    def test(self, request: Request, name: str) -> Response:
        """Asks for its list of models. A connection that fails is a 200 too, with `ok` false."""
        row = self.get_object()
        validated(Strict, request.data)
        return Response(ConnectionTestSerializer(connection_test.probe(self.actor, row)).data)


class ModelViewSet(InvocableViewSet):
    section = MODELS

    def get_queryset(self) -> Any:
        return Model.objects.select_related("provider")

    def call_to(self, name: str, arguments: dict[str, Any]) -> ports.Call:
        model = Model.find(name)
        try:
            request = validated(REQUESTS[model.kind], arguments)
        except Invalid as error:
            raise error.under("arguments") from None
        return ports.Call(
            ports.STEP_KEY, StepType.MODEL, model.ref, request, targets.resolve, fallbacks=model.fallback_refs
        )
