from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.agents import services
from apps.agents.comparing import compare
from apps.agents.definitions import AGENTS
from apps.agents.models import Agent
from apps.core.serializers import Strict, Verbatim, validated
from apps.ledger import rights, starting
from apps.ledger.models import Level, SubjectVersion
from apps.ledger.services import start_run
from apps.observe.reading import show_run
from apps.observe.representations import StartedRunSerializer
from apps.tenancy.actors import Actor
from apps.tenancy.collections import SectionViewSet
from apps.tenancy.roles import Action


class AgentRunSerializer(starting.LabelledSerializer):
    input = Verbatim()
    thread_id = serializers.CharField(
        max_length=128, allow_blank=True, default="", help_text="An earlier run's, or any name of your own."
    )
    version = starting.VersionNumber(default=None, allow_null=True, help_text="By default the published one.")
    sandbox = serializers.BooleanField(default=False, help_text="Tools that change things are not sent.")
    deadline_seconds = starting.Deadline()


class VersionSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    version = serializers.IntegerField(source="number")
    is_published = serializers.SerializerMethodField()
    digest = serializers.CharField()
    spec = serializers.DictField()
    published_by = serializers.CharField()
    created_at = serializers.DateTimeField()

    def get_is_published(self, version: SubjectVersion) -> bool:
        return version.subject.published_id == version.id


class PublicationSerializer(VersionSerializer):
    status = serializers.ChoiceField(["published"])


class RollbackSerializer(Strict):
    version = starting.VersionNumber()


class DiffQuery(Strict):
    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        return {
            "from": serializers.CharField(
                default="", help_text="A number or `draft`. By default, the one before."
            ),
            "to": serializers.CharField(
                default="", help_text="A number or `draft`. By default, the published one."
            ),
        }


class DiffSerializer(serializers.Serializer[Any]):
    instructions = serializers.CharField(help_text="A unified diff, or empty.")
    capabilities = serializers.DictField(help_text="The refs `added` to and `removed` from the allowlist.")
    settings = serializers.ListField(
        child=serializers.DictField(), help_text="Each with `field`, `from` and `to`."
    )

    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        return {"from": serializers.JSONField(), "to": serializers.JSONField(), **super().get_fields()}


class AgentViewSet(SectionViewSet):
    section = AGENTS
    #: A grant may allow these where the role does not.
    levels = {
        "runs": Level.RUN,
        **dict.fromkeys(["update", "partial_update", "destroy", "publish", "rollback"], Level.EDIT),
    }
    needs = {
        **SectionViewSet.needs,
        "versions": Action.READ,
        "diff": Action.READ,
        **dict.fromkeys(levels, Action.READ_OWN),
    }

    def get_object(self) -> Any:
        rights.require(self.actor, agent := super().get_object(), self.levels.get(self.action, Level.VIEW))
        return agent

    @extend_schema(responses=VersionSerializer(many=True))
    @action(["GET"], detail=True)
    def versions(self, request: Request, name: str) -> Response:
        page = self.paginate_queryset(self.get_object().versions.all())
        return self.get_paginated_response(VersionSerializer(page, many=True).data)

    @extend_schema(request=None, responses=PublicationSerializer)
    @action(["POST"], detail=True)
    def publish(self, request: Request, name: str) -> Response:
        agent = self.get_object()
        validated(Strict, request.data)
        version, _ = services.publish(self.actor, agent)
        return Response({**VersionSerializer(version).data, "status": "published"})

    @extend_schema(request=RollbackSerializer, responses=PublicationSerializer)
    @action(["POST"], detail=True)
    def rollback(self, request: Request, name: str) -> Response:
        version = services.roll_back(
            self.actor, self.get_object(), validated(RollbackSerializer, request.data)["version"]
        )
        return Response({**VersionSerializer(version).data, "status": "published"})

    @extend_schema(parameters=[DiffQuery], responses=DiffSerializer)
    @action(["GET"], detail=True)
    def diff(self, request: Request, name: str) -> Response:
        agent, query = self.get_object(), validated(DiffQuery, request.query_params.dict())
        found = compare(agent, query["from"], query["to"])
        capabilities = {"added": found.added, "removed": found.removed}
        diff = {
            "instructions": "\n".join(found.instructions),
            "capabilities": capabilities,
            "settings": found.settings,
        }
        return Response({"from": found.old, "to": found.new, **diff})

    @extend_schema(
        request=AgentRunSerializer,
        responses={202: StartedRunSerializer},
        parameters=[starting.IDEMPOTENCY_KEY, starting.WaitQuery],
    )
    @action(["POST"], detail=True)
    def runs(self, request: Request, name: str) -> Response:
        return start(self.actor, request, self.get_object(), validated(AgentRunSerializer, request.data))


def start(actor: Actor, request: Request, agent: Agent, values: dict[str, Any]) -> Response:
    seconds = starting.seconds_to_wait(request)
    run = start_run(
        actor,
        agent,
        values["input"],
        starting.labels_of(request, values),
        version=values["version"],
        thread=values["thread_id"],
        sandbox=values["sandbox"],
        deadline_seconds=values["deadline_seconds"],
    )
    return Response(
        StartedRunSerializer(show_run(actor, starting.after_waiting(actor, run, seconds))).data, status=202
    )
