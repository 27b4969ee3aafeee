"""A knowledge base, as manifests and the API read and write it."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q
from rest_framework import serializers

from apps.core.data.terms import LANGUAGES
from apps.core.drf.serializers import Distinct, Prose
from apps.core.errors import Invalid
from apps.knowledge import documents, indexes, metadata, readers
from apps.knowledge.models import KnowledgeBase, State
from apps.ledger.subjects.sections import Restricted, SubjectSection
from apps.llm.models import Model
from apps.llm.references import ModelName
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change, NamedDefinition
from apps.tenancy.models import Named
from apps.tenancy.roles import Action


class KnowledgeBaseSerializer(NamedDefinition):
    description = Prose(max_length=2000, allow_blank=True, default="", help_text="For people and for agents.")
    language = serializers.ChoiceField(
        LANGUAGES, default="english", help_text="Whose word endings to ignore."
    )
    embedding_model = ModelName(Model.Kind.EMBEDDING, default=None, allow_null=True)
    rerank_model = ModelName(Model.Kind.RERANK, default=None, allow_null=True)
    untrusted = serializers.BooleanField(default=False, help_text="Its documents may hold a stranger's text.")
    filter_by = Distinct(
        child=metadata.NameField(), default=list, help_text="Metadata that an agent's model may filter by."
    )
    restricted = Restricted()
    document_count = serializers.SerializerMethodField(help_text="Of those that you may read.")
    index = serializers.SerializerMethodField(
        help_text="`status` (`ready`, `building` or `failed`), the model that `answers`, how many documents "
        "are `lacking` vectors, and the `run_id` and `error` of the run that embeds them."
    )

    def get_document_count(self, base: KnowledgeBase) -> int:
        return readers.documents_of(self.context["view"].actor, base).count()

    def get_index(self, base: KnowledgeBase) -> dict[str, Any]:
        return state_of_index(self.context["view"].actor, base)


def state_of_index(actor: Actor, base: KnowledgeBase) -> dict[str, Any]:
    live, target = base.indexes.filter(state=State.LIVE).first(), indexes.target_of(base)
    run, readable = target.run if target else None, Q(document__in=readers.documents_of(actor, base))
    return {
        "status": "ready" if run is None else "failed" if run.has_ended else "building",
        "answers": live and live.model,
        "lacking": indexes.unembedded_editions(target).filter(readable).count() if target and run else 0,
        "run_id": run and run.id,
        "error": run and run.error,
    }


class _Bases(SubjectSection[KnowledgeBase]):
    def check_change(self, actor: Actor, before: dict[str, Any], row: KnowledgeBase) -> None:
        super().check_change(actor, before, row)
        if before and before["language"] != row.language and row.locked().documents.exists():
            message = (
                f"Its documents are indexed as {before['language']}. Delete them first, or add another base."
            )
            raise Invalid({"language": message})

    @transaction.atomic
    def save(
        self, actor: Actor, data: Any, row: KnowledgeBase | None = None, **options: Any
    ) -> tuple[KnowledgeBase, Change]:
        row, change = super().save(actor, data, row, **options)
        if change is not Change.UNCHANGED:
            indexes.follow(actor, row)
        return row, change

    @transaction.atomic
    def delete(self, actor: Actor, row: KnowledgeBase, along_with: Collection[Named] = ()) -> None:
        super().delete(actor, row, along_with)
        readers.require(actor, base=row)
        indexes.retire(row.indexes.all(), kept_for=timedelta())
        documents.withdraw(row.editions.all())
        row.documents.all().delete()


KNOWLEDGE_BASES = _Bases("knowledge_bases", KnowledgeBase, KnowledgeBaseSerializer, Action.BUILD)
