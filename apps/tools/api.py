from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps import ports
from apps.ledger.models import StepType
from apps.ports.api import InvocableViewSet
from apps.tenancy.roles import Action
from apps.tenancy.viewsets import ScopedView
from apps.tools import targets
from apps.tools.definitions import TOOLS
from apps.tools.registry import installed


class ToolViewSet(InvocableViewSet):
    section = TOOLS

    def call_to(self, name: str, arguments: dict[str, Any]) -> ports.Call:
        ref = targets.ref_of(self.actor.workspace, name)
        return ports.Call(ports.STEP_KEY, StepType.TOOL, ref, arguments, targets.resolve)


class FunctionSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    description = serializers.CharField()
    effect = serializers.CharField()
    input_schema = serializers.DictField()


class FunctionsView(ScopedView):
    """The functions that a tool of kind `function` may name."""

    needs = {"get": Action.READ}

    @extend_schema(responses=FunctionSerializer(many=True))
    def get(self, request: Request) -> Response:
        found = [{"name": name, **vars(function)} for name, function in sorted(installed().items())]
        return Response({"results": FunctionSerializer(found, many=True).data, "next": None})
