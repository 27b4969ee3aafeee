"""Evidence bundles, exports, and the seal's checkpoints and keys."""

from django.http import HttpResponse, StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request

from apps.api.base.downloads import ZIP_RESPONSE, download, download_zip
from apps.api.base.viewsets import ScopedView
from apps.audit.models import INSTANCE
from apps.core.drf.openapi import DOWNLOAD
from apps.core.drf.serializers import Strict, validated
from apps.core.scope import in_workspace
from apps.observe import exports
from apps.observe.bundles import writer
from apps.observe.runs.listing import SearchQuery
from apps.observe.seal import keys, logs, notes
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action

_TEXT = {(200, "text/plain"): OpenApiTypes.STR}


class BundleView(ScopedView):
    """One bundle of all the ended runs that fit."""

    level = Level.BOTH
    needs = {"get": Action.AUDIT}

    @extend_schema(parameters=[SearchQuery, DOWNLOAD], responses=ZIP_RESPONSE)
    def get(self, request: Request) -> StreamingHttpResponse:
        return download_zip(writer.of_runs(self.actor, request.query_params.dict()), "evidence.zip")


class ExportView(ScopedView):
    """`runs` also takes the filters of the list of runs, and `audit` those of the audit's."""

    level = Level.BOTH
    needs = {"get": Action.AUDIT}

    @extend_schema(
        parameters=[
            OpenApiParameter("name", str, "path", enum=list(exports.SHAPES)),
            exports.FormatQuery,
            exports.PartQuery,
            DOWNLOAD,
        ],
        responses={
            (200, kind.partition(";")[0]): OpenApiTypes.STR for kind in exports.CONTENT_TYPES.values()
        },
    )
    def get(self, request: Request, name: str) -> StreamingHttpResponse:
        export = exports.begin(self.actor, name, request.query_params.dict())
        return download(export.chunks(), f"{name}.{export.format}", exports.CONTENT_TYPES[export.format])


class CheckpointQuery(Strict):
    instance = serializers.BooleanField(
        default=False, help_text="For an instance admin: of the accounts' events."
    )


class CheckpointView(ScopedView):
    level = Level.BOTH
    needs = {"get": Action.AUDIT}

    @extend_schema(parameters=[CheckpointQuery], responses=_TEXT)
    def get(self, request: Request) -> HttpResponse:
        if of_instance := validated(CheckpointQuery, request.query_params.dict())["instance"]:
            self.actor.require_instance_admin()
        with in_workspace(INSTANCE if of_instance else self.actor.workspace.id):
            return HttpResponse(logs.open_log().checkpoint, "text/plain; charset=utf-8")


class KeyView(ScopedView):
    """The public keys that sign checkpoints and bundles, as PEM, newest first."""

    level = Level.BOTH
    needs = {"get": Action.AUDIT}

    @extend_schema(responses=_TEXT)
    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(notes.as_pem(keys.public()), "text/plain; charset=utf-8")
