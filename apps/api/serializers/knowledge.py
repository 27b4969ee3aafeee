"""Documents, passages and notes as the API has them."""

from typing import Any

from rest_framework import serializers as s

from apps.core.drf.serializers import Strict, Verbatim
from apps.egress.urls import UrlField
from apps.knowledge import documents, indexes, names
from apps.knowledge.document_settings import SettingsSerializer
from apps.knowledge.metadata import FILTER_HELP, FilterField, MetadataField
from apps.knowledge.readers import ReadersSerializer
from apps.ledger.actions.options import LabelledSerializer


class NewDocumentSerializer(SettingsSerializer):
    url = UrlField(help_text="It is fetched through egress.")
    name = s.CharField(max_length=names.MAX_NAME, default="", help_text="By default its host and path.")


class DocumentSerializer(s.Serializer[Any]):
    id = s.CharField(source="document.id")
    name = s.CharField(source="document.name")
    folder = s.CharField(
        source="document.folder", help_text="The one that its newest file came from, if any."
    )
    metadata = MetadataField(source="document.metadata")
    readers = ReadersSerializer(allow_null=True, help_text="Null if everyone who reaches the base reads it.")
    has_waiting_readers = s.BooleanField(help_text="It gets other readers once its newest version is ready.")
    status = s.ChoiceField(documents.STATUSES, help_text="Of its newest version.")
    error = s.DictField(allow_null=True, help_text="`code` and `message`.")
    warnings = s.ListField(child=s.CharField(), source="latest.warnings")
    progress = s.IntegerField(source="latest.progress", help_text="In percent.")
    searchable = s.SerializerMethodField(help_text="A version of it answers, if only an earlier one.")
    run_id = s.CharField(source="latest.run_id")
    url = s.CharField(source="latest.url")
    format = s.CharField(source="latest.format")
    size = s.IntegerField(source="latest.size", allow_null=True)
    sha256 = s.CharField(source="latest.sha256")
    pages = s.IntegerField(source="latest.pages", allow_null=True)
    chunks = s.IntegerField(source="latest.chunk_count")
    created_at = s.DateTimeField(source="document.created_at")
    updated_at = s.DateTimeField(source="latest.created_at")

    def get_searchable(self, standing: documents.DocumentStatus) -> bool:
        return standing.live is not None


class AddedDocumentSerializer(DocumentSerializer):
    unchanged = s.BooleanField(help_text="It already had this very file.")


class TextSerializer(s.Serializer[Any]):
    text = s.CharField()


class ChunkQuery(Strict):
    offset = s.IntegerField(min_value=0, max_value=1_000_000, default=0)
    limit = s.IntegerField(min_value=1, max_value=200, default=50)


class ChunkSerializer(s.Serializer[Any]):
    id = s.CharField(source="chunk.id")
    position = s.IntegerField(source="chunk.position")
    page = s.IntegerField(source="chunk.page", allow_null=True)
    heading = s.CharField(source="piece.heading")
    text = s.CharField()


class ChunksSerializer(s.Serializer[Any]):
    total = s.IntegerField()
    results = ChunkSerializer(many=True)


class QuerySerializer(LabelledSerializer):
    query = Verbatim()
    top_k = s.IntegerField(min_value=1, max_value=indexes.MAX_TOP_K, default=indexes.DEFAULT_TOP_K)
    filter = FilterField(required=False, help_text=FILTER_HELP)

    def validate_query(self, query: str) -> str:
        if len(query) > indexes.MAX_QUERY:
            raise s.ValidationError(f"Use up to {indexes.MAX_QUERY} characters.")
        return query


class _PassageSerializer(s.Serializer[Any]):
    document = s.CharField(allow_null=True)
    page = s.IntegerField(allow_null=True)
    heading = s.CharField(allow_null=True)
    text = s.CharField(allow_null=True)
    score = s.FloatField(allow_null=True)
    document_id = s.CharField()
    chunk_id = s.CharField()


class ResultSerializer(_PassageSerializer):
    keyword_score = s.FloatField(help_text="BM25.")
    vector_score = s.FloatField(allow_null=True, help_text="The cosine.")
    metadata = MetadataField(default=dict, help_text="Its document's.")


class CitationSerializer(_PassageSerializer):
    knowledge_base = s.CharField()
    run_id = s.CharField(help_text="Of the search.")


class AnswerSerializer(s.Serializer[Any]):
    run_id = s.CharField()
    status = s.CharField()
    results = ResultSerializer(many=True, allow_null=True, help_text="Null while the run has not ended.")
    cost = s.CharField(allow_null=True)
    waiting_on = s.DictField(allow_null=True)


class NoteQuery(Strict):
    agent = s.CharField(source="agent__name", max_length=64, required=False)
    end_user = s.CharField(max_length=256, required=False, allow_blank=True)


class NoteSerializer(s.Serializer[Any]):
    id = s.CharField()
    agent = s.CharField(source="agent.name")
    end_user = s.CharField()
    text = s.CharField()
    untrusted = s.BooleanField()
    run_id = s.CharField(source="step.run_id")
    created_at = s.DateTimeField()
