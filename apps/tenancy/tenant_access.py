"""Whether a workspace lets its tenant manage its service accounts. Their keys can read its content."""

from typing import Any

from rest_framework import serializers

from apps.audit import services as audit
from apps.core.drf.serializers import Definition
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Setting
from apps.tenancy.inheritance import workspace_in_scope
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action


class TenantAccessSerializer(Definition):
    service_accounts = serializers.BooleanField(
        default=False, help_text="The tenant's admins and keys may manage service accounts and their keys."
    )


class _TenantAccess(Setting):
    def describe(self) -> dict[str, Any]:
        return {"service_accounts": workspace_in_scope().tenant_manages_accounts}

    def store(self, actor: Actor, values: dict[str, Any], before: dict[str, Any]) -> None:
        Workspace.objects.filter(id=actor.workspace.id).update(
            tenant_manages_accounts=values["service_accounts"]
        )
        audit.record(actor, "tenant_access.updated", actor.workspace, {**values, "before": before})


TENANT_ACCESS = _TenantAccess("tenant_access", TenantAccessSerializer, Action.MANAGE_MEMBERS)
