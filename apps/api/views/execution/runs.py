import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from django.http import HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.downloads import ZIP_RESPONSE, download_zip
from apps.api.base.viewsets import ScopedView, ScopedViewSet
from apps.api.base.waiting import shown_run
from apps.api.serializers.runs import (
    ComparisonSerializer,
    RecordSerializer,
    RunSerializer,
)
from apps.core.drf.openapi import DOWNLOAD, EVENT
from apps.core.drf.pagination import NewestFirst, link_to_page_after
from apps.core.errors import not_found
from apps.ledger.access import readings
from apps.ledger.access.runs import find_run, require_content
from apps.ledger.actions import options
from apps.ledger.models import Artifact
from apps.ledger.storage import content
from apps.ledger.storage.run_files import PICTURES
from apps.observe.bundles import writer
from apps.observe.runs import conversations, downloads, streams
from apps.observe.runs.comparison import compare
from apps.observe.runs.details import show_run, show_runs
from apps.observe.runs.listing import Listing, ListQuery
from apps.observe.runs.prompts import PromptSerializer, prompt_of, require_to_download
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

_TOTAL = {
    "type": "object",
    "description": "With `total`. The cost and tokens are those of the runs' own calls.",
    "required": ["covers", "runs", "cost", "unpriced_entries", "tokens"],
    "properties": {
        "covers": {
            "type": "string",
            "description": "`all` the runs that match; the `newest` of them, and older ones may match too; "
            "or all of the workspace's runs that have `ended`.",
        },
        "cost": {"type": "string", "description": "USD, of the entries that have a price."},
        **{name: {"type": "integer"} for name in ("runs", "unpriced_entries", "tokens")},
    },
}


class RunPages(NewestFirst):
    """Describes what a list of runs has beside its results."""

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        described = super().get_paginated_response_schema(schema)
        about = "With `q` or `sort`. If true, many runs are not in the index yet, and are left out."
        described["properties"] |= {
            "is_catching_up": {"type": "boolean", "description": about},
            "total": _TOTAL,
        }
        return described


class RunViewSet(ScopedViewSet):
    pagination_class = RunPages
    serializer_class = RunSerializer
    lookup_field = "id"
    needs = dict.fromkeys(
        ["list", "retrieve", "stream", "artifact", "file", "compare", "prompt"], Action.READ_OWN
    )
    needs |= {"evidence": Action.AUDIT}

    @extend_schema(parameters=[ListQuery], description="Also takes `metadata.KEY=VALUE`.")
    def list(self, request: Request) -> Response:
        found = Listing(self.actor, request.query_params.dict())
        response = self.page_of(show_runs(self.actor, found.page), RunSerializer)
        if found.has_more:
            response.data["next"] = link_to_page_after(request, found.page[-1].id)
        if found.uses_the_index:
            response.data["is_catching_up"] = found.is_catching_up
        if (total := found.total()) is not None:
            response.data["total"] = total.as_json()
        return response

    @extend_schema(parameters=[options.WaitQuery])
    def retrieve(self, request: Request, id: str) -> HttpResponse:  # noqa: A002
        return shown_run(self.actor, find_run(self.actor, id), options.seconds_to_wait(request))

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

    @extend_schema(responses=PromptSerializer)
    @action(["GET"], detail=True, url_path="steps/(?P<step>[^/]+)/prompt")
    def prompt(self, request: Request, id: str, step: str) -> Response:  # noqa: A002
        """What a step sent to a chat model, after redaction, with its instructions and tools."""
        return Response(PromptSerializer(prompt_of(self.actor, find_run(self.actor, id), step)).data)

    @extend_schema(parameters=[DOWNLOAD], responses={(200, "application/json"): OpenApiTypes.ANY})
    @action(["GET"], detail=True, url_path="artifacts/(?P<artifact>[^/]+)")
    def artifact(self, request: Request, id: str, artifact: str) -> HttpResponse:  # noqa: A002
        run = find_run(self.actor, id)
        require_content(self.actor, run)
        if (
            row := run.artifacts.exclude(content_type=Artifact.KEPT_FILE).filter(id=artifact).first()
        ) is None:
            raise not_found("artifact", artifact)
        require_to_download(self.actor, run, row)
        readings.record(self.actor, [run], readings.Via.ARTIFACT)
        headers = {"Content-Disposition": content_disposition_header(as_attachment=True, filename=row.name)}
        return HttpResponse(content.download(run, row), content_type=row.content_type, headers=headers)

    @extend_schema(
        parameters=[DOWNLOAD], responses={(200, "application/octet-stream", *PICTURES): OpenApiTypes.BINARY}
    )
    @action(["GET"], detail=True, url_path="files/(?P<file>[^/]+)")
    def file(self, request: Request, id: str, file: str) -> HttpResponse:  # noqa: A002
        """A file that was attached to the run or that a tool answered, by its `file_id`."""
        return downloads.file_response(self.actor, id, file)

    @extend_schema(parameters=[DOWNLOAD], responses=ZIP_RESPONSE)
    @action(["GET"], detail=True)
    def evidence(self, request: Request, id: str) -> StreamingHttpResponse:  # noqa: A002
        run = find_run(self.actor, id)
        return download_zip(writer.of_run(self.actor, run), f"evidence-{run.id}.zip")


class ConversationViewSet(ScopedViewSet):
    """Model calls that continue one another, and calls that were sent with the same `X-Soit-Thread`."""

    serializer_class = conversations.ConversationSerializer
    lookup_field = "id"
    needs = dict.fromkeys(["list", "retrieve"], Action.READ_OWN)

    def list(self, request: Request) -> Response:
        page = self.paginate_queryset(conversations.visible_threads(self.actor))
        found = conversations.summarise_threads(self.actor, page or [])
        return self.page_of(found, self.get_serializer)

    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        return Response(self.get_serializer(conversations.find(self.actor, id)).data)


class RecordView(ScopedView):
    """Everything on the record for one run. It only reads."""

    serializer_class = RecordSerializer
    needs = {"get": Action.READ_OWN}

    def get(self, request: Request, id: str) -> Response:  # noqa: A002
        return Response(RecordSerializer(show_run(self.actor, find_run(self.actor, id))).data)


async def _server_sent(actor: Actor, run_id: str, after: int) -> AsyncIterator[str]:
    async with aclosing(streams.watch(actor, run_id, after)) as events:
        async for event in events:
            if event:
                number = f"id: {event['id']}\n" if "id" in event else ""
                yield f"{number}event: {event['type']}\ndata: {json.dumps(event)}\n\n"
            else:
                yield ": waiting\n\n"
