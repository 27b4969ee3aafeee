from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.tenants import TenantView
from apps.api.base.viewsets import ScopedViewSet
from apps.api.serializers.audit import AuditEventSerializer
from apps.audit.models import INSTANCE
from apps.audit.search import EventQuery, search
from apps.core.drf.serializers import validated
from apps.core.scope import in_workspace, unscoped
from apps.oversight import tenant_audit
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action


class AuditQuery(EventQuery):
    instance = serializers.BooleanField(
        default=False,
        help_text="For an instance admin: the events of all accounts, in place of the workspace's.",
    )


class AuditEventViewSet(ScopedViewSet):
    level = Level.BOTH
    serializer_class = AuditEventSerializer
    needs = {"list": Action.AUDIT}

    @extend_schema(parameters=[AuditQuery])
    def list(self, request: Request) -> Response:
        query: dict[str, Any] = validated(AuditQuery, request.query_params.dict())
        if query["instance"]:
            self.actor.require_instance_admin()
        with in_workspace(INSTANCE if query["instance"] else self.actor.workspace.id):
            return self.page(search(query))


class TenantEventSerializer(AuditEventSerializer):
    workspace = serializers.CharField()

    class Meta(AuditEventSerializer.Meta):
        fields = (*AuditEventSerializer.Meta.fields, "workspace")  # type: ignore[assignment]


class TenantEventsView(TenantView):
    serializer_class = TenantEventSerializer
    needs = {"get": Action.AUDIT}

    @extend_schema(parameters=[tenant_audit.TenantEventQuery], responses=TenantEventSerializer(many=True))
    def get(self, request: Request, name: str) -> Response:
        """The events of all of the tenant's workspaces, without content."""
        query = validated(tenant_audit.TenantEventQuery, request.query_params.dict())
        events = tenant_audit.events_for(self.actor, query)
        with unscoped():
            page = self.paginate_queryset(events) or []
        return self.page_of(tenant_audit.shown(self.actor, page), self.get_serializer)
