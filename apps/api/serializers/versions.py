"""Versions of agents and workflows, as the API takes and shows them."""

from typing import Any

from rest_framework import serializers

from apps.core.drf.serializers import Strict
from apps.ledger.actions import options
from apps.ledger.models import SubjectVersion


class VersionSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    version = serializers.IntegerField(source="number")
    is_published = serializers.SerializerMethodField()
    is_held = serializers.BooleanField(help_text="It has not passed the release gate.")
    digest = serializers.CharField()
    spec = serializers.DictField()
    published_by = serializers.CharField()
    created_at = serializers.DateTimeField()

    def get_is_published(self, version: SubjectVersion) -> bool:
        return version.subject.published_id == version.id


class PublicationSerializer(VersionSerializer):
    status = serializers.ChoiceField(["published", "checking", "blocked", "awaiting_review"])
    release_id = serializers.CharField(allow_null=True, help_text="Null if nothing stood in its way.")


class RollbackSerializer(Strict):
    version = options.VersionNumber()


class DiffQuery(Strict):
    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        return {
            "from": serializers.CharField(
                default="", help_text="A number or `draft`. By default, the one before."
            ),
            "to": serializers.CharField(
                default="", help_text="A number or `draft`. By default, the published one."
            ),
        }


class DiffSerializer(serializers.Serializer[Any]):
    instructions = serializers.CharField(required=False, help_text="Of an agent: a unified diff, or empty.")
    graph = serializers.CharField(required=False, help_text="Of a workflow: a unified diff, or empty.")
    capabilities = serializers.DictField(help_text="The refs `added` to and `removed` from the allowlist.")
    settings = serializers.ListField(
        child=serializers.DictField(), help_text="Each with `field`, `from` and `to`."
    )

    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        return {"from": serializers.JSONField(), "to": serializers.JSONField(), **super().get_fields()}
