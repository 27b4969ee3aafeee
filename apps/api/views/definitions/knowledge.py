from io import BytesIO
from typing import Any

from django.http import FileResponse, HttpResponse, QueryDict
from drf_spectacular.utils import PolymorphicProxySerializer, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import EditableView
from apps.api.base.sections import SectionViewSet
from apps.api.base.viewsets import ScopedViewSet
from apps.api.base.waiting import after_run
from apps.api.serializers import knowledge as shown
from apps.core.data.documents import read_json
from apps.core.drf.openapi import DOWNLOAD
from apps.core.drf.pagination import PageQuery
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Code, Invalid, SoitError
from apps.knowledge import chunks, documents, files, indexes, memory, readers
from apps.knowledge.definitions import KNOWLEDGE_BASES
from apps.knowledge.document_settings import SettingsSerializer
from apps.knowledge.models import Edition, KnowledgeBase
from apps.knowledge.search import retrieval
from apps.ledger.access import rights
from apps.ledger.actions import options
from apps.ledger.models import Level, Run
from apps.ledger.storage.content import Contents
from apps.observe.runs import totals
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

QUERY_SECONDS = 60

_UPLOAD = {
    "application/json": shown.NewDocumentSerializer,
    "multipart/form-data": {
        "type": "object",
        "required": ["file"],
        "properties": {
            "file": {"type": "array", "minItems": 1, "items": {"type": "string", "format": "binary"}},
            "name": {"type": "string"},
            "folder": {"type": "string", "description": "A sync of this folder may remove the document."},
            "metadata": {"type": "string", "description": "A JSON object."},
            "readers": {"type": "string", "description": "A JSON object, or null."},
        },
    },
}


class AddedDocumentsSerializer(serializers.Serializer[Any]):
    results = shown.AddedDocumentSerializer(many=True)


_ADDED = PolymorphicProxySerializer("Added", [shown.AddedDocumentSerializer, AddedDocumentsSerializer], None)


def _base(actor: Actor, name: str, level: Level) -> KnowledgeBase:
    rights.require(actor, base := KNOWLEDGE_BASES.find(actor, name), level)
    return base


class KnowledgeBaseViewSet(SectionViewSet):
    section = KNOWLEDGE_BASES
    #: A grant may allow these where the role does not.
    levels = {
        "query": Level.RUN,
        **dict.fromkeys(["update", "partial_update", "destroy", "reindex"], Level.EDIT),
    }
    needs = {**SectionViewSet.needs, **dict.fromkeys(levels, Action.READ_OWN)}

    def get_object(self) -> KnowledgeBase:
        return _base(self.actor, self.kwargs["name"], self.levels.get(self.action, Level.VIEW))

    @extend_schema(
        request=shown.QuerySerializer,
        responses={200: shown.AnswerSerializer, 202: shown.AnswerSerializer},
        parameters=[options.IDEMPOTENCY_KEY],
    )
    @action(["POST"], detail=True)
    def query(self, request: Request, name: str) -> HttpResponse:
        """202 if it waits for an approval or a worker. The results are then its run's output."""
        base, values = self.get_object(), validated(shown.QuerySerializer, request.data)
        query = {part: values[part] for part in ("query", "top_k", "filter") if values.get(part)}
        run = retrieval.start(self.actor, base, query, options.labels_of(request, values))
        return after_run(self.actor, run, QUERY_SECONDS, self._answer_of)

    def _answer_of(self, run: Run) -> Response:
        output = (
            Contents([run], [run.output_digest]).value(run.id, run.output_digest) if run.has_ended else {}
        )
        if run.error:
            raise SoitError(Code(run.error_code), run.error_message, {**output["details"], "run_id": run.id})
        answer = {"run_id": run.id, "status": run.status, "waiting_on": run.waiting_on}
        answer |= {"results": output.get("results"), "cost": totals.total(list(run.costs.all()))}
        return Response(shown.AnswerSerializer(answer).data, status=200 if run.has_ended else 202)

    @extend_schema(request=None, responses={202: KNOWLEDGE_BASES.serializer})
    @action(["POST"], detail=True)
    def reindex(self, request: Request, name: str) -> Response:
        """Goes on with an index whose run failed."""
        base = self.get_object()
        validated(Strict, request.data)
        indexes.resume(self.actor, base)
        return Response(self.get_serializer(base).data, status=202)


class _DocumentQuery(PageQuery, Strict):
    name = serializers.CharField(required=False)


def _fields_of_upload(form: QueryDict) -> dict[str, Any]:
    """Refuses a field that it does not know, since a misspelt `readers` would leave a document open."""
    fields: dict[str, Any] = {}
    for name, (text, *more) in form.lists():
        if name not in ("name", "folder", "metadata", "readers", "file", "csrfmiddlewaretoken") or more:
            raise Invalid(
                {
                    name[
                        :100
                    ]: "Beside the files, send each of name, folder, metadata and readers once at most."
                }
            )
        if name in ("name", "folder"):
            fields[name] = text
        elif name in ("metadata", "readers"):
            try:
                fields[name] = read_json(text)
            except Invalid as error:
                raise Invalid({name: f"Send it as JSON. {error.message}"}) from None
    return fields


class DocumentViewSet(ScopedViewSet, EditableView):
    etag_fields = ("id", "metadata", "readers")
    serializer_class = shown.DocumentSerializer
    lookup_field = "id"
    needs = {
        **dict.fromkeys(["list", "retrieve", "text", "chunks", "file"], Action.READ),
        **dict.fromkeys(["create", "partial_update", "destroy", "retry"], Action.READ_OWN),
    }

    def lock(self) -> None:
        _base(self.actor, self.kwargs["name"], Level.EDIT).locked()

    @extend_schema(parameters=[_DocumentQuery])
    def list(self, request: Request, name: str) -> Response:
        found = documents.of_base(self.actor, _base(self.actor, name, Level.VIEW))
        if "name" in (query := validated(_DocumentQuery, request.query_params.dict())):
            found = found.filter(name=query["name"])
        page = documents.statuses_of([*(self.paginate_queryset(found) or [])])
        return self.page_of(page or [], self.get_serializer)

    @extend_schema(request=_UPLOAD, responses={202: _ADDED})
    def create(self, request: Request, name: str) -> Response:
        """Takes a `file`, or JSON with a `url`. For several files, the answer has them as `results`."""
        base = _base(self.actor, name, Level.EDIT)
        if not (request.content_type or "").startswith("multipart/form-data"):
            if not request.body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
                raise Invalid({"file": "Send it as the multipart field `file`, or send JSON with a `url`."})
            added = [
                documents.add_url(self.actor, base, **validated(shown.NewDocumentSerializer, request.data))
            ]
        else:
            form = request._request
            if stray := next(iter(form.FILES.keys() - {"file"}), None):
                raise Invalid({"file": f"Send every file as the field `file`, and not as {stray[:100]!r}."})
            uploads = form.FILES.getlist("file")
            added = documents.add_uploads(self.actor, base, uploads, **_fields_of_upload(form.POST))
        results = shown.AddedDocumentSerializer(added, many=True).data
        return Response(results[0] if len(added) == 1 else {"results": results}, status=202)

    @extend_schema(parameters=[options.WaitQuery])
    def retrieve(self, request: Request, name: str, id: str) -> HttpResponse:  # noqa: A002
        standing = documents.find(self.actor, base := _base(self.actor, name, Level.VIEW), id)
        # A change with `If-Match` reads the document here too, and must not wait.
        if request.method in ("PATCH", "DELETE") or not (seconds := options.seconds_to_wait(request)):
            return Response(self.get_serializer(standing).data)

        def answer(_: Run) -> Response:
            return Response(self.get_serializer(documents.find(self.actor, base, id)).data)

        return after_run(self.actor, standing.latest.run, seconds, answer)

    @extend_schema(request=SettingsSerializer)
    def partial_update(self, request: Request, name: str, id: str) -> Response:  # noqa: A002
        """Replaces its `metadata`, its `readers` or both. The next search obeys them."""
        base = _base(self.actor, name, Level.EDIT)
        return Response(self.get_serializer(documents.change(self.actor, base, id, request.data)).data)

    def destroy(self, request: Request, name: str, id: str) -> Response:  # noqa: A002
        documents.delete(self.actor, _base(self.actor, name, Level.EDIT), id)
        return Response(status=204)

    @extend_schema(request=None, responses={202: shown.DocumentSerializer})
    @action(["POST"], detail=True)
    def retry(self, request: Request, name: str, id: str) -> Response:  # noqa: A002
        base = _base(self.actor, name, Level.EDIT)
        validated(Strict, request.data)
        return Response(self.get_serializer(documents.retry(self.actor, base, id)).data, status=202)

    @extend_schema(responses=shown.TextSerializer)
    @action(["GET"], detail=True)
    def text(self, request: Request, **_: Any) -> Response:
        pieces = (passage.piece.text for passage in chunks.every_passage(self._live()))
        return Response({"text": "".join(pieces).strip()})

    @extend_schema(parameters=[shown.ChunkQuery], responses=shown.ChunksSerializer)
    @action(["GET"], detail=True)
    def chunks(self, request: Request, **_: Any) -> Response:
        edition, query = self._live(), validated(shown.ChunkQuery, request.query_params.dict())
        passages = chunks.passages_of(edition, query["offset"], query["limit"])
        return Response(shown.ChunksSerializer({"total": edition.chunk_count, "results": passages}).data)

    @extend_schema(parameters=[DOWNLOAD], responses={(200, "application/octet-stream"): bytes})
    @action(["GET"], detail=True)
    def file(self, request: Request, **_: Any) -> FileResponse:
        return _download(self._to_read())

    def _to_read(self) -> documents.DocumentStatus:
        retrieval.require_key_for(self.actor, base := _base(self.actor, self.kwargs["name"], Level.VIEW))
        standing = documents.find(self.actor, base, self.kwargs["id"])
        readers.record_reading(self.actor, standing.document, self.action)
        return standing

    def _live(self) -> Edition:
        if (standing := self._to_read()).live is None:
            why = standing.error["message"] if standing.error else "Wait until it is ready."
            raise SoitError(Code.CONFLICT, f"The document is {standing.status}, so it has no text. {why}")
        return standing.live


def _download(standing: documents.DocumentStatus) -> FileResponse:
    """The version that answers, if there is one."""
    if not (edition := standing.live or standing.latest).sha256:
        raise SoitError(Code.CONFLICT, "The document has not been fetched, so it has no file.")
    name = standing.document.name.rpartition("/")[2] or "document"
    data = BytesIO(files.load(edition))
    return FileResponse(data, as_attachment=True, filename=name, content_type="application/octet-stream")


class _NotePage(shown.NoteQuery, PageQuery):
    pass


class NoteViewSet(ScopedViewSet):
    """What agents remember of the caller."""

    serializer_class = shown.NoteSerializer
    lookup_field = "id"
    needs = dict.fromkeys(["list", "destroy", "erase"], Action.READ_OWN)

    @extend_schema(parameters=[shown.NoteQuery])
    def list(self, request: Request) -> Response:
        query = validated(_NotePage, request.query_params.dict())
        narrowing = {name: query[name] for name in query.keys() - {"limit", "before"}}
        return self.page(memory.own_notes(self.actor).filter(**narrowing))

    def destroy(self, request: Request, id: str) -> Response:  # noqa: A002
        memory.erase(self.actor, id)
        return Response(status=204)

    @extend_schema(request=shown.NoteQuery, responses={204: None})
    @action(["POST"], detail=False)
    def erase(self, request: Request) -> Response:
        """All of them, or those of one agent or end user."""
        memory.erase(self.actor, **validated(shown.NoteQuery, request.data))
        return Response(status=204)
