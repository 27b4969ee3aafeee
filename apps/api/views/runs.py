import json
from collections.abc import AsyncIterator
from contextlib import aclosing

from django.http import HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.downloads import download, download_zip
from apps.api.base.viewsets import ScopedView, ScopedViewSet
from apps.api.serializers.runs import ComparisonSerializer, RecordSerializer, RunSerializer
from apps.audit.models import INSTANCE
from apps.core import loop
from apps.core.drf.openapi import DOWNLOAD, EVENT
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import not_found
from apps.core.scope import in_workspace
from apps.ledger.access.runs import find_run, require_content, visible_runs
from apps.ledger.actions import options
from apps.ledger.storage import content
from apps.observe import exports
from apps.observe.bundles import writer
from apps.observe.metrics import costs, summaries
from apps.observe.models import Erasure
from apps.observe.retention import erasures, periods
from apps.observe.runs import conversations, streams
from apps.observe.runs.comparison import compare
from apps.observe.runs.details import show_run, show_runs
from apps.observe.runs.filters import RunQuery, narrow
from apps.observe.seal import keys, logs, notes
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

KEEP_ALIVE_TICKS = 15

_ZIP = {(200, "application/zip"): OpenApiTypes.BINARY}
_TEXT = {(200, "text/plain"): OpenApiTypes.STR}


class RunViewSet(ScopedViewSet):
    serializer_class = RunSerializer
    lookup_field = "id"
    needs = dict.fromkeys(["list", "retrieve", "stream", "artifact", "compare"], Action.READ_OWN)
    needs |= {"evidence": Action.AUDIT}

    @extend_schema(parameters=[RunQuery], description="Also takes `metadata.KEY=VALUE`.")
    def list(self, request: Request) -> Response:
        page = self.paginate_queryset(narrow(visible_runs(self.actor), request.query_params.dict()))
        return self.get_paginated_response(RunSerializer(show_runs(self.actor, page or []), many=True).data)

    @extend_schema(parameters=[options.WaitQuery])
    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        run = options.after_waiting(self.actor, find_run(self.actor, id), options.seconds_to_wait(request))
        return Response(RunSerializer(show_run(self.actor, run)).data)

    @extend_schema(
        parameters=[OpenApiParameter("Last-Event-ID", int, "header"), OpenApiParameter("last_event_id", int)],
        responses={(200, "text/event-stream"): EVENT},
    )
    @action(["GET"], detail=True)
    def stream(self, request: Request, id: str) -> StreamingHttpResponse:  # noqa: A002
        run = find_run(self.actor, id)
        after = streams.last_event_id(
            request.headers.get("Last-Event-ID") or request.query_params.get("last_event_id")
        )
        loop.release_connection()
        return StreamingHttpResponse(
            _server_sent(self.actor, run.id, after),
            content_type="text/event-stream",
            headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
        )

    @extend_schema(
        parameters=[OpenApiParameter("with", str, description="A run's id. By default this run's source.")],
        responses=ComparisonSerializer,
    )
    @action(["GET"], detail=True)
    def compare(self, request: Request, id: str) -> Response:  # noqa: A002
        found = compare(self.actor, find_run(self.actor, id), request.query_params.get("with", ""))
        return Response(ComparisonSerializer(found).data)

    @extend_schema(parameters=[DOWNLOAD], responses={(200, "application/json"): OpenApiTypes.ANY})
    @action(["GET"], detail=True, url_path="artifacts/(?P<artifact>[^/]+)")
    def artifact(self, request: Request, id: str, artifact: str) -> HttpResponse:  # noqa: A002
        run = find_run(self.actor, id)
        require_content(self.actor, run)
        if (row := run.artifacts.filter(id=artifact).first()) is None:
            raise not_found("artifact", artifact)
        headers = {"Content-Disposition": content_disposition_header(as_attachment=True, filename=row.name)}
        return HttpResponse(content.download(run, row), content_type=row.content_type, headers=headers)

    @extend_schema(parameters=[DOWNLOAD], responses=_ZIP)
    @action(["GET"], detail=True)
    def evidence(self, request: Request, id: str) -> StreamingHttpResponse:  # noqa: A002
        run = find_run(self.actor, id)
        return download_zip(writer.of_run(self.actor, run), f"evidence-{run.id}.zip")


class ConversationViewSet(ScopedViewSet):
    """The calls that were sent with the same `X-Soit-Thread`."""

    serializer_class = conversations.ConversationSerializer
    lookup_field = "id"
    needs = dict.fromkeys(["list", "retrieve"], Action.READ_OWN)

    def list(self, request: Request) -> Response:
        page = self.paginate_queryset(conversations.visible_threads(self.actor))
        found = conversations.summed_up(self.actor, page or [])
        return self.get_paginated_response(self.get_serializer(found, many=True).data)

    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        return Response(self.get_serializer(conversations.find(self.actor, id)).data)


class RecordView(ScopedView):
    """Everything on the record for one run. It only reads."""

    serializer_class = RecordSerializer
    needs = {"get": Action.READ_OWN}

    def get(self, request: Request, id: str) -> Response:  # noqa: A002
        return Response(RecordSerializer(show_run(self.actor, find_run(self.actor, id))).data)


class CostsView(ScopedView):
    needs = {"get": Action.READ}

    @extend_schema(parameters=[costs.CostQuery], responses=costs.CostsSerializer)
    def get(self, request: Request) -> Response:
        return Response(costs.split(self.actor, validated(costs.CostQuery, request.query_params.dict())))


class FiguresView(ScopedView):
    """What the home page shows: totals, a series over time, and the same split one way."""

    needs = {"get": Action.READ}

    @extend_schema(parameters=[summaries.FiguresQuery], responses=summaries.FiguresSerializer)
    def get(self, request: Request) -> Response:
        return Response(
            summaries.figures(self.actor, validated(summaries.FiguresQuery, request.query_params.dict()))
        )


class BundleView(ScopedView):
    """One bundle of all the ended runs that fit."""

    needs = {"get": Action.AUDIT}

    @extend_schema(parameters=[RunQuery, DOWNLOAD], responses=_ZIP)
    def get(self, request: Request) -> StreamingHttpResponse:
        return download_zip(writer.of_runs(self.actor, request.query_params.dict()), "evidence.zip")


class ExportView(ScopedView):
    """`runs` also takes the filters of the list of runs, and `audit` those of the audit's."""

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
    needs = {"get": Action.AUDIT}

    @extend_schema(parameters=[CheckpointQuery], responses=_TEXT)
    def get(self, request: Request) -> HttpResponse:
        if of_instance := validated(CheckpointQuery, request.query_params.dict())["instance"]:
            self.actor.require_instance_admin()
        with in_workspace(INSTANCE if of_instance else self.actor.workspace.id):
            return HttpResponse(logs.present().checkpoint, "text/plain; charset=utf-8")


class KeyView(ScopedView):
    """The public keys that sign checkpoints and bundles, as PEM, newest first."""

    needs = {"get": Action.AUDIT}

    @extend_schema(responses=_TEXT)
    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(notes.as_pem(keys.public()), "text/plain; charset=utf-8")


class RetentionView(ScopedView):
    serializer_class = periods.RetentionSerializer
    needs = {"get": Action.READ, "put": Action.GOVERN}

    def get(self, request: Request) -> Response:
        return Response(periods.present())

    def put(self, request: Request) -> Response:
        periods.replace(self.actor, request.data)
        return self.get(request)


class ErasureViewSet(ScopedViewSet):
    serializer_class = erasures.ErasureSerializer
    lookup_field = "id"
    needs = {"list": Action.AUDIT, "retrieve": Action.AUDIT, "create": Action.GOVERN}

    def list(self, request: Request) -> Response:
        return self.page(Erasure.objects.all())

    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        return Response(self.get_serializer(erasures.find(id)).data)

    @extend_schema(responses={202: erasures.ErasureSerializer})
    def create(self, request: Request) -> Response:
        return Response(self.get_serializer(erasures.ask(self.actor, request.data)).data, status=202)


async def _server_sent(actor: Actor, run_id: str, after: int) -> AsyncIterator[str]:
    quiet = 0
    async with aclosing(streams.watch(actor, run_id, after)) as events:
        async for event in events:
            quiet = 0 if event else quiet + 1
            if event:
                number = f"id: {event['id']}\n" if "id" in event else ""
                yield f"{number}event: {event['type']}\ndata: {json.dumps(event)}\n\n"
            elif quiet % KEEP_ALIVE_TICKS == 0:
                yield ": waiting\n\n"
