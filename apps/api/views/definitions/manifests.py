from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.tenants import TenantView
from apps.api.base.viewsets import ScopedView
from apps.api.serializers.policy import BacktestSerializer, Days
from apps.core.data import variables, yaml_files
from apps.core.drf.serializers import Name, Strict, validated
from apps.manifests.apply import apply, needed_to_apply
from apps.manifests.export import export
from apps.manifests.pruning import Pruning
from apps.tenancy.definitions import Change
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action

YAML = "application/yaml"


class ApplyQuery(Strict):
    dry_run = serializers.BooleanField(default=False)
    prune = serializers.BooleanField(
        default=False, help_text="Delete what the manifest's sections leave out."
    )
    delete_knowledge = serializers.ListField(
        child=Name(),
        default=list,
        max_length=1000,
        help_text="A knowledge base that `prune` may delete although it has documents. Repeat for more.",
    )
    deletions_digest = serializers.CharField(
        default="", help_text="A dry run's. With it, `prune` is refused if it would delete anything else."
    )
    days = Days()
    var = serializers.ListField(
        child=serializers.CharField(trim_whitespace=False),
        default=list,
        max_length=1000,
        help_text="`NAME=VALUE`, for one of the manifest's variables. Repeat for more.",
    )

    def validate(self, values: dict[str, Any]) -> dict[str, Any]:
        for name in ("delete_knowledge", "deletions_digest"):
            if values[name] and not values["prune"]:
                raise serializers.ValidationError({name: "This is for pruning. Add prune, or leave it out."})
        return values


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
    affects = serializers.DictField(
        child=serializers.IntegerField(),
        required=False,
        help_text="For a deletion, counts such as `documents`, `versions` and `open_runs`.",
    )

    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        # A serializer has a `fields` attribute of its own, so this one cannot be declared.
        fields = serializers.ListField(
            child=serializers.DictField(),
            required=False,
            help_text="For an update, each changed `field`, with `from` and `to` where it has a value.",
        )
        return {**super().get_fields(), "fields": fields}


class ReportSerializer(serializers.Serializer[Any]):
    dry_run = serializers.BooleanField()
    changes = ChangeSerializer(many=True)
    warnings = serializers.ListField(child=serializers.CharField())
    backtest = BacktestSerializer(allow_null=True, help_text="For a dry run that would change the policy.")
    deletions_digest = serializers.CharField(help_text="Stands for the set of definitions that are deleted.")


class ApplyView(ScopedView):
    level = Level.BOTH

    def need(self, handler: str) -> Action:
        return needed_to_apply(self.actor.workspace)

    @extend_schema(
        request={"application/json": OpenApiTypes.OBJECT, YAML: OpenApiTypes.OBJECT},
        parameters=[ApplyQuery],
        responses=ReportSerializer,
    )
    def post(self, request: Request, **path: str) -> Response:
        query = request.query_params
        options = validated(
            ApplyQuery,
            {**query.dict(), **{name: query.getlist(name) for name in ("delete_knowledge", "var")}},
        )
        manifest = yaml_files.read(request.body)
        report = apply(
            self.actor,
            variables.with_values(manifest, variables.assigned(manifest, options["var"])),
            dry_run=options["dry_run"],
            prune=Pruning(options["delete_knowledge"], options["deletions_digest"])
            if options["prune"]
            else None,
            days=options["days"],
        )
        return Response(ReportSerializer({"dry_run": options["dry_run"], **vars(report)}).data)


class ExportView(ScopedView):
    level = Level.BOTH
    needs = {"get": Action.READ}

    @extend_schema(
        parameters=[ExportQuery],
        responses={(200, "application/json"): OpenApiTypes.OBJECT, (200, YAML): OpenApiTypes.OBJECT},
    )
    def get(self, request: Request, **path: str) -> HttpResponse:
        accepted = "yaml" if "yaml" in request.headers.get("Accept", "") else "json"
        wanted = validated(ExportQuery, request.query_params.dict()).get("format", accepted)
        manifest = export(self.actor)
        if wanted == "yaml":
            return HttpResponse(yaml_files.write(manifest), content_type=f"{YAML}; charset=utf-8")
        return Response(manifest)


class TenantApplyView(TenantView, ApplyView):
    pass


class TenantExportView(TenantView, ExportView):
    pass
