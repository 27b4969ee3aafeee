"""Sign-ins and accounts as the API shows them."""

from typing import Any

from rest_framework import serializers as s

from apps.accounts.models import SignIn
from apps.api.serializers.runs import BlankAsNull
from apps.tenancy import recovery
from apps.tenancy.models import Membership


class TokenPairSerializer(s.Serializer[Any]):
    access_token = s.CharField()
    refresh_token = s.CharField()
    token_type = s.CharField()
    expires_in = s.IntegerField()


class AgentTokenSerializer(s.Serializer[Any]):
    access_token = s.CharField()
    token_type = s.CharField()
    expires_in = s.IntegerField()
    scope = s.CharField()


class ChallengeSerializer(s.Serializer[Any]):
    mfa_token = s.CharField(help_text="For `POST /login/mfa`, and nothing else.")
    expires_in = s.IntegerField()


class EnrolmentSerializer(s.Serializer[Any]):
    secret = s.CharField()
    otpauth_url = s.CharField()


class RecoveryCodesSerializer(s.Serializer[Any]):
    recovery_codes = s.ListField(child=s.CharField(), help_text="Shown only now. Each works once.")


class FactorSerializer(s.Serializer[Any]):
    enabled = s.BooleanField()
    recovery_codes_left = s.IntegerField()


class EndedSerializer(s.Serializer[Any]):
    ended = s.IntegerField(help_text="How many sessions.")


class SessionSerializer(s.Serializer[Any]):
    id = s.CharField()
    email = s.CharField(source="user.email")
    current = s.SerializerMethodField(help_text="This request came with it.")
    method = s.CharField()
    device = s.CharField()
    scope = s.CharField(help_text="`account` for all of the person's rights, `run` or `mcp` for an app's.")
    app = BlankAsNull(help_text="The name that the app gave itself, if an app holds the session.")
    parent_id = BlankAsNull(help_text="The session that let the app in. Ending it ends this one.")
    workspace_id = BlankAsNull(help_text="The only workspace that the app can act in.")
    mcp_server = BlankAsNull(help_text="The only MCP server whose tools the app can call.")
    address = s.CharField()
    user_agent = s.CharField()
    created_at = s.DateTimeField()
    last_active_at = s.DateTimeField(allow_null=True)
    expires_at = s.DateTimeField()
    idle_until = s.DateTimeField(allow_null=True)

    def get_current(self, sign_in: SignIn) -> bool:
        return bool(sign_in.id == self.context["request"].auth.sign_in_id)


class AttemptSerializer(s.Serializer[Any]):
    id = s.CharField()
    action = s.CharField()
    outcome = s.CharField()
    details = s.DictField()
    address = s.CharField()
    user_agent = s.CharField()
    created_at = s.DateTimeField()


class AccountSerializer(s.Serializer[Any]):
    id = s.CharField()
    email = s.CharField()
    is_instance_admin = s.BooleanField()
    email_verified_at = s.DateTimeField(allow_null=True)
    mfa_since = s.DateTimeField(allow_null=True)
    closes_at = s.DateTimeField(allow_null=True)
    created_at = s.DateTimeField()


class SuspendedMembershipSerializer(s.Serializer[Any]):
    id = s.CharField()
    workspace_id = s.CharField()
    workspace = s.CharField()
    tenant = s.CharField(source="workspace.tenant")
    role = s.CharField()
    other_owners = s.SerializerMethodField(help_text="Their addresses.")
    created_at = s.DateTimeField()

    def get_other_owners(self, member: Membership) -> list[str]:
        return recovery.other_owners(member)
