"""Plugins, imports and connections as the API shows them."""

from typing import Any

from rest_framework import serializers as s

from apps.tools.oauth.consent import Offer
from apps.tools.skills.definitions import SkillSerializer


class UploadedSkillSerializer(SkillSerializer):
    action = s.CharField(read_only=True)
    warnings = s.ListField(child=s.CharField(), read_only=True)


class PlanSerializer(s.Serializer[Any]):
    id = s.CharField(required=False)
    name = s.CharField(source="review.name")
    version = s.CharField(source="review.version")
    description = s.CharField(source="review.description")
    digest = s.CharField(source="review.package.digest")
    signed_by = s.CharField(source="review.signed_by", help_text="A trusted key's fingerprint, or empty.")
    installed_version = s.CharField(allow_null=True, help_text="Before this request.")
    hosts = s.ListField(child=s.CharField(), source="review.hosts")
    secrets = s.ListField(
        child=s.DictField(), source="review.secrets", help_text="Each with `name` and `sent_to`."
    )
    missing_secrets = s.ListField(child=s.CharField())
    changes = s.ListField(
        child=s.DictField(), help_text="Each with `kind`, `name`, `action` and `definition`."
    )
    warnings = s.ListField(child=s.CharField())


class PluginVersionSerializer(s.Serializer[Any]):
    id = s.CharField()
    version = s.CharField()
    digest = s.CharField()
    signed_by = s.CharField()
    uploaded_by = s.CharField()
    created_at = s.DateTimeField()


class DescribedAuthSerializer(s.Serializer[Any]):
    type = s.CharField(help_text="As in a tool's auth.")
    header = s.CharField(allow_null=True, help_text="For api_key.")


class OperationSerializer(s.Serializer[Any]):
    id = s.CharField(source="operation.id")
    method = s.CharField(source="operation.method")
    path = s.CharField(source="operation.path")
    summary = s.CharField(source="operation.summary")
    problem = s.CharField(source="operation.problem", help_text="Why it cannot be imported, if it cannot.")
    warnings = s.ListField(
        child=s.CharField(),
        source="operation.warnings",
        help_text="What its tool leaves out, or does otherwise than described.",
    )
    auth = DescribedAuthSerializer(
        many=True, source="operation.auth", help_text="The ways to authenticate that are described."
    )
    name = s.CharField(help_text="Of its tool.")
    action = s.CharField(allow_null=True, help_text="Null unless it was chosen.")


class ImportedSerializer(s.Serializer[Any]):
    operations = OperationSerializer(many=True)


class OfferSerializer(s.Serializer[Any]):
    id = s.CharField(source="setup.key")
    url = s.CharField(source="setup.place")
    used_by = s.SerializerMethodField()
    is_connected = s.BooleanField()
    scopes = s.ListField(child=s.CharField(), source="connection.scopes", allow_null=True)
    missing_scopes = s.ListField(child=s.CharField(), help_text="Connect again to grant these.")

    def get_used_by(self, offer: Offer) -> list[str]:
        return [row.ref for row in offer.used_by]


class ConsentSerializer(s.Serializer[Any]):
    authorization_url = s.CharField(
        help_text="Open it within 10 minutes, in a browser that is signed in as you."
    )
