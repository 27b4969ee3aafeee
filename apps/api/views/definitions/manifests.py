from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.viewsets import ScopedView
from apps.api.serializers.policy import BacktestSerializer, Days
from apps.core.data import yaml_files
from apps.core.drf.serializers import Strict, validated
from apps.manifests.apply import apply
from apps.manifests.export import export
from apps.tenancy.definitions import Change
from apps.tenancy.roles import Action

YAML = "application/yaml"


class ApplyQuery(Strict):
    dry_run = serializers.BooleanField(default=False)
    prune = serializers.BooleanField(
        default=False, help_text="Delete what the manifest's sections leave out."
    )
    days = Days()


class ExportQuery(Strict):
    format = serializers.ChoiceField(
        ["json", "yaml"], required=False, help_text="By default, as Accept asks."
    )


class ChangeSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField()
    name = serializers.CharField()
    action = serializers.ChoiceField([change.value for change in Change])
    version = serializers.IntegerField(required=False)
    publish_status = serializers.CharField(required=False)
    release_id = serializers.CharField(required=False, help_text="If the release gate holds it.")


class ReportSerializer(serializers.Serializer[Any]):
    dry_run = serializers.BooleanField()
    changes = ChangeSerializer(many=True)
    warnings = serializers.ListField(child=serializers.CharField())
    backtest = BacktestSerializer(allow_null=True, help_text="For a dry run that would change the policy.")


class ApplyView(ScopedView):
    needs = {"post": Action.BUILD}

    @extend_schema(
        request={"application/json": OpenApiTypes.OBJECT, YAML: OpenApiTypes.OBJECT},
        parameters=[ApplyQuery],
        responses=ReportSerializer,
    )
    def post(self, request: Request) -> Response:
        options = validated(ApplyQuery, request.query_params.dict())
        report = apply(self.actor, yaml_files.read(request.body), **options)
        return Response(ReportSerializer({"dry_run": options["dry_run"], **vars(report)}).data)


class ExportView(ScopedView):
    needs = {"get": Action.READ}

    @extend_schema(
        parameters=[ExportQuery],
        responses={(200, "application/json"): OpenApiTypes.OBJECT, (200, YAML): OpenApiTypes.OBJECT},
    )
    def get(self, request: Request) -> HttpResponse:
        accepted = "yaml" if "yaml" in request.headers.get("Accept", "") else "json"
        wanted = validated(ExportQuery, request.query_params.dict()).get("format", accepted)
        manifest = export(self.actor)
        if wanted == "yaml":
            return HttpResponse(yaml_files.write(manifest), content_type=f"{YAML}; charset=utf-8")
        return Response(manifest)
