from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers as s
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
from apps.llm.definitions import MODELS
from apps.llm.models import Model
from apps.llm.provider_definitions import PROVIDERS
from apps.llm.requests import REQUESTS
from apps.observe.metrics import deployments
from apps.ports.probes import ConnectionTestSerializer
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action


class ProviderViewSet(SectionViewSet):
    level = Level.BOTH
    section = PROVIDERS

    @extend_schema(request=None, responses=ConnectionTestSerializer)
    @action(["POST"], detail=True)
    def test(self, request: Request, name: str) -> Response:
        """Asks for its list of models. A connection that fails is a 200 too, with `ok` false."""
        row = self.get_object()
        validated(Strict, request.data)
        return Response(ConnectionTestSerializer(connection_test.probe(self.actor, row)).data)


class DeploymentReportSerializer(s.Serializer[Any]):
    provider = s.CharField()
    model = s.CharField()
    weight = s.IntegerField()
    health = s.ChoiceField(deployments.Health.values, help_text="`due` means that one call may try it.")
    reason = s.CharField(help_text="Why its last attempt failed. Empty if it is healthy.")
    resting_until = s.DateTimeField(allow_null=True)
    attempts = s.IntegerField(help_text="In the model's recent calls, as are the figures below.")
    failed_attempts = s.IntegerField()
    share = s.FloatField(allow_null=True, help_text="Of the model's answers, from 0 to 1.")
    median_ms = s.IntegerField(allow_null=True, help_text="To the end of an answer.")


class ModelHealthSerializer(s.Serializer[Any]):
    deployments = DeploymentReportSerializer(many=True)


class ModelViewSet(InvocableViewSet):
    level = Level.BOTH
    section = MODELS
    needs = {**InvocableViewSet.needs, "health": Action.READ}

    @extend_schema(responses=ModelHealthSerializer)
    @action(["GET"], detail=True)
    def health(self, request: Request, name: str) -> Response:
        """Each deployment's health, share and latency."""
        Level.WORKSPACE.require(self.actor.workspace)
        model = self.get_object()
        validated(Strict, request.query_params.dict())
        return Response(ModelHealthSerializer({"deployments": deployments.reports_on(model)}).data)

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
