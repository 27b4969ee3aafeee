from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import EditableView
from apps.api.base.settings import SettingView
from apps.api.base.viewsets import AccountView, ScopedViewSet
from apps.api.serializers import workspaces as shown
from apps.tenancy import tenant_groups, workspace_changes, workspaces
from apps.tenancy.identity import Credential, memberships_of
from apps.tenancy.inheritance import workspace_in_scope
from apps.tenancy.levels import Level
from apps.tenancy.models import Membership, Tenant, Workspace
from apps.tenancy.roles import Action
from apps.tenancy.sign_in_policy import SIGN_IN_POLICY
from apps.tenancy.tenants import find_tenant


def _reachable(credential: Credential) -> list[Membership]:
    if credential.sign_in_id:
        return memberships_of(credential.user.id)
    return [(credential.actor or credential.require_actor()).membership]


class MeView(AccountView):
    @extend_schema(responses=shown.MeSerializer)
    def get(self, request: Request) -> Response:
        credential = self.credential
        actor = credential.actor or (credential.require_actor() if credential.workspace_asked else None)
        me = {
            "id": credential.user.id,
            "email": credential.user.email,
            "is_instance_admin": bool(actor and actor.is_instance_admin),
            "email_verified": bool(credential.user.email_verified_at),
            "mfa_enabled": bool(credential.user.mfa_since),
            "closes_at": credential.user.closes_at,
            "role": actor and actor.role,
            "workspace": actor and actor.membership,
            "workspaces": _reachable(credential),
            "scopes": actor and actor.scopes,
        }
        return Response(shown.MeSerializer(me).data)


class TenantViewSet(ScopedViewSet):
    level = Level.BOTH
    serializer_class = shown.TenantSerializer
    needs = {"list": Action.READ, "create": Action.READ}

    def list(self, request: Request) -> Response:
        if self.actor.is_instance_admin:
            return self.page(Tenant.objects.all())
        return self.page(
            Tenant.objects.filter(id__in=[m.workspace.tenant_id for m in _reachable(self.credential)])
        )

    @extend_schema(request=workspaces.NewTenant, responses={201: shown.CreatedTenantSerializer})
    def create(self, request: Request) -> Response:
        workspace = workspaces.create_tenant(self.actor, request.data)
        return Response(shown.CreatedTenantSerializer(workspace.tenant).data, status=201)


class WorkspaceViewSet(ScopedViewSet):
    level = Level.BOTH
    serializer_class = shown.WorkspaceSerializer
    needs = {"list": Action.READ, "create": Action.READ}

    def list(self, request: Request) -> Response:
        ids = [membership.workspace_id for membership in _reachable(self.credential)]
        return self.page(Workspace.objects.filter(id__in=ids, is_management=False).select_related("tenant"))

    @extend_schema(request=workspaces.NewWorkspace)
    def create(self, request: Request) -> Response:
        return Response(
            self.get_serializer(workspaces.create_workspace(self.actor, request.data)).data, status=201
        )


class WorkspaceView(EditableView):
    serializer_class = shown.WorkspaceSerializer
    needs = {"get": Action.READ, "patch": Action.MANAGE_MEMBERS}

    def find_workspace(self) -> Workspace:
        return workspace_in_scope()

    def lock(self) -> None:
        workspace_changes.lock(self.find_workspace())

    def get(self, request: Request, **place: str) -> Response:
        return Response(self.get_serializer(self.find_workspace()).data)

    @extend_schema(request=workspace_changes.WorkspaceChange)
    def patch(self, request: Request, **place: str) -> Response:
        """Sets its display name, renames it, archives it or brings it back."""
        workspace, _ = workspace_changes.change(self.actor, self.find_workspace(), request.data)
        return Response(self.get_serializer(workspace).data)


class SignInPolicyView(SettingView):
    level = Level.BOTH
    setting = SIGN_IN_POLICY


class TenantSsoGroupsView(EditableView):
    level = Level.BOTH
    serializer_class = tenant_groups.TenantSsoGroupsSerializer
    needs = {"get": Action.READ, "put": Action.READ}

    def lock(self) -> None:
        self.actor.require_instance_admin()
        find_tenant(self.actor, self.kwargs["name"]).lock()

    def get(self, request: Request, name: str) -> Response:
        return Response({"groups": find_tenant(self.actor, name).sso_groups})

    def put(self, request: Request, name: str) -> Response:
        tenant_groups.replace(self.actor, find_tenant(self.actor, name), request.data)
        return self.get(request, name)
