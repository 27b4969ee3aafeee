"""Tenants, workspaces, members and keys as the API shows them."""

from typing import Any

from rest_framework import serializers

from apps.tenancy.cost_centers import CostCenter
from apps.tenancy.roles import Action


class RowSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    created_at = serializers.DateTimeField()


class TenantSerializer(RowSerializer):
    name = serializers.CharField()


class WorkspaceSerializer(RowSerializer):
    name = serializers.CharField()
    display_name = serializers.CharField(allow_blank=True, help_text="Empty if pages call it by its name.")
    former_names = serializers.ListField(child=serializers.CharField(), help_text="These still stand for it.")
    archived = serializers.BooleanField(source="is_archived")
    archived_at = serializers.DateTimeField(allow_null=True)
    tenant = serializers.CharField()
    tenant_id = serializers.CharField()


class CreatedTenantSerializer(TenantSerializer):
    workspace = WorkspaceSerializer(source="workspaces.last")


class MemberSerializer(RowSerializer):
    user_id = serializers.CharField()
    email = serializers.CharField(source="user.email")
    role = serializers.CharField()
    cost_center = CostCenter()
    sso_group = serializers.CharField(
        help_text="The group that gave them their role. Empty if they were invited."
    )
    is_suspended = serializers.BooleanField(
        help_text="The owner of the address has taken over the account, and has not yet chosen to stay."
    )
    last_active_at = serializers.DateTimeField(
        allow_null=True, help_text="Null unless you may read the audit."
    )
    mfa_since = serializers.DateTimeField(source="user.mfa_since", allow_null=True, help_text="Likewise.")

    def to_representation(self, instance: Any) -> Any:
        shown = super().to_representation(instance)
        is_open = self.context["view"].actor.can(Action.AUDIT)
        return shown if is_open else {**shown, "last_active_at": None, "mfa_since": None}


class OwnWorkspaceSerializer(serializers.Serializer[Any]):
    id = serializers.CharField(source="workspace.id")
    name = serializers.CharField(source="workspace.name")
    display_name = serializers.CharField(source="workspace.display_name", allow_blank=True)
    archived = serializers.BooleanField(source="workspace.is_archived")
    tenant_id = serializers.CharField(source="workspace.tenant_id")
    role = serializers.CharField()


class UserSerializer(RowSerializer):
    email = serializers.CharField()


class MeSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    email = serializers.CharField()
    is_instance_admin = serializers.BooleanField()
    email_verified = serializers.BooleanField()
    mfa_enabled = serializers.BooleanField()
    closes_at = serializers.DateTimeField(allow_null=True)
    role = serializers.CharField(allow_null=True)
    workspace = OwnWorkspaceSerializer(allow_null=True)
    workspaces = OwnWorkspaceSerializer(many=True)
    scopes = serializers.ListField(child=serializers.CharField(), allow_null=True)


class InvitationSerializer(RowSerializer):
    email = serializers.CharField()
    role = serializers.CharField()
    expires_at = serializers.DateTimeField()


class IssuedInvitationSerializer(InvitationSerializer):
    token = serializers.CharField()
    url = serializers.CharField()


class ApiKeySerializer(RowSerializer):
    name = serializers.CharField()
    holder = serializers.CharField()
    hint = serializers.CharField()
    scopes = serializers.ListField(child=serializers.CharField())
    allowed_models = serializers.ListField(child=serializers.CharField(), allow_null=True)
    allowed_tools = serializers.ListField(child=serializers.CharField(), allow_null=True)
    expires_at = serializers.DateTimeField()
    revoked_at = serializers.DateTimeField(allow_null=True)
    service_account = serializers.CharField(source="holder.service_account", allow_null=True)
    cost_center = CostCenter(help_text="Null if it has its holder's.")
    last_used_at = serializers.DateTimeField(allow_null=True, help_text="To the minute.")
    last_used_from = serializers.CharField()


class IssuedApiKeySerializer(ApiKeySerializer):
    key = serializers.CharField()
    warnings = serializers.ListField(
        child=serializers.CharField(), help_text="What nobody can approve, since you count as its caller."
    )


class AdmittedSerializer(serializers.Serializer[Any]):
    members = MemberSerializer(many=True, help_text="The people whom the key let in. They stay members.")
    sso_groups = serializers.ListField(
        child=serializers.CharField(), help_text="The groups that it mapped to a role. They stay mapped."
    )
