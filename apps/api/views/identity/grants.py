"""Grants, and who can do what."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.agents.definitions import AGENTS
from apps.api.base.viewsets import ScopedView, ScopedViewSet
from apps.core.drf.serializers import validated
from apps.knowledge.definitions import KNOWLEDGE_BASES
from apps.ledger.access import explain, grants
from apps.ledger.models import Subject
from apps.tenancy.actors import Actor
from apps.tenancy.members import find_member
from apps.tenancy.models import Membership, ServiceAccount
from apps.tenancy.roles import Action
from apps.workflows.definitions import WORKFLOWS


class GrantQuery(serializers.Serializer[Any]):
    agent = serializers.CharField(required=False)
    workflow = serializers.CharField(required=False)
    knowledge_base = serializers.CharField(required=False)


def _subjects_in(actor: Actor, query: dict[str, Any]) -> list[Subject]:
    sections: dict[str, Any] = {"agent": AGENTS, "workflow": WORKFLOWS, "knowledge_base": KNOWLEDGE_BASES}
    return [section.find(actor, query[kind]) for kind, section in sections.items() if kind in query]


class GrantViewSet(ScopedViewSet):
    serializer_class = grants.GrantSerializer
    lookup_field = "id"
    needs = {
        **dict.fromkeys(["list", "retrieve"], Action.READ),
        **dict.fromkeys(["create", "destroy"], Action.MANAGE_MEMBERS),
    }

    @extend_schema(parameters=[GrantQuery])
    def list(self, request: Request) -> Response:
        if named := _subjects_in(self.actor, validated(GrantQuery, request.query_params.dict())):
            return self.page(grants.subject_tables(self.actor, content_object__in=named))
        return self.page(grants.tables(self.actor))

    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        return Response(self.get_serializer(grants.find(self.actor, id)).data)

    def create(self, request: Request) -> Response:
        return Response(self.get_serializer(grants.give(self.actor, request.data)).data, status=201)

    def destroy(self, request: Request, id: str) -> Response:  # noqa: A002
        grants.revoke(self.actor, grants.find(self.actor, id))
        return Response(status=204)


class AccessQuery(GrantQuery):
    member = serializers.CharField(required=False)
    service_account = serializers.CharField(required=False)


class StandingSerializer(serializers.Serializer[Any]):
    id = serializers.CharField(source="member.id")
    email = serializers.CharField(source="member.user.email")
    service_account = serializers.CharField(source="member.service_account", allow_null=True)
    role = serializers.CharField(source="member.role")
    sso_group = serializers.CharField(source="member.sso_group")
    obstacle = serializers.CharField(help_text="What keeps them out for now, if anything.")
    actions = serializers.ListField(child=serializers.CharField(), help_text="What their role allows.")
    groups = serializers.ListField(child=serializers.CharField())
    api_key_ids = serializers.SerializerMethodField(help_text="Their live keys.")
    subjects = serializers.SerializerMethodField(
        help_text="Each with `ref`, `permission`, `why` and `grant_id`."
    )
    calls = serializers.SerializerMethodField(
        help_text="For a user, the models and tools that they are given: `model` or `tool`, and `grant_id`."
    )

    def get_calls(self, standing: explain.EffectiveAccess) -> list[dict[str, Any]]:
        return [{grant.kind: grant.target, "grant_id": grant.id} for grant in standing.calls]

    def get_api_key_ids(self, standing: explain.EffectiveAccess) -> list[str]:
        return [key.id for key in standing.keys]

    def get_subjects(self, standing: explain.EffectiveAccess) -> list[dict[str, Any]]:
        return [
            {
                "ref": f"{one.kind}:{one.name}",
                "permission": right.level,
                "why": right.why,
                "grant_id": right.grant_id or None,
            }
            for one, right in standing.subjects
        ]


class AccessViewSet(ScopedViewSet):
    """Who can do what here, and why."""

    serializer_class = StandingSerializer
    needs = {"list": Action.AUDIT}

    @extend_schema(parameters=[AccessQuery])
    def list(self, request: Request) -> Response:
        query = validated(AccessQuery, request.query_params.dict())
        members = Membership.objects.select_related("user", "workspace", "service_account")
        if "member" in query:
            members = members.filter(id=find_member(query["member"]).id)
        if "service_account" in query:
            members = members.filter(id=ServiceAccount.find(query["service_account"]).member_id)
        subjects = _subjects_in(self.actor, query) or Subject.present().order_by("name")
        standings = explain.explain(self.actor, [*(self.paginate_queryset(members) or [])], [*subjects])
        return self.page_of(standings, StandingSerializer)


class OwnAccessSerializer(serializers.Serializer[Any]):
    agents = serializers.ListField(child=serializers.CharField(), source="agent")
    workflows = serializers.ListField(child=serializers.CharField(), source="workflow")
    knowledge_bases = serializers.ListField(child=serializers.CharField(), source="knowledge_base")
    models = serializers.ListField(child=serializers.CharField(), source="model")
    tools = serializers.ListField(child=serializers.CharField(), source="tool")


class OwnAccessView(ScopedView):
    """The names of all that the caller may run, or call directly."""

    serializer_class = OwnAccessSerializer
    needs = {"get": Action.READ_OWN}

    def get(self, request: Request) -> Response:
        return Response(self.get_serializer(explain.open_to(self.actor)).data)
