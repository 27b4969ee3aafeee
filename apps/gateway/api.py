from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.agents.api import AgentRunSerializer, start
from apps.agents.definitions import AGENTS
from apps.core.serializers import validated
from apps.ledger import starting
from apps.observe.representations import StartedRunSerializer
from apps.tenancy.roles import Action
from apps.tenancy.viewsets import ScopedView


class ResponseRequestSerializer(AgentRunSerializer):
    agent = serializers.CharField(max_length=100)


class ResponsesView(ScopedView):
    """Starts a run of an agent. A body that is AG-UI's `RunAgentInput` gets AG-UI's events instead."""

    needs = {"post": Action.READ_OWN}

    @extend_schema(
        request=ResponseRequestSerializer,
        responses={202: StartedRunSerializer},
        parameters=[starting.IDEMPOTENCY_KEY, starting.WaitQuery],
    )
    def post(self, request: Request) -> Response:
        named = {"agent": request.query_params["agent"]} if "agent" in request.query_params else {}
        values = validated(
            ResponseRequestSerializer,
            {**named, **request.data} if isinstance(request.data, dict) else request.data,
        )
        return start(self.actor, request, AGENTS.find(self.actor, values["agent"]), values)
