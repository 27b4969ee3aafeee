"""Starter packs, and the review of a workspace's access."""

from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.viewsets import ScopedViewSet
from apps.api.serializers.policy import BacktestSerializer
from apps.api.views.definitions.manifests import ReportSerializer
from apps.core.drf.serializers import Strict, validated
from apps.manifests import packs
from apps.review import services
from apps.review.findings import Finding, Kind
from apps.tenancy.roles import Action


class PackSerializer(s.Serializer[Any]):
    name = s.CharField()
    title = s.CharField()
    purpose = s.CharField()
    misses = s.CharField(help_text="What it does not stop.")
    is_installed = s.BooleanField()
    manifest = s.CharField(help_text="As YAML.")


class PackViewSet(ScopedViewSet):
    serializer_class = PackSerializer
    needs = {"list": Action.READ, "install": Action.GOVERN}

    def list(self, request: Request) -> Response:
        validated(Strict, request.query_params.dict())
        return Response({"results": PackSerializer(packs.every_pack(), many=True).data, "next": None})

    @extend_schema(request=None, responses=ReportSerializer)
    @action(["POST"], detail=True)
    def install(self, request: Request, name: str) -> Response:
        """Adds those of the pack's rules that the workspace lacks, to observe."""
        pack = packs.find(name)
        validated(Strict, request.data)
        return Response(ReportSerializer({"dry_run": False, **vars(packs.install(self.actor, pack))}).data)


class FixSerializer(s.Serializer[Any]):
    description = s.CharField()
    rule = s.DictField(allow_null=True, help_text="The rule that it adds, if it does.")


class AccessFindingSerializer(s.Serializer[Any]):
    id = s.CharField()
    kind = s.ChoiceField(Kind.values)
    subject = s.CharField()
    evidence = s.ListField(child=s.CharField())
    fix = FixSerializer(allow_null=True)


class BacktestedFindingSerializer(AccessFindingSerializer):
    backtest = s.SerializerMethodField(help_text="Of its fix. Only owners and admins get one.")

    @extend_schema_field(BacktestSerializer(allow_null=True))
    def get_backtest(self, finding: Finding) -> Any:
        report = services.backtest(self.context["view"].actor, finding)
        return report and BacktestSerializer(report).data


class FindingViewSet(ScopedViewSet):
    serializer_class = AccessFindingSerializer
    lookup_field = "id"
    needs = {"list": Action.AUDIT, "retrieve": Action.AUDIT, "accept": Action.GOVERN}

    def list(self, request: Request) -> Response:
        validated(Strict, request.query_params.dict())
        found = services.findings_for(self.actor)
        return Response({"results": AccessFindingSerializer(found, many=True).data, "next": None})

    @extend_schema(responses=BacktestedFindingSerializer)
    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        return Response(
            BacktestedFindingSerializer(services.find(self.actor, id), context={"view": self}).data
        )

    @extend_schema(request=services.FixAcceptanceSerializer, responses={204: None})
    @action(["POST"], detail=True)
    def accept(self, request: Request, id: str) -> Response:  # noqa: A002
        services.accept(self.actor, services.find(self.actor, id), request.data)
        return Response(status=204)
