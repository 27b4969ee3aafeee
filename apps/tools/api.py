from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps import ports
from apps.core import loop
from apps.core.serializers import validated
from apps.ledger import starting
from apps.ledger.models import StepType
from apps.tenancy.collections import SectionViewSet
from apps.tenancy.roles import Action
from apps.tools import targets
from apps.tools.definitions import TOOLS


class InvocationSerializer(starting.LabelledSerializer):
    arguments = serializers.DictField(default=dict)


class InvocationResultSerializer(serializers.Serializer[Any]):
    run_id = serializers.CharField()
    status = serializers.ChoiceField(["succeeded", "failed"])
    result = serializers.JSONField(allow_null=True)
    error = serializers.DictField(allow_null=True)
    idempotent_replay = serializers.BooleanField()


class ToolViewSet(SectionViewSet):
    section = TOOLS
    # The identity gate decides who may invoke, so that its refusal is on the record.
    needs = {**SectionViewSet.needs, "invoke": Action.READ_OWN}

    @extend_schema(
        request=InvocationSerializer,
        responses=InvocationResultSerializer,
        parameters=[starting.IDEMPOTENCY_KEY, starting.WaitQuery],
    )
    @action(["POST"], detail=True)
    def invoke(self, request: Request, name: str) -> Response:
        ref = targets.ref_of(self.actor.workspace, name)
        starting.seconds_to_wait(request)
        values = validated(InvocationSerializer, request.data)
        call = ports.Call("call", StepType.TOOL, ref, values["arguments"], targets.resolve)
        done = loop.run(ports.call_directly(self.actor, call, starting.labels_of(request, values)))
        error = done.outcome.error
        result = {
            "run_id": done.run_id,
            "status": "failed" if error else "succeeded",
            "result": done.outcome.result,
            "error": error and error.as_json(),
            "idempotent_replay": done.replayed,
        }
        return Response(result, headers={"X-Soit-Run-Id": done.run_id})
