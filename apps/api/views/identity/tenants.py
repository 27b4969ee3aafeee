"""The routes by which a tenant's admins and keys manage it."""

from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.settings import SettingView
from apps.api.base.tenants import TenantView
from apps.api.serializers import workspaces as shown
from apps.api.views.identity.workspaces import WorkspaceView
from apps.core.errors import not_found
from apps.manifests.export import policy_of
from apps.manifests.key_warnings import warnings_for_key
from apps.oversight.audit_facts import masked
from apps.tenancy import keys, tenant_workspaces
from apps.tenancy.actors import Actor
from apps.tenancy.levels import Level
from apps.tenancy.models import Membership, ServiceAccount, Workspace
from apps.tenancy.roles import Action
from apps.tenancy.service_accounts import SERVICE_ACCOUNTS, ServiceAccountSerializer
from apps.tenancy.tenant_access import TENANT_ACCESS
from apps.tenancy.tenants import workspaces_of


class AdminsView(TenantView):
    serializer_class = shown.MemberSerializer
    needs = {"get": Action.READ, "post": Action.MANAGE_MEMBERS}

    @extend_schema(responses=shown.MemberSerializer(many=True))
    def get(self, request: Request, name: str) -> Response:
        return self.page(Membership.of_people())

    @extend_schema(request=tenant_workspaces.NewTenantAdmin, responses={201: shown.MemberSerializer})
    def post(self, request: Request, name: str) -> Response:
        member = tenant_workspaces.add_admin(self.actor, request.data)
        return Response(self.get_serializer(member).data, status=201)


class WorkspacesView(TenantView):
    serializer_class = shown.WorkspaceSerializer
    needs = {"get": Action.READ, "post": Action.MANAGE_MEMBERS}

    @extend_schema(responses=shown.WorkspaceSerializer(many=True))
    def get(self, request: Request, name: str) -> Response:
        return self.page(workspaces_of(self.tenant.id).select_related("tenant"))

    @extend_schema(request=tenant_workspaces.TenantWorkspace, responses={201: shown.WorkspaceSerializer})
    def post(self, request: Request, name: str) -> Response:
        workspace = tenant_workspaces.add_workspace(self.actor, request.data)
        return Response(self.get_serializer(workspace).data, status=201)


class OneWorkspaceView(TenantView, WorkspaceView):
    def find_workspace(self) -> Workspace:
        return tenant_workspaces.find_workspace(self.actor, self.kwargs["workspace"])


class _InWorkspaceView(TenantView):
    level = Level.WORKSPACE

    def find_actor(self) -> Actor:
        actor = super().find_actor()
        return tenant_workspaces.acting_in(
            actor, tenant_workspaces.find_workspace(actor, self.kwargs["workspace"])
        )


class WorkspacePolicyView(_InWorkspaceView):
    needs = {"get": Action.READ}

    @extend_schema(responses=OpenApiTypes.OBJECT)
    def get(self, request: Request, name: str, workspace: str) -> Response:
        """The workspace's own policy, as a manifest has it."""
        return Response(masked(policy_of(self.actor.workspace, self.actor.workspace)))


class ServiceAccountsView(_InWorkspaceView):
    serializer_class = ServiceAccountSerializer
    needs = {"get": Action.READ, "post": Action.MANAGE_MEMBERS}

    @extend_schema(responses=ServiceAccountSerializer(many=True))
    def get(self, request: Request, name: str, workspace: str) -> Response:
        return self.page(SERVICE_ACCOUNTS.visible(self.actor))

    @extend_schema(responses={201: ServiceAccountSerializer})
    def post(self, request: Request, name: str, workspace: str) -> Response:
        account, _ = SERVICE_ACCOUNTS.save(self.actor, request.data)
        return Response(self.get_serializer(account).data, status=201)


class ServiceAccountView(_InWorkspaceView):
    needs = {"delete": Action.MANAGE_MEMBERS}

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str, workspace: str, account: str) -> Response:
        SERVICE_ACCOUNTS.delete(self.actor, ServiceAccount.find(account))
        return Response(status=204)


def _programs_keys(actor: Actor) -> Any:
    return keys.visible_keys(actor).filter(holder__user__is_service=True)


class KeysView(_InWorkspaceView):
    serializer_class = shown.ApiKeySerializer
    needs = {"get": Action.AUDIT, "post": Action.MANAGE_MEMBERS}

    @extend_schema(responses=shown.ApiKeySerializer(many=True))
    def get(self, request: Request, name: str, workspace: str) -> Response:
        """The keys of the workspace's service accounts."""
        return self.page(_programs_keys(self.actor))

    @extend_schema(request=keys.NewApiKey, responses={201: shown.IssuedApiKeySerializer})
    def post(self, request: Request, name: str, workspace: str) -> Response:
        """It needs a `service_account`."""
        key, token = keys.create_key(self.actor, request.data)
        return Response(
            {**self.get_serializer(key).data, "key": token, "warnings": warnings_for_key(key)}, 201
        )


class KeyView(_InWorkspaceView):
    needs = {"delete": Action.MANAGE_MEMBERS}

    @extend_schema(responses={204: None})
    def delete(self, request: Request, name: str, workspace: str, key: str) -> Response:
        if (found := _programs_keys(self.actor).filter(id=key).first()) is None:
            raise not_found("API key", key)
        keys.revoke_key(self.actor, found)
        return Response(status=204)


class TenantAccessView(SettingView):
    setting = TENANT_ACCESS
