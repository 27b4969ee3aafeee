"""Identities for programs, which outlast whoever set them up."""

from rest_framework import serializers

from apps.core.drf.serializers import Prose
from apps.tenancy.cost_centers import CostCenter
from apps.tenancy.definitions import NamedDefinition, Section
from apps.tenancy.models import ServiceAccount
from apps.tenancy.roles import Action, Role

ROLES = [role for role in Role.values if role != Role.OWNER]


class ServiceAccountSerializer(NamedDefinition):
    description = Prose(max_length=2000, allow_blank=True, default="")
    role = serializers.ChoiceField(ROLES)
    cost_center = CostCenter(default="")
    principal = serializers.CharField(
        source="member.user.email", read_only=True, help_text="Its name in the ledger."
    )
    last_active_at = serializers.DateTimeField(
        source="member.last_active_at", read_only=True, allow_null=True
    )


SERVICE_ACCOUNTS = Section(
    "service_accounts", ServiceAccount, ServiceAccountSerializer, Action.MANAGE_MEMBERS
)
