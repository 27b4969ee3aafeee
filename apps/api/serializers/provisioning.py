"""SCIM tokens, and the people and groups of a tenant's directory."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.api.serializers.workspaces import RowSerializer
from apps.tenancy.models import DirectoryGroup, DirectoryUser


class ScimTokenSerializer(RowSerializer):
    name = serializers.CharField()
    hint = serializers.CharField(help_text="The token's first characters, to tell it from others.")
    created_by = serializers.CharField(source="maker.email")
    expires_at = serializers.DateTimeField(allow_null=True)
    revoked_at = serializers.DateTimeField(allow_null=True)
    last_used_at = serializers.DateTimeField(allow_null=True)


class IssuedScimTokenSerializer(ScimTokenSerializer):
    token = serializers.CharField(help_text="It is shown only now.")
    url = serializers.CharField(help_text="The address to give the identity provider.")


class ProvisionedMembershipSerializer(serializers.Serializer[Any]):
    workspace = serializers.CharField(source="workspace.name")
    email = serializers.CharField(source="user.email", help_text="The account's address.")
    role = serializers.CharField()
    sso_group = serializers.CharField(help_text="The group that gave the role. Empty if they were invited.")


class ProvisionedUserSerializer(RowSerializer):
    user_name = serializers.CharField()
    email = serializers.CharField()
    external_id = serializers.CharField()
    is_active = serializers.BooleanField()
    is_deleted = serializers.BooleanField()
    is_provisioned = serializers.BooleanField(help_text="False for a member whom the provider has not sent.")
    updated_at = serializers.DateTimeField()
    groups = serializers.SerializerMethodField()
    memberships = serializers.SerializerMethodField()

    def get_groups(self, entry: DirectoryUser) -> list[str]:
        return sorted(place.group.display_name for place in entry.places.all())

    @extend_schema_field(ProvisionedMembershipSerializer(many=True))
    def get_memberships(self, entry: DirectoryUser) -> Any:
        return ProvisionedMembershipSerializer(self.context["memberships"][entry.id], many=True).data


class ProvisionedMappingSerializer(serializers.Serializer[Any]):
    workspace = serializers.CharField()
    group = serializers.CharField(help_text="The name or id by which the workspace maps it.")
    role = serializers.CharField()
    member_of = serializers.ListField(child=serializers.CharField(), default=list)


class ProvisionedGroupSerializer(RowSerializer):
    display_name = serializers.CharField()
    external_id = serializers.CharField()
    former_names = serializers.ListField(
        child=serializers.CharField(), help_text="Earlier names by which workspaces still map it."
    )
    size = serializers.IntegerField()
    updated_at = serializers.DateTimeField()
    mappings = serializers.SerializerMethodField()

    @extend_schema_field(ProvisionedMappingSerializer(many=True))
    def get_mappings(self, group: DirectoryGroup) -> Any:
        return ProvisionedMappingSerializer(self.context["mappings"][group.id], many=True).data
