"""A tenant's policy: its members read it, and its admins change it."""

from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema

from apps.api.base.tenants import TenantSettingView
from apps.egress.services import TENANT_EGRESS
from apps.manifests.export import policy_of
from apps.observe.retention.periods import TENANT_RETENTION
from apps.oversight.audit_facts import masked
from apps.policy import definitions
from apps.policy.models import Limit
from apps.tenancy.inheritance import workspace_in_scope


class EgressView(TenantSettingView):
    serializer_class = TENANT_EGRESS.serializer

    def describe(self) -> dict[str, Any]:
        return TENANT_EGRESS.describe()

    def replace(self, data: Any) -> None:
        TENANT_EGRESS.replace(self.actor, data)


class RetentionView(TenantSettingView):
    serializer_class = TENANT_RETENTION.serializer

    def describe(self) -> dict[str, Any]:
        return TENANT_RETENTION.describe()

    def replace(self, data: Any) -> None:
        TENANT_RETENTION.replace(self.actor, data)


class LimitsView(TenantSettingView):
    serializer_class = definitions.TenantLimitsSerializer

    def describe(self) -> dict[str, Any]:
        return {"limits": [definitions.LIMITS.describe(limit) for limit in Limit.objects.order_by("id")]}

    def replace(self, data: Any) -> None:
        definitions.replace_limits(self.actor, data)


@extend_schema(
    responses=OpenApiTypes.OBJECT, description="All that binds its workspaces, as a manifest has it."
)
class PolicyView(TenantSettingView):
    http_method_names = ["get", "head", "options"]

    def gives_etag(self, handler: str) -> bool:
        return False

    def describe(self) -> dict[str, Any]:
        return dict(masked(policy_of(workspace_in_scope(), self.actor.workspace)))
